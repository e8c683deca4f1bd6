"""An explanation's parts in groups, by how reliable the scan found each head. A group is no verdict on its members."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rasteer_core.analyses.explain.explanation import READOUT, TOKEN_BIASES, Explanation
from rasteer_core.analyses.scan.ranking import Ranking, Scoring
from rasteer_core.analyses.scan.scan import Scan
from rasteer_core.components import Component, Kind, is_head_or_neuron
from rasteer_core.tasks.task import Task

HERE = "Heads reliable here"
ELSEWHERE = "Heads reliable only elsewhere"
OTHER = "Other heads"
HEADS = "Heads"
MLPS = "MLPs"
REST = "Embedding and biases"
PLANNED = {TOKEN_BIASES: "The plan's token biases", READOUT: "The plan's read-out"}


@dataclass(frozen=True)
class Grouping:
    """An explanation with its components grouped by reliability, where a scan and a sub-task allow it."""

    explanation: Explanation
    ranking: Ranking | None
    subtask: int | None

    def reliability(self, kind: Kind) -> np.ndarray:
        """By layer and number: 2 for reliable here, 1 for reliable only elsewhere, else 0."""
        levels = np.zeros(self.values(kind).shape, dtype=np.int8)
        if self.ranking is not None and self.subtask is not None:
            for place in np.flatnonzero(self.ranking.generality):
                component = self.ranking.components[place]
                if component.kind == kind:
                    levels[component.layer, component.number] = 1 + self.ranking.reliable[place, self.subtask]
        return levels

    def values(self, kind: Kind) -> np.ndarray:
        return self.explanation.heads if kind == "head" else self.explanation.neurons

    def total(self, kind: Kind, level: int) -> float:
        return float(self.values(kind)[self.reliability(kind) == level].sum(dtype=np.float64))

    @property
    def groups(self) -> dict[str, float]:
        """The steps of the waterfall. They sum to the margin."""
        explanation = self.explanation
        heads = (
            {HEADS: self.total("head", 0)}
            if self.subtask is None
            else {HERE: self.total("head", 2), ELSEWHERE: self.total("head", 1), OTHER: self.total("head", 0)}
        )
        mlps = float(explanation.neurons.sum(dtype=np.float64))
        planned = {PLANNED[name]: value for name, value in explanation.corrections.items() if name in PLANNED}
        return heads | {MLPS: mlps, REST: sum(self._rest.values())} | planned

    @property
    def _rest(self) -> dict[str, float]:
        explanation = self.explanation
        rest = {"embedding": explanation.embedding, "biases": explanation.biases} | explanation.corrections
        return {name: value for name, value in rest.items() if name not in PLANNED}

    def members(self, group: str, most: int, names: list[str] | None = None) -> pd.DataFrame:
        """The group's largest parts, or those named, and one row for the others: the rows sum to the group."""
        explanation = self.explanation
        rows: list[tuple[str, float, str]]
        if group == REST:
            rows = [(name, value, "") for name, value in self._rest.items()]
        else:
            kind: Kind = "neuron" if group == MLPS else "head"
            values = self.values(kind)
            levels = self.reliability(kind)
            inside = levels >= 0 if group == MLPS else levels == {HERE: 2, ELSEWHERE: 1}.get(group, 0)
            places = np.argwhere(inside)[np.argsort(-np.abs(values[inside]), kind="stable")[:most]]
            chosen = [Component(int(layer), kind, int(number)) for layer, number in places]
            if names is not None:
                chosen = [Component.parse(name) for name in names if is_head_or_neuron(name)]
            rows = [(one.name, explanation.part(one), self.ranking.tag(one) if self.ranking else "") for one in chosen]
            if left := int(inside.sum()) - len(rows):
                rows.append((f"{left:,} more", self.groups[group] - sum(row[1] for row in rows), ""))
        return pd.DataFrame(rows, columns=["name", "value", "tag"])


def group_parts(explanation: Explanation, task: Task, scan: Scan | None, scoring: Scoring | None) -> Grouping:
    if scan is None:
        return Grouping(explanation, None, None)
    # A token of a longer answer may be another sub-task's whole answer, so the whole answers are compared too.
    holders = {example.subtask for example in task.examples if explanation.answer in example.right}
    if (own := task.by_prompt.get(explanation.prompt)) and (own.subtask in holders or task.needs_tokenizer):
        holders = {own.subtask}
    places = [
        i for i, name in enumerate(scan.subtasks) if name in holders and explanation.subject_id in scan.answers[i]
    ]
    return Grouping(explanation, scan.rank(scoring), places[0] if len(places) == 1 else None)


def waterfalls(groupings: Mapping[str, Grouping], opened: str | None = None) -> dict[str, pd.DataFrame]:
    """Each side's groups, with one opened into the members that are largest on the first side."""
    tables: dict[str, pd.DataFrame] = {}
    for side, grouping in groupings.items():
        names = next(iter(tables.values()))["name"].tolist() if tables else None
        rows: list[tuple[Any, ...]] = []
        planned = {name: 0.0 for name in PLANNED.values() if any(name in other.groups for other in groupings.values())}
        for group, value in (grouping.groups | planned | grouping.groups).items():
            rows += (
                grouping.members(group, 10, names).itertuples(index=False) if group == opened else [(group, value, "")]
            )
        tables[side] = pd.DataFrame(rows, columns=["name", "value", "tag"])
    return tables
