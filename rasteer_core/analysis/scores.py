"""Scores and their order: array arithmetic on a scan's record, with no model run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from rasteer_core.analysis.definitions import HIGHEST_TAU, LOWEST_TAU
from rasteer_core.components import KINDS, Component
from rasteer_core.errors import RasteerError, require_choice, require_range
from rasteer_core.plan import MAX_SCALE, Plan

METRICS = ("f1", "recall", "precision")
TAGS = ("unreliable", "specialist", "sound")


@dataclass(frozen=True)
class Scoring:
    """How a scan is scored. With no metric given it is F1, or recall where the task has no F1."""

    metric: str | None = None
    accuracy_threshold: float = 0.7
    promotion_threshold: float = 0.5
    gate: bool = True

    def __post_init__(self) -> None:
        if self.metric is not None:
            require_choice("The metric", self.metric, METRICS)
        require_range("The accuracy threshold", self.accuracy_threshold, 0, 1)
        require_range("The promotion threshold τ", self.promotion_threshold, LOWEST_TAU, HIGHEST_TAU)


def mean_by_subtask(
    values: Bool[np.ndarray, "prompt ..."], subtask_of: Int[np.ndarray, " prompt"], count: int
) -> Float[np.ndarray, "subtask ..."]:
    return np.stack([values[subtask_of == subtask].mean(0) for subtask in range(count)])


def promotion_scores(rates: Float[np.ndarray, "subtask component target"]) -> dict[str, np.ndarray]:
    """Recall, precision and F1 as [component, subtask], where target t is the answer of sub-task t."""
    recall = np.einsum("scs->cs", rates)
    false_rate = (rates.sum(0) - recall) / (len(rates) - 1)
    precision = _ratio(recall, recall + false_rate)
    return {"recall": recall, "precision": precision, "f1": _ratio(2 * precision * recall, precision + recall)}


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)


@dataclass(frozen=True, eq=False, repr=False)
class Ranking:
    """The scored components, best first."""

    components: list[Component]
    subtasks: list[str]
    accuracy: Float[np.ndarray, "component subtask"]
    metrics: dict[str, Float[np.ndarray, "component subtask"]]
    scoring: Scoring
    provenance: dict[str, Any]

    @property
    def has_generality(self) -> bool:
        return len(self.subtasks) > 1

    @cached_property
    def reliable(self) -> Bool[np.ndarray, "component subtask"]:
        return self.accuracy >= self.scoring.accuracy_threshold

    @cached_property
    def generality(self) -> Int[np.ndarray, " component"]:
        return self.reliable.sum(1)

    @cached_property
    def places(self) -> dict[Component, int]:
        return {component: place for place, component in enumerate(self.components)}

    def tag(self, component: Component) -> str:
        """A neuron that the filter left out counts as unreliable."""
        place = self.places.get(component)
        return TAGS[0 if place is None else min(self.generality[place], 2)]

    def of_kind(self, kind: str) -> list[Component]:
        require_choice("The kind", kind, KINDS)
        return [each for each in self.components if kind in ("both", f"{each.kind}s")]

    def top(self, k: int, scale: float = 1.5, kind: str = "heads") -> Plan:
        """RaSTEER's plan: the best k components, or all there are, at one scale."""
        if not isinstance(k, int | np.integer) or k < 0:
            raise RasteerError(f"Top-k must be a whole number from 0 up, not {k}.")
        require_range("The scale", scale, 0, MAX_SCALE)
        settings = self.provenance["settings"] | {"top_k": int(k), "scale": float(scale), "kind": kind}
        scales = {component.name: scale for component in self.of_kind(kind)[:k]}
        return Plan(self.provenance["model"], scales, self.provenance | {"result": "top-k", "settings": settings})

    @property
    def table(self) -> pd.DataFrame:
        absent = np.full_like(self.accuracy, np.nan)
        return pd.DataFrame(
            {
                "rank": np.arange(1, len(self.components) + 1),
                "name": [component.name for component in self.components],
                "kind": [component.kind for component in self.components],
                "tag": [self.tag(component) for component in self.components],
                "generality": self.generality if self.has_generality else np.nan,
                **{f"accuracy {name}": self.accuracy[:, i] for i, name in enumerate(self.subtasks)},
                **{name: self.metrics.get(name, absent).mean(1) for name in ("precision", "recall", "f1")},
            }
        )

    @property
    def generality_counts(self) -> pd.DataFrame:
        """The paper's Table 1: how many heads and neurons have each generality."""
        is_head = np.array([component.kind == "head" for component in self.components])
        levels = len(self.subtasks) + 1
        return pd.DataFrame(
            {
                "generality": np.arange(levels),
                "heads": np.bincount(self.generality[is_head], minlength=levels),
                "neurons": np.bincount(self.generality[~is_head], minlength=levels),
            }
        )


def rank_order(components: list[Component], accuracy: np.ndarray, metric: np.ndarray, threshold: float) -> list[int]:
    # With one sub-task there is no generality. Rounding keeps the order of summation from breaking ties.
    generality = (accuracy >= threshold).sum(1) * (accuracy.shape[1] > 1)
    keys = zip(-generality, -metric.mean(1).round(12), -accuracy.mean(1).round(12), components, strict=True)
    return [place for _, place in sorted((key, place) for place, key in enumerate(keys))]
