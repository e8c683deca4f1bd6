"""The gradient descent behind a fitted plan. The weights stay frozen; only the heads' log-scales move."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rasteer_core.backend.edits import Scales
from rasteer_core.backend.inference import over_trees
from rasteer_core.backend.model import to_host
from rasteer_core.backend.packing import Batch, Tokens, pad_rows
from rasteer_core.encoding import Item
from rasteer_core.progress import steps
from rasteer_core.steering.controls import text_windows
from rasteer_core.steering.fitting import Recipe
from rasteer_core.tasks.corpus import GENRES
from rasteer_core.workbench import Workbench

_TEXT_TOKENS = 40
_CHECK_EVERY = 15
_PATIENCE = 3
_DEV_PROMPTS = 30
_DEV_WINDOWS = 5
# A head whose scale is within about 3% of 1 is left out of the plan.
_NEGLIGIBLE = 0.03
_LOG_LIMIT = math.log(3)


def descend(
    bench: Workbench, recipe: Recipe, on_step: Callable[[pd.DataFrame], None]
) -> tuple[dict[str, float], pd.DataFrame, int]:
    """The scales at the check with the lowest dev loss, the curve, and that check's step."""
    model, random = bench.model, np.random.RandomState(bench.seed)
    fitter = _Fitter(bench, recipe)
    batches = _balanced_batches(bench.encoded.split("train"), recipe.prompts_per_step, random)
    texts = [text_windows(bench, genre, "train", 1000, _TEXT_TOKENS) for genre in GENRES]
    dev_items = bench.encoded.split("dev", _DEV_PROMPTS)
    dev_text = [w for genre in GENRES for w in text_windows(bench, genre, "dev", _DEV_WINDOWS, _TEXT_TOKENS)]
    rows: list[dict[str, float]] = []
    best_loss, best_step, best = math.inf, 0, np.zeros(0)
    for step in steps("Fitting", range(1, recipe.steps + 1)):
        hinge, _ = fitter.task_loss(next(batches), fitter.log_scales)
        kl = fitter.text_loss([each[random.randint(len(each))] for each in texts], fitter.log_scales)
        model.call(lambda step=step: fitter.update(step / recipe.steps))  # type: ignore[misc]
        rows.append({"step": step, "hinge": hinge, "kl": kl})
        settled = step >= recipe.steps * (0.6 if recipe.max_heads else 0.3)
        if step == recipe.steps or (settled and step % _CHECK_EVERY == 0):
            tidy = model.call(fitter.tidied)
            dev_hinge, accuracy = fitter.task_loss(dev_items, tidy)
            dev_loss = dev_hinge + recipe.faithfulness * fitter.text_loss(dev_text, tidy)
            rows[-1] |= {"dev_accuracy": accuracy, "dev_loss": dev_loss}
            if not dev_loss >= best_loss:
                best_loss, best_step, best = dev_loss, step, to_host(tidy)
        on_step(pd.DataFrame(rows))
        if best_step and step - best_step >= _PATIENCE * _CHECK_EVERY:
            break
    found = zip(bench.shape.all_heads(), best.ravel().tolist(), strict=True)
    return {head.name: round(math.exp(log), 3) for head, log in found if log}, pd.DataFrame(rows), best_step


def _balanced_batches(items: list[Item], size: int, random: np.random.RandomState) -> Iterator[list[Item]]:
    """Sub-tasks take turns. Their items stay in step, so a batch's prompts share their prefixes."""
    by_subtask = defaultdict(list)
    for item in items:
        by_subtask[item.subtask].append(item)
    places = cycle(random.permutation(max(map(len, by_subtask.values()))))
    stream = (own[place % len(own)] for place in places for own in by_subtask.values())
    while True:
        yield list(islice(stream, size))


class _Fitter:
    """Losses add their gradient to the log-scales as they go, if those take one, so pieces stay small."""

    def __init__(self, bench: Workbench, recipe: Recipe) -> None:
        self.model, self.recipe = bench.model, recipe
        size = (bench.shape.layers, bench.shape.heads)
        self.log_scales = torch.zeros(size, device=self.model.device, requires_grad=True)
        self.allowed = torch.ones_like(self.log_scales)
        self.optimizer = torch.optim.Adam([self.log_scales], lr=recipe.learning_rate)

    def task_loss(self, items: Sequence[Item], log_scales: Tensor) -> tuple[float, float]:
        """The mean hinge on the margin, and the share of answer tokens that win."""
        sequences, answers = zip(*(step for item in items for step in item.steps), strict=True)

        def piece(batch: Batch, members: list[int]) -> tuple[float, int]:
            with torch.enable_grad():
                logits = self._logits(batch, log_scales)
                own = self.model.tensor([answers[index] for index in members])[:, None]
                margins = logits.gather(1, own)[:, 0] - logits.scatter(1, own, -torch.inf).amax(-1)
                return self._spend((1 - margins).relu().sum() / len(sequences), 1), int((margins > 0).sum())

        hinges, wins = zip(*(found for _, found in over_trees(self.model, sequences, piece)), strict=True)
        return sum(hinges), sum(wins) / len(sequences)

    def text_loss(self, windows: Sequence[Tokens], log_scales: Tensor) -> float:
        """The mean KL divergence from the unsteered model, over every position."""
        positions = sum(map(len, windows))

        def piece(chunk: Sequence[Tokens]) -> float:
            batch = pad_rows(chunk, read_all=True)
            unsteered = self.model.forward(batch).logits.log_softmax(-1)
            with torch.enable_grad():
                steered = self._logits(batch, log_scales).log_softmax(-1)
                kl = (unsteered.exp() * (unsteered - steered)).sum() / positions
                return self._spend(kl, self.recipe.faithfulness)

        return sum(self.model.in_chunks(windows, 2 * _TEXT_TOKENS, piece))

    def update(self, progress: float) -> None:
        recipe, log_scales = self.recipe, self.log_scales
        assert log_scales.grad is not None
        log_scales.grad += recipe.sparsity * log_scales.sign()
        self.optimizer.param_groups[0]["lr"] = recipe.learning_rate * min(1, 2.1 - 2 * progress)
        self.optimizer.step()
        self.optimizer.zero_grad()
        if recipe.max_heads and progress > 0.2:
            # Heads are dropped gradually, so that those that are left can take over their work.
            total, left = log_scales.numel(), max(0, (0.6 - progress) / 0.4) ** 3
            count = min(total, round(recipe.max_heads + (total - recipe.max_heads) * left))
            kept = (log_scales.abs() * self.allowed + self.allowed).flatten().topk(count).indices
            self.allowed.zero_().view(-1)[kept] = 1
        log_scales.clamp_(max=_LOG_LIMIT).mul_(self.allowed)

    def tidied(self) -> Tensor:
        return torch.where(self.log_scales.abs() < _NEGLIGIBLE, 0, self.log_scales).detach()

    def _logits(self, batch: Batch, log_scales: Tensor) -> Tensor:
        return self.model.forward(batch, Scales(dict(enumerate(log_scales.exp()[:, None])))).logits

    @staticmethod
    def _spend(loss: Tensor, weight: float) -> float:
        if loss.requires_grad:
            (weight * loss).backward()
        return float(loss.detach())
