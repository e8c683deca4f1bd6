"""A scan's record: the few facts about each component and prompt that decide every score."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.scan import passes
from rasteer_core.analyses.scan.ranking import Ranking, Scoring
from rasteer_core.components import Component
from rasteer_core.errors import RasteerError
from rasteer_core.method.accuracy import GATE_RANK, share_by_subtask
from rasteer_core.method.promotion import promotion_scores
from rasteer_core.method.ranking import rank_order
from rasteer_core.tasks.encoding import has_fixed_answers
from rasteer_core.tasks.task import Task
from rasteer_core.text.labels import counted

_NEURONS_AT_ONCE = 256


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Displayed, Result):
    """What was measured of each component on each training prompt. `rank` turns it into scores.

    Attributes:
        names: The scored components: every head, then the neurons that pass the filter.
        subtasks: The sub-tasks' names.
        notes: Things to know about how the task was tokenized.

    >>> study.scan().names[:2]
    ['L0H0', 'L0H1']
    """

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
    # With many targets, `promotion` holds the heads alone. A neuron's then follows from its activation's sign.
    signs: Int[np.ndarray, "prompt neuron"] | None = None
    promotion_by_sign: Float[np.ndarray, "2 neuron target"] | None = None

    def __post_init__(self) -> None:
        expected = (len(self.subtask_of), len(self.names))
        by_sign = 0 if self.signs is None else self.signs.shape[1]
        promoting = (len(self.promotion), self.promotion.shape[1] + by_sign)
        if not self.wins.shape == self.gated.shape == promoting == expected:
            raise RasteerError("A stored scan has arrays of the wrong shape. Run `rasteer cache clear`.")

    @property
    def has_f1(self) -> bool:
        return has_fixed_answers(self.answers)

    def rank(self, scoring: Scoring | None = None) -> Ranking:
        """Score and order the components. No model is run.

        Args:
            scoring: The metric and thresholds. By default they are the paper's.

        Returns:
            The components, best first.

        >>> study.scan().rank(Scoring(metric="recall")).scoring.metric
        'recall'
        """
        return self._remembered_rank(scoring or Scoring())

    def summary(self) -> tuple[str, pd.DataFrame]:
        sentence, table = self.rank().summary()
        return " ".join([sentence, *gate_notes(self, self.rank().scoring)]), table

    def procedure(self) -> str:
        return self.rank().procedure()

    def charts(self) -> Charts:
        return self.rank().charts()

    @cached_property
    def _remembered_rank(self) -> Callable[[Scoring], Ranking]:
        return lru_cache(maxsize=32)(self._rank)

    def _promotion_rates(self, tau: np.float32) -> Iterator[Float[np.ndarray, "subtask component target"]]:
        """A run of components at a time."""
        by_subtask = partial(share_by_subtask, subtask_of=self.subtask_of, subtasks=len(self.subtasks))
        yield by_subtask(self.promotion >= tau)
        if self.signs is not None and self.promotion_by_sign is not None:
            shares = np.stack([by_subtask(self.signs > 0), by_subtask(self.signs < 0)])
            for start in range(0, self.signs.shape[1], _NEURONS_AT_ONCE):
                neurons = slice(start, start + _NEURONS_AT_ONCE)
                yield np.einsum("xsn,xnt->snt", shares[..., neurons], self.promotion_by_sign[:, neurons] >= tau)

    def _rank(self, scoring: Scoring) -> Ranking:
        metric = scoring.metric or ("f1" if self.has_f1 else "recall")
        if metric != "recall" and not self.has_f1:
            raise RasteerError(f"This task's answers vary, so it has no {metric}. Rank by recall.")
        count = len(self.subtasks)
        accuracy = share_by_subtask(self.gated if scoring.gate else self.wins, self.subtask_of, count).T
        parts = [
            promotion_scores(rates, [tokens[0] for tokens in self.answers])
            if self.has_f1
            else {"recall": rates[..., 0].T}
            for rates in self._promotion_rates(np.float32(scoring.promotion_threshold))
        ]
        metrics = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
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
            positions=len(self.subtask_of),
        )


def gate_notes(scan: Scan, scoring: Scoring) -> list[str]:
    """A head may always prefer the right answer and never rank it highly. Then the gate hides every one."""

    def reliable_heads(gate: bool) -> int:
        return int(scan.rank(replace(scoring, gate=gate)).generality_counts["heads"][1:].sum())

    if reliable_heads(scoring.gate) or not reliable_heads(False):
        return []
    return [
        f"The gate counts a prompt only if the answer is among a head's top {GATE_RANK} tokens. Without it, "
        f"{counted(reliable_heads(False), 'head')} would be reliable."
    ]


def can_be_scanned(task: Task) -> bool:
    has_choice = len(task.answers) > 1 or any(example.wrong for example in task.examples)
    return has_choice and bool(task.split("train"))


def scan(setup: Setup) -> Query[Scan]:
    checkpoints = setup.checkpoints("scan", {})

    def run() -> Scan:
        setup.task.require_split("train")
        task = setup.encoded
        measured = passes.scanning.measure_components(setup.runner, task, checkpoints)
        checkpoints.discard()
        return Scan(subtasks=setup.task.subtasks, answers=task.answers, notes=task.notes, **measured)

    return setup.query("scan", {}, Scan, run)
