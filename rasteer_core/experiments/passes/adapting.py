"""A LoRA, trained through peft on a plain copy of the model. The engine's own model is never run or changed here."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import peft
import torch
from jaxtyping import Float
from torch import Tensor

from rasteer_core.engine.models.checkpoints import load_plain
from rasteer_core.engine.models.model import to_host
from rasteer_core.engine.models.packing import pad_rows
from rasteer_core.engine.models.placement import free_memory, is_out_of_memory, needed_bytes, return_memory
from rasteer_core.engine.models.source import Source
from rasteer_core.engine.runner import Runner
from rasteer_core.errors import RasteerError
from rasteer_core.method.judge import Judgement, read_step
from rasteer_core.method.row import Row, Tokens
from rasteer_core.text.labels import size_label

T = TypeVar("T")
RANK = 2
_PROMPTS_A_STEP = 8
# Against the task's cross-entropy.
_KL_WEIGHT = 10.0


class Lora:
    """On every projection of a second copy of the model, so that the first stays as it is for other work."""

    def __init__(self, runner: Runner, model: Any) -> None:
        self.runner = runner
        self.model = model
        self.learned = [parameter for parameter in model.parameters() if parameter.requires_grad]

    def restart(self, rate: float, seed: int) -> None:
        """From a fresh adapter on the same copy."""
        with torch.random.fork_rng([]), torch.no_grad():
            torch.manual_seed(seed)
            for name, parameter in self.model.named_parameters():
                if parameter.requires_grad:
                    # As peft starts them: A is drawn and B is zero, so that the adapter changes nothing at first.
                    drawn = torch.nn.init.kaiming_uniform_(torch.empty(parameter.shape), a=5**0.5)
                    parameter.copy_(drawn if "lora_A" in name else 0 * drawn)
        self.optimiser = torch.optim.Adam(self.learned, rate)
        self.random = np.random.RandomState(seed)

    @property
    def size(self) -> int:
        return sum(parameter.numel() for parameter in self.learned)

    def step(self, rows: Sequence[Row], windows: Sequence[Tokens]) -> None:
        """On a few of the rows, and on one window of general text, where it is held to the model that it was."""
        drawn = [rows[index] for index in self.random.randint(len(rows), size=_PROMPTS_A_STEP)]
        positions = [position for row in drawn for position in row.positions]
        text = windows[self.random.randint(len(windows))]

        @torch.enable_grad()
        def learn() -> None:
            window = self.runner.model.tensor([text])
            with torch.no_grad(), self.model.disable_adapter():
                before = self.model(window).logits[0].log_softmax(-1)
            after = self.model(window).logits[0].log_softmax(-1)
            kl = torch.nn.functional.kl_div(after, before, log_target=True, reduction="batchmean")
            logs = self._next_logits([position.sequence for position in positions]).log_softmax(-1)
            right = [own[list(position.right)].logsumexp(0) for own, position in zip(logs, positions, strict=True)]
            self.optimiser.zero_grad()
            (_KL_WEIGHT * kl - torch.stack(right).mean()).backward()
            torch.nn.utils.clip_grad_norm_(self.learned, 1.0)
            self.optimiser.step()

        _once(self.runner, learn)

    def judge(self, rows: Sequence[Row]) -> list[Judgement]:
        places = sorted(((row, fed) for row in rows for fed in row.prefixes), key=lambda place: len(place[0].prompt))

        def read(chunk: Sequence[tuple[Row, Tokens]]) -> list[Any]:
            logits = to_host(self._next_logits([row.prompt + fed for row, fed in chunk]))
            return [((row, fed), read_step(row, fed, own)) for (row, fed), own in zip(chunk, logits, strict=True)]

        steps = dict(step for chunk in self.runner.in_chunks(places, len(places[-1][0].prompt), read) for step in chunk)
        return [Judgement(row, {fed: steps[row, fed] for fed in row.prefixes}) for row in rows]

    def mean_loss(self, windows: Sequence[Tokens]) -> float:
        def summed(window: Tokens) -> float:
            tokens = self.runner.model.tensor(window)
            logits = self.model(tokens[None, :-1]).logits[0]
            return float(torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="sum"))

        total = sum(_once(self.runner, partial(summed, window)) for window in windows)
        return total / sum(len(window) - 1 for window in windows)

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder, save_embedding_layers=False)

    def _next_logits(self, sequences: Sequence[Tokens]) -> Float[Tensor, "sequence vocabulary"]:
        batch = pad_rows(sequences)
        tensor = self.runner.model.tensor
        inputs = {"attention_mask": tensor(batch.visible[:, -1]).long(), "position_ids": tensor(batch.positions)}
        return self.model(tensor(batch.tokens), logits_to_keep=1, **inputs).logits[:, -1]


@contextmanager
def adapted(runner: Runner, source: Source, folder: Path) -> Iterator[Lora]:
    """It is refused unless the copy fits beside the model, and the copy is freed afterwards."""
    needed = needed_bytes(source.sizes, "float32")
    # The copy is read on the CPU, and then moved.
    for device in dict.fromkeys([str(runner.model.device), "cpu"]):
        if needed > (free := free_memory(device)):
            raise RasteerError(
                f"It trains a second copy of the model, which needs {size_label(needed)}, and {device} has "
                f"{size_label(free)} free."
            )

    def build() -> Any:
        plain, _ = load_plain(source, folder, deferred=False)
        config = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
        with torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
            return peft.get_peft_model(plain, config).to(runner.model.device).eval()

    lora = Lora(runner, _once(runner, build))
    try:
        yield lora
    finally:
        vars(lora).clear()
        return_memory()


def _once(runner: Runner, work: Callable[[], T]) -> T:
    """In the runner's turn, but with no second try when memory runs out: a smaller chunk would not make it smaller."""

    def attempt() -> T:
        try:
            return work()
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        raise RasteerError(f"{runner.model.device_label} ran out of memory for a second copy of the model.")

    return runner.call(attempt)
