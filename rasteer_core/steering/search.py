"""Choosing k and the scale on dev, and mapping one prompt's margin over both."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from rasteer_core.analysis.prediction import margin_of, pose, predict
from rasteer_core.components import Component
from rasteer_core.progress import stage, steps
from rasteer_core.steering.evaluation import outcomes
from rasteer_core.workbench import Result, Workbench

SCALES = tuple(round(1 + tenth / 10, 1) for tenth in range(1, 11))
MAP_TOP_KS = (0, 1, 2, 3, 5, 8, 10, 15, 20, 30, 40, 50, 60)


@dataclass(frozen=True)
class Effort:
    """How much of the paper's grid and splits a search covers. Limits are prompts for each sub-task."""

    top_ks: tuple[int, ...]
    scales: tuple[float, ...]
    dev_limit: int | None
    test_limit: int | None
    draws: int
    patched_prompts: int

    @property
    def label(self) -> str:
        if self.dev_limit is None:
            return "Full setting: every dev and test prompt, and all of the paper's scales."
        return (
            f"Quick setting for a CPU: {self.dev_limit} dev and {self.test_limit} test prompts a sub-task, and "
            f"{len(self.scales)} of the paper's {len(SCALES)} scales."
        )


FULL = Effort((0, 5, 10, 20, 30, 40, 50, 60), SCALES, None, None, draws=5, patched_prompts=16)
QUICK = Effort((0, 5, 20, 60), (1.1, 1.3, 1.5, 2.0), 20, 50, draws=3, patched_prompts=3)


def effort_of(quick: bool) -> Effort:
    return QUICK if quick else FULL


def top_scales(order: Sequence[Component], k: int, scale: float) -> dict[str, float]:
    return {} if scale == 1 else {component.name: float(scale) for component in order[:k]}


def best_setting(
    bench: Workbench, order: Sequence[Component], effort: Effort, top_ks: Sequence[int] | None = None
) -> tuple[int, float]:
    """The k and scale with the best mean dev accuracy. A tie goes to the smaller k, then the smaller scale."""
    options = [(k, scale) for k in top_ks or effort.top_ks for scale in (effort.scales if k else (1.0,))]
    means = [
        outcomes(bench, top_scales(order, k, scale), "dev", effort.dev_limit).mean
        for k, scale in steps("Choosing on dev", options)
    ]
    return options[int(np.round(means, 12).argmax())]


@dataclass(frozen=True, eq=False)
class MarginMap(Result):
    top_ks: list[int]
    scales: list[float]
    margins: Float[np.ndarray, "scale top_k"]


def margin_map(
    bench: Workbench, prompt: str, expect: str | None, order: Sequence[Component], by_hand: dict[str, float]
) -> MarginMap:
    """The margin under every top-k plan of the grid, with the scales set by hand on top of each."""
    order = order[: max(MAP_TOP_KS)]

    def compute() -> MarginMap:
        from rasteer_core.backend.inference import each_next_logits

        tokens, subject = pose(bench, prompt, expect).tokens, predict(bench, prompt, {}, expect).subject_id
        requests = [(tokens, top_scales(order, k, scale) | by_hand) for scale in SCALES for k in MAP_TOP_KS]
        with stage("Mapping the margin"):
            margins = [margin_of(logits, subject)[0] for logits in each_next_logits(bench.model, requests)]
        return MarginMap(list(MAP_TOP_KS), list(SCALES), np.reshape(margins, (len(SCALES), -1)))

    settings = {"prompt": prompt, "expect": expect, "order": [each.name for each in order], "by_hand": by_hand}
    return bench.cached("margin-map", settings, MarginMap, compute)
