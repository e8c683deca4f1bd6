"""How long an experiment will take on this machine."""

import time
from dataclasses import dataclass
from typing import Any

from rasteer_core.analysis.record import cached_scan
from rasteer_core.progress import stage
from rasteer_core.steering.search import Effort
from rasteer_core.workbench import Result, Workbench

# Rough costs, counted in runs of one prompt of the task.
SCAN, FIT, CODE_PROMPT, _PATCH_ONE_HEAD = 3000, 25_000, 10, 2
_TIMED_PROMPTS = 48


@dataclass(frozen=True)
class Cost:
    curves: float = 0  # over k
    points: float = 0  # at one k, with the scale chosen on dev
    tests: float = 0  # runs over the test split
    prompts: float = 0
    patched_positions: int = 0


@dataclass(frozen=True)
class Pace(Result):
    seconds_per_prompt: float


def estimate_seconds(bench: Workbench, cost: Cost, effort: Effort) -> float:
    """The time with nothing cached but the scan, from the pace of a few prompts on this machine."""
    dev, test = (
        min(len(bench.task.split(split)), len(bench.task.subtasks) * (limit or 10**9))
        for split, limit in (("dev", effort.dev_limit), ("test", effort.test_limit))
    )
    points = cost.points + cost.curves * (len(effort.top_ks) - 1)
    patched = cost.patched_positions * effort.patched_prompts * len(bench.task.subtasks)
    prompts = (
        points * (len(effort.scales) * dev + test)
        + cost.tests * test
        + cost.prompts
        + patched * bench.shape.layers * bench.shape.heads * _PATCH_ONE_HEAD
        + (0 if cached_scan(bench) else SCAN)
    )
    return prompts * _pace(bench)


def _pace(bench: Workbench) -> float:
    def measure() -> Pace:
        from rasteer_core.backend.inference import over_trees

        model, prompts = bench.model, [item.prompt for item in bench.encoded.split("dev")[:_TIMED_PROMPTS]]

        def timed(batch: Any, _: list[int]) -> float:
            start = time.perf_counter()
            float(model.forward(batch).logits[0, 0])
            return time.perf_counter() - start

        with stage("Timing a few prompts"):
            return Pace(sum(seconds for _, seconds in over_trees(model, prompts, timed)) / len(prompts))

    return bench.cached("pace", {"device": bench.engine.device}, Pace, measure, on_disk=False).seconds_per_prompt
