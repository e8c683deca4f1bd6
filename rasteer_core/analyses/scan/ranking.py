"""The scored components in order, and the settings that scored them."""

from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from rasteer_core.analyses.common.calling import without_numpy
from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.scan import figures
from rasteer_core.components import KINDS, Component
from rasteer_core.errors import RasteerError, require_choice, require_range
from rasteer_core.method.accuracy import GATE_RANK
from rasteer_core.method.promotion import HIGHEST_TAU, LOWEST_TAU, METRICS
from rasteer_core.method.ranking import tag_of
from rasteer_core.method.reading import FILTER_RANK
from rasteer_core.plan import MAX_SCALE, Plan
from rasteer_core.text.labels import counted, listed

_MOST_NAMED = 4
_TELLING_SCORE = 0.05


@dataclass(frozen=True)
class Scoring:
    """How a scan is scored.

    Args:
        metric: What orders components of equal generality: "f1", "recall" or "precision". By default it is F1, or
            recall where the task has no F1.
        accuracy_threshold: The accuracy at which a component counts as reliable on a sub-task.
        promotion_threshold: The paper's τ, from 0.4 to 0.9.
        gate: Whether a prompt counts only if the best candidate is among the component's top 100 tokens.

    >>> Scoring("recall", gate=False)
    Scoring(metric='recall', accuracy_threshold=0.7, promotion_threshold=0.5, gate=False)
    """

    metric: str | None = None
    accuracy_threshold: float = 0.7
    promotion_threshold: float = 0.5
    gate: bool = True

    def __post_init__(self) -> None:
        vars(self).update({name: without_numpy(value) for name, value in vars(self).items()})
        if self.metric is not None:
            require_choice("The metric", self.metric, METRICS)
        require_range("The accuracy threshold", self.accuracy_threshold, 0, 1)
        require_range("The promotion threshold τ", self.promotion_threshold, LOWEST_TAU, HIGHEST_TAU)

    def changed(self) -> dict[str, Any]:
        """The settings that are not the defaults.

        >>> Scoring(gate=False).changed()
        {'gate': False}
        """
        return {name: value for name, value in asdict(self).items() if value != getattr(Scoring, name)}


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Displayed):
    """The scored components, best first.

    Attributes:
        table: A row for each, with its name, tag, generality, accuracy on each sub-task, and metrics.
        generality_counts: How many heads and neurons have each generality.

    >>> list(study.scan().rank().table)[:5]
    ['rank', 'name', 'kind', 'tag', 'generality']
    """

    components: list[Component]
    subtasks: list[str]
    accuracy: Float[np.ndarray, "component subtask"]
    metrics: dict[str, Float[np.ndarray, "component subtask"]]
    scoring: Scoring
    provenance: dict[str, Any]
    # How many places were scanned: one for each prompt, or for each token of a longer answer.
    positions: int = 0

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
        """Whether `component` is "sound", a "specialist" or "unreliable", as a neuron that was not scored is.

        >>> ranking = study.scan().rank()
        >>> ranking.tag(ranking.components[-1])
        'unreliable'
        """
        place = self.places.get(component)
        return tag_of(0 if place is None else self.generality[place])

    def of_kind(self, kind: str) -> list[Component]:
        """The components of one `kind`, "heads", "neurons" or "both", best first.

        >>> study.scan().rank().of_kind("heads")[0].kind
        'head'
        """
        require_choice("The kind", kind, KINDS)
        return [component for component in self.components if component.kind in KINDS[kind]]

    def top(self, k: int, scale: float = 1.5, kind: str = "heads") -> Plan:
        """RaSTEER's plan: the best k components, or all there are, at one scale.

        Args:
            k: How many components.
            scale: The paper's α.
            kind: "heads", "neurons" or "both".

        Returns:
            The plan, which records how it was chosen.

        >>> list(study.scan().rank().top(2, scale=1.5).scales.values())
        [1.5, 1.5]
        """
        return top_plan(self.of_kind(kind), k, scale, self.provenance, kind=kind)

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
                **{name: self.metrics.get(name, absent).mean(1) for name in reversed(METRICS)},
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

    def sentence_on(self, kinds: str) -> str:
        """How many of the `kinds`, "heads" or "neurons", are reliable, and which is the best.

        >>> study.scan().rank().sentence_on("heads")
        '... among ...'
        """
        (kind,) = KINDS[kinds]
        scored = self.of_kind(kinds)
        if not scored:
            return f"No {kind} passes the filter, so none is scored."
        counts = self.generality_counts[kinds]
        if not counts[1:].any():
            accuracy = self.accuracy[[self.places[component] for component in scored]]
            nearest, subtask = np.unravel_index(accuracy.argmax(), accuracy.shape)
            of = self.subtasks[subtask] if self.has_generality else "the prompts"
            near = f" The nearest, {scored[nearest].name}, is right on {accuracy.max():.0%} of {of}."
            return f"No {kind} among {len(scored):,} is reliable.{near if accuracy.max() >= 0.01 else ''}"
        place = self.places[scored[0]]
        metric = str(self.scoring.metric)
        score = self.metrics[metric][place].mean()
        best = scored[0].name
        # A component can prefer the answer to the other candidates and never promote it.
        if score >= _TELLING_SCORE:
            best += f" ({'F1' if metric == 'f1' else metric} {score:.2f})"
        if not self.has_generality:
            reliable = counted(counts[1], f"reliable {kind}")
            return f"{reliable} among {len(scored):,}. The first in the ranking is {best}."
        where = [name for name, reliable in zip(self.subtasks, self.reliable[place], strict=True) if reliable]
        on = counted(len(where), "sub-task") if len(where) > _MOST_NAMED else listed(where)
        reliable = f"{counted(counts[2:].sum(), f'sound {kind}')} and {counted(counts[1], 'specialist')}"
        return f"{reliable} among {len(scored):,}: the best, {best}, is reliable on {on}."

    def summary(self) -> tuple[str, pd.DataFrame]:
        heads = self.table.dropna(axis=1, how="all").query("kind == 'head'")
        return self.sentence_on("heads"), heads.filter(["name", "tag", "generality", *METRICS]).head(5).round(3)

    def procedure(self) -> str:
        scoring = self.scoring
        gate = f", and the best candidate was among its top {GATE_RANK} tokens" if scoring.gate else ""
        return (
            f"At {self.positions:,} answer positions of the training split, we read through the logit lens the output "
            f"of all {len(self.of_kind('heads')):,} heads, and of the {len(self.of_kind('neurons')):,} neurons whose "
            f"output weights rank a candidate answer among their top or bottom {FILTER_RANK} tokens. A component was "
            f"right where it put the answer strictly above the other candidates{gate}. It was reliable on a sub-task "
            f"where that held at {scoring.accuracy_threshold:.0%} of positions or more. We ranked components by their "
            f"number of reliable sub-tasks and then by {str(scoring.metric).replace('f1', 'F1')}, counting a token as "
            f"promoted where its logit was at least {scoring.promotion_threshold:.0%} of the highest."
        )

    def charts(self) -> Charts:
        table = self.table
        threshold = self.scoring.accuracy_threshold
        shape = figures.shape_of_heads(head.name for head in self.of_kind("heads"))
        named: Charts = {
            "heads": partial(figures.head_accuracy, table, shape, threshold),
            "scatter": partial(figures.precision_recall, table),
            "spread": partial(figures.accuracy_histograms, table, "head", threshold),
        }
        if self.of_kind("neurons"):
            named["neurons"] = partial(figures.neuron_accuracy, table, 1, threshold)
        return named


def top_plan(order: list[Component], k: int, scale: float, provenance: dict[str, Any], **how: str) -> Plan:
    """The first k of any ranking at one scale, with a record of `how` they were chosen."""
    if not isinstance(k, int | np.integer) or k < 0:
        raise RasteerError(f"Top-k must be a whole number from 0 up, not {k}.")
    require_range("The scale", scale, 0, MAX_SCALE)
    settings = provenance["settings"] | {"top_k": int(k), "scale": float(scale), **how}
    scales = {component.name: scale for component in order[:k]}
    return Plan(provenance["model"], scales, provenance | {"result": "top-k", "settings": settings})
