"""A scan's record: the few facts about each component and prompt that decide every score."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from jaxtyping import Bool, Float, Int

from rasteer_core.analysis.scores import Ranking, Scoring, mean_by_subtask, promotion_scores, rank_order
from rasteer_core.components import Component
from rasteer_core.encoding import has_fixed_answers
from rasteer_core.errors import RasteerError
from rasteer_core.workbench import Result, Workbench


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Result):
    names: list[str]
    subtasks: list[str]
    answers: list[list[int]]
    subtask_of: Int[np.ndarray, " prompt"]
    # The answer beats every other candidate; and it does so from among the top 100 tokens.
    wins: Bool[np.ndarray, "prompt component"]
    gated: Bool[np.ndarray, "prompt component"]
    # A target's lens logit as a share of the highest. The targets are the sub-tasks' answers where those are
    # fixed, and otherwise the prompt's own answer.
    promotion: Float[np.ndarray, "prompt component target"]
    notes: list[str]

    def __post_init__(self) -> None:
        expected = (len(self.subtask_of), len(self.names))
        if not self.wins.shape == self.gated.shape == self.promotion.shape[:2] == expected:
            raise RasteerError("A stored scan has arrays of the wrong shape. Run `rasteer cache clear`.")

    @property
    def has_f1(self) -> bool:
        return has_fixed_answers(self.answers)

    def rank(self, scoring: Scoring | None = None) -> Ranking:
        return self._remembered_rank(scoring or Scoring())

    @cached_property
    def _remembered_rank(self) -> Callable[[Scoring], Ranking]:
        return lru_cache(maxsize=32)(self._rank)

    def _rank(self, scoring: Scoring) -> Ranking:
        metric = scoring.metric or ("f1" if self.has_f1 else "recall")
        if metric != "recall" and not self.has_f1:
            raise RasteerError(f"This task's answers vary, so it has no {metric}. Rank by recall.")
        count = len(self.subtasks)
        accuracy = mean_by_subtask(self.gated if scoring.gate else self.wins, self.subtask_of, count).T
        rates = mean_by_subtask(self.promotion >= np.float32(scoring.promotion_threshold), self.subtask_of, count)
        metrics = promotion_scores(rates) if self.has_f1 else {"recall": rates[..., 0].T}
        components = [Component.parse(name) for name in self.names]
        order = rank_order(components, accuracy, metrics[metric], scoring.accuracy_threshold)
        scoring = replace(scoring, metric=metric)
        return Ranking(
            components=[components[place] for place in order],
            subtasks=self.subtasks,
            accuracy=accuracy[order],
            metrics={name: values[order] for name, values in metrics.items()},
            scoring=scoring,
            provenance=self.provenance | {"settings": asdict(scoring)},
        )


def scan(bench: Workbench) -> Scan:
    checkpoints, computed = bench.checkpoints("scan", {}), []

    def compute() -> Scan:
        from rasteer_core.analysis.scanning import run_scan

        computed.append(run_scan(bench.model, bench.encoded, bench.task.subtasks, checkpoints))
        return computed[0]

    result = bench.cached("scan", {}, Scan, compute)
    if computed:
        checkpoints.discard()
    return result


def cached_scan(bench: Workbench) -> Scan | None:
    return bench.store.get(bench.key("scan", {}), Scan)
