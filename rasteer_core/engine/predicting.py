"""The loss on general text, and how fast this machine runs prompts."""

import time
from collections.abc import Sequence

import torch

from rasteer_core.engine.forward import over_trees, run, run_batch
from rasteer_core.engine.models.packing import Batch, Tokens, pad_rows
from rasteer_core.engine.runner import Runner
from rasteer_core.intervention import Intervention


def mean_loss(runner: Runner, windows: Sequence[Tokens], intervention: Intervention) -> float:
    """The mean negative log-likelihood of every token but each window's first."""

    def summed(chunk: Sequence[Tokens]) -> float:
        logits = run_batch(runner, pad_rows([window[:-1] for window in chunk], read_all=True), [intervention])
        targets = runner.model.tensor([token for window in chunk for token in window[1:]])
        return float(torch.nn.functional.cross_entropy(logits, targets, reduction="sum"))

    total = sum(runner.in_chunks(windows, max(map(len, windows)), summed))
    return total / sum(len(window) - 1 for window in windows)


def seconds_per_prompt(runner: Runner, prompts: Sequence[Tokens], groups: Sequence[int] | None = None) -> float:
    def timed(batch: Batch, members: list[int]) -> list[float]:
        start = time.perf_counter()
        float(run(runner, batch).logits[0, 0])
        return [(time.perf_counter() - start) / len(members)] * len(members)

    return sum(over_trees(runner, prompts, timed, groups)) / len(prompts)
