"""One pass over prompts and general text, after which any token biases can be fitted and judged with no forward."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from rasteer_core.analyses.fit.biases import WEIGHTS, Places, fit_biases
from rasteer_core.engine.forward import over_trees, run_batch
from rasteer_core.engine.models.model import to_host
from rasteer_core.engine.models.packing import Batch, pad_rows
from rasteer_core.engine.runner import Runner
from rasteer_core.intervention import Intervention
from rasteer_core.method.judge import Judgement, Logits, read_step
from rasteer_core.method.row import Row, Tokens


class Outline(NamedTuple):
    """All of a next-token distribution that biases on the candidates can bear on, in log-probabilities."""

    logs: Float[np.ndarray, " candidate"]
    rest: float
    best_other: int
    best_other_log: float

    def logits(self, candidates: Sequence[int], biases: np.ndarray, vocabulary: int) -> Logits:
        """The other tokens share what is left evenly, so the judge finds the true top tokens and the true sum."""
        left = max(np.exp(self.rest) - np.exp(self.best_other_log), 1e-30) / max(1, vocabulary - len(candidates) - 1)
        logits = np.full(vocabulary, min(np.log(left), self.best_other_log), np.float32)
        logits[self.best_other] = self.best_other_log
        logits[candidates] = self.logs + biases
        return logits


class Biaser:
    def __init__(self, runner: Runner, intervention: Intervention, candidates: list[int]) -> None:
        """The biases are for a model that is under `intervention`."""
        self.runner = runner
        self.intervention = intervention
        self.candidates = candidates

    def path(self, rows: Sequence[Row], text: Places) -> Iterator[Float[np.ndarray, " candidate"]]:
        """The biases for each weight on the text, from the mildest."""
        positions = [(row.subtask, position) for row in rows for position in row.positions]
        outlines = self.on_prompts([position.sequence for _, position in positions])
        task = self._places(outlines, [position.right for _, position in positions])
        sizes = Counter(subtask for subtask, _ in positions)
        shares = torch.tensor(
            [1 / sizes[subtask] / len(sizes) for subtask, _ in positions], dtype=torch.float64, device="cpu"
        )
        biases = shares.new_zeros(len(self.candidates))
        for weight in WEIGHTS:
            biases = self.runner.call(lambda: fit_biases(task, shares, text, weight, biases))  # noqa: B023
            yield to_host(biases).astype(float).round(2)

    def on_prompts(self, sequences: Sequence[Tokens]) -> list[Outline]:
        def tree(batch: Batch, _: list[int]) -> list[Outline]:
            return self._outlines(run_batch(self.runner, batch, [self.intervention]))

        return over_trees(self.runner, sequences, tree)

    def on_text(self, windows: Sequence[Tokens]) -> tuple[Places, float]:
        """Every position but each window's last, and the mean loss there."""

        def read(chunk: Sequence[Tokens]) -> tuple[list[Outline], float]:
            batch = pad_rows([window[:-1] for window in chunk], read_all=True)
            logits = run_batch(self.runner, batch, [self.intervention])
            targets = self.runner.model.tensor([token for window in chunk for token in window[1:]])
            return self._outlines(logits), float(torch.nn.functional.cross_entropy(logits, targets, reduction="sum"))

        chunks, losses = zip(*self.runner.in_chunks(windows, max(map(len, windows)), read), strict=True)
        outlines = [outline for chunk in chunks for outline in chunk]
        targets = [[token] for window in windows for token in window[1:]]
        return self._places(outlines, targets), sum(losses) / len(outlines)

    def judge(self, row: Row, outlines: Mapping[Tokens, Outline], biases: np.ndarray) -> Judgement:
        vocabulary = len(self.runner.model.lens.unembedding)
        logits = {fed: outlines[row.prompt + fed].logits(self.candidates, biases, vocabulary) for fed in row.prefixes}
        return Judgement(row, {fed: read_step(row, fed, logits[fed]) for fed in row.prefixes})

    def loss_change(self, text: Places, biases: np.ndarray) -> float:
        return self.runner.call(lambda: float(text.loss_change(torch.as_tensor(biases, device="cpu")).mean()))

    def _outlines(self, logits: Tensor) -> list[Outline]:
        logs = logits.log_softmax(-1)
        tokens: Int[Tensor, " candidate"] = self.runner.model.tensor(self.candidates)
        own = to_host(logs[:, tokens]).astype(float)
        others = logs.index_fill_(1, tokens, -torch.inf)
        best_logs, best = others.max(1)
        return list(map(Outline, own, others.logsumexp(1).tolist(), best.tolist(), best_logs.tolist()))

    def _places(self, outlines: Sequence[Outline], right: Sequence[Sequence[int]]) -> Places:
        logs = np.stack([outline.logs for outline in outlines])
        rest = np.array([outline.rest for outline in outlines])
        is_right = np.stack([np.isin(self.candidates, tokens) for tokens in right])
        return Places(*(torch.as_tensor(values, device="cpu") for values in (logs, rest, is_right)))
