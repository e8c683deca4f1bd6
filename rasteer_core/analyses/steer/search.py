"""Choosing k and the scale on dev."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rasteer_core.analyses.common.query import Derivation, derived
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.steer.evaluation import outcomes
from rasteer_core.components import Component
from rasteer_core.engine import lazy
from rasteer_core.engine.progress import stage, steps
from rasteer_core.intervention import Intervention
from rasteer_core.method.steering import SCALES, first_best, race, steer_top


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
            f"Quick setting for a CPU: it tries {len(self.scales)} of the paper's {len(SCALES)} scales, chooses among "
            f"them on at most {self.dev_limit} prompts a sub-task (dev), and reports on at most {self.test_limit} "
            "others (test)."
        )


FULL = Effort((0, 5, 10, 20, 30, 40, 50, 60), SCALES, None, None, draws=5, patched_prompts=16)
QUICK = Effort((0, 5, 20, 60), (1.1, 1.3, 1.5, 2.0), 20, 50, draws=3, patched_prompts=3)


def effort_of(quick: bool) -> Effort:
    return QUICK if quick else FULL


@derived
def best_setting(
    setup: Setup, order: Sequence[Component], effort: Effort, top_ks: Sequence[int] | None = None
) -> Derivation[tuple[int, float]]:
    """The k and scale with the best mean dev accuracy. A tie goes to the smaller k, then the smaller scale."""
    options = []
    means = []
    for k in steps("Choosing on dev", top_ks or effort.top_ks):
        scales = effort.scales if k else (1.0,)
        best = yield from _best_plan(setup, [steer_top(order, k, scale) for scale in scales], effort.dev_limit)
        options.append((k, scales[best.place]))
        means.append(best.accuracy)
    return options[first_best(means)]


@dataclass(frozen=True)
class Winner(Result):
    place: int
    accuracy: float


@derived
def _best_plan(setup: Setup, plans: list[Intervention], limit: int | None) -> Derivation[Winner]:
    known = [outcomes(setup, plan, "dev", limit).stored() for plan in plans]
    if all(known):
        return Winner(*race([iter([1 - run.mean]) for run in known if run]))

    def run() -> Winner:
        rows = setup.encoded.split("dev", limit)
        sizes = Counter(row.subtask for row in rows)
        packed = lazy.forward.each_tree(setup.runner, [row.prompt for row in rows], lambda *_: None)
        trees = [members for members, _ in packed]

        def shortfalls(plan: Intervention) -> Iterator[float]:
            for members in trees:
                judged = lazy.judging.judge_rows(setup.runner, [rows[index] for index in members], plan)
                racing.done += 1
                yield sum(1 / sizes[judgement.row.subtask] for judgement in judged if not judgement.is_right) / len(
                    sizes
                )

        with stage("Trying the scales", len(plans) * len(trees)) as racing:
            pairs = zip(plans, known, strict=True)
            return Winner(*race([iter([1 - done.mean]) if done else shortfalls(plan) for plan, done in pairs]))

    return (
        yield from setup.query("best-plan", {"plans": [plan.scales for plan in plans], "limit": limit}, Winner, run)
    )
