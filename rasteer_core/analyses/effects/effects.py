"""How much every head and neuron matters to the margin, over a task's training prompts."""

from collections import defaultdict
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.effects import passes
from rasteer_core.analyses.effects import words as view
from rasteer_core.analyses.scan.ranking import Ranking, top_plan
from rasteer_core.components import COMPONENT_KINDS, KINDS, Component, Shape
from rasteer_core.engine.progress import stage
from rasteer_core.errors import RasteerError, require_choice, require_range
from rasteer_core.method.effects import EFFECTS, Moments, tells_apart
from rasteer_core.method.row import Row
from rasteer_core.plan import Plan
from rasteer_core.text.labels import counted

PROMPTS = 128
# How many of the largest estimates are confirmed by real patching.
_CONFIRMED = {"head": 10, "neuron": 3}


@lru_cache(maxsize=2)
def _components(shape: Shape) -> list[Component]:
    """In the order that they are measured."""
    layers = range(shape.layers)
    return [Component(i, kind, n) for kind in COMPONENT_KINDS for i in layers for n in range(shape.width(kind))]


@lru_cache(maxsize=2)
def _labels(shape: Shape) -> pd.DataFrame:
    return pd.DataFrame(
        [(component.name, component.kind) for component in _components(shape)], columns=["name", "kind"]
    )


@dataclass(frozen=True, eq=False, repr=False)
class Effects(Displayed, Result):
    """Each component's signed effects on the margin. A positive one works for the right answer.

    Attributes:
        table: A row for each head and neuron, the largest first, with `patching`, `sensitivity` and `direct`, and the
            standard error of each. Patching is NaN for a task with no counterfactuals.
        by_subtask: The same, with a row for each component and sub-task.
        confirmed: The largest patching estimates, beside what real patching gives.
        margin, counterfactual_margin: The mean margin on these prompts, and on their counterfactuals or None.
        sentence: Which heads matter most.
        notes: How it was measured.

    >>> list(study.effects().table)[:4]
    ['name', 'kind', 'patching', 'patching_error']
    """

    sizes: list[int]
    subtasks: list[str]
    # By effect, the mean and its standard error. The first group is all the prompts, and the others are sub-tasks.
    measured: dict[str, Float[np.ndarray, "2 group component"]]
    # For the components that were really patched, the mean and its standard error.
    real: dict[str, list[float]]
    margin: float
    prompts: int
    notes: list[str]
    counterfactual_margin: float | None = None
    # Whether the counterfactuals, if there are any, change the margin enough for patching to mean much.
    tells_apart: bool = True
    # For the scatter. It is not stored, since it changes with the scoring.
    ranking: Ranking | None = field(default=None, compare=False)

    sentence = property(view.sentence_on)
    sentence_on = view.sentence_on
    summary = view.summary
    charts = view.charts

    @property
    def shape(self) -> Shape:
        return Shape(*self.sizes)

    @property
    def available(self) -> list[str]:
        """The effects that this task has, with the one to lead with first."""
        names = [name for name in EFFECTS if name in self.measured]
        return names if self.tells_apart else [*names[1:], names[0]]

    def beside(self, ranking: Ranking | None) -> Self:
        """These effects, able to plot themselves against the reliability in `ranking`.

        >>> list(study.effects().beside(study.scan().rank()).charts())[-1]
        'reliability'
        """
        return replace(self, ranking=ranking)

    def order(self, by: str | None = None, kind: str = "heads") -> list[Component]:
        """The components from the most helpful to the most harmful.

        Args:
            by: "patching", "sensitivity" or "direct". By default it is the first that is `available`.
            kind: "heads", "neurons" or "both".

        Returns:
            All of that kind, by signed effect.

        >>> study.effects().order("direct", "neurons")[0].kind
        'neuron'
        """
        require_choice("The kind", kind, KINDS)
        components = _components(self.shape)
        places = np.argsort(-self.measured[self._settled(by)][0, 0], kind="stable").tolist()
        return [components[place] for place in places if components[place].kind in KINDS[kind]]

    def top(self, k: int, scale: float = 1.5, kind: str = "heads", by: str | None = None) -> Plan:
        """A plan of the k most helpful components at one scale.

        Args:
            k: How many components.
            scale: What their outputs are multiplied by.
            kind: "heads", "neurons" or "both".
            by: "patching", "sensitivity" or "direct". By default it is the first that is `available`.

        Returns:
            The plan, which records how it was chosen.

        >>> list(study.effects().top(2, scale=1.5).scales.values())
        [1.5, 1.5]
        """
        return top_plan(self.order(by, kind), k, scale, self.provenance, kind=kind, ranking=self._settled(by))

    def _settled(self, by: str | None) -> str:
        by = by or self.available[0]
        require_choice("The effect", by, EFFECTS)
        if by not in self.measured:
            raise RasteerError(
                "Patching needs counterfactuals of their prompts' length, and this task has none. "
                "Add a counterfactual column, or use sensitivity."
            )
        return by

    def _table_of(self, group: int) -> pd.DataFrame:
        columns = {
            name + suffix: self.measured[name][side, group].astype(float) if name in self.measured else np.nan
            for name in EFFECTS
            for side, suffix in enumerate(("", "_error"))
        }
        return _labels(self.shape).assign(**columns)

    @cached_property
    def _largest_first(self) -> pd.DataFrame:
        real = pd.DataFrame(self.real.values(), list(self.real), ["real_patching", "real_patching_error"], dtype=float)
        table = self._table_of(0).join(real, on="name")
        return table.sort_values(self.available[0], key=abs, ascending=False, kind="stable")

    @property
    def table(self) -> pd.DataFrame:
        return self._largest_first.reset_index(drop=True)

    @property
    def by_subtask(self) -> pd.DataFrame:
        tables = {name: self._table_of(group) for group, name in enumerate(self.subtasks, 1)}
        return pd.concat(tables, names=["subtask"]).reset_index("subtask").reset_index(drop=True)

    @property
    def confirmed(self) -> pd.DataFrame:
        table = self.table.dropna(subset="real_patching").filter(regex="name|patching")
        return table.reset_index(drop=True)


def with_counterfactual_rivals(setup: Setup, rows: list[Row]) -> list[Row]:
    """Where every counterfactual has another of the task's answers, that is the rival: it is what patching moves to."""
    examples = setup.task.examples
    others = {example.counterfactual[1] for example in examples if example.counterfactual}
    if not others <= set(setup.task.answers):
        return rows
    pairs = ((row, examples[row.example].counterfactual) for row in rows)
    return [
        replace(row, rival=setup.tokenizer.answer(*other)[0]) if other and not row.wrong else row
        for row, other in pairs
    ]


def _notes(setup: Setup, rows: list[Row]) -> list[str]:
    training = counted(len(setup.encoded.split("train")), "training prompt")
    paired = sum(row.counterfactual is not None for row in rows)
    rival = "the best wrong answer" if any(row.wrong for row in rows) else "the likeliest other token"
    if any(row.rival for row in rows):
        rival = f"the counterfactual's answer, or where there is none over {rival}"
    notes = [f"Means over {len(rows):,} of {training}. The margin is the right answer's lead over {rival}."]
    if any(len(row.prefixes) > 1 for row in rows):
        notes.append("An answer of several tokens is measured at its deciding token.")
    if not setup.task.has_counterfactuals:
        notes.append(
            "The task has no counterfactuals, so there is no patching. Sensitivity also ranks highly the heads "
            "that every prompt needs."
        )
    elif paired < len(rows):
        notes.append(f"Patching needs a counterfactual of the prompt's own length, which {paired:,} of them had.")
    return [*notes, *setup.encoded.notes]


def _measure(setup: Setup, prompts: int) -> Effects:
    setup.task.require_split("train")
    shape = setup.shape
    subtasks = setup.task.subtasks
    rows = with_counterfactual_rivals(setup, setup.encoded.sample("train", prompts))
    moments: dict[str, Moments] = defaultdict(lambda: Moments(len(subtasks), len(_components(shape))))

    def collect(row: Row, by_effect: dict[str, np.ndarray]) -> None:
        for name, values in by_effect.items():
            moments[name].add(row.subtask, values)

    with stage("Measuring effects", 2) as measuring:
        attributions = passes.attributing.attribute(setup.runner, rows, collect)
        measured = {name: sums.mean_and_error() for name, sums in moments.items()}
        margin = float(np.mean([deciding.margin for _, deciding, _ in attributions]))
        estimates = Effects(list(astuple(shape)), subtasks, measured, {}, margin, len(rows), _notes(setup, rows))
        paired = [attribution for attribution in attributions if attribution.row.counterfactual]
        if not paired:
            return estimates
        measuring.advance(1)
        table = estimates.table
        names = [name for kind, count in _CONFIRMED.items() for name in table[table["kind"] == kind]["name"][:count]]
        lost = Moments(1, len(names))
        for by_component in passes.attributing.really_patched(setup.runner, paired, names):
            lost.add(0, by_component)
    clean, counterfactual = np.transpose([(deciding.margin, other) for _, deciding, other in paired])
    return replace(
        estimates,
        real=dict(zip(names, lost.mean_and_error()[:, 0].T.tolist(), strict=True)),
        counterfactual_margin=float(counterfactual.mean()),
        tells_apart=tells_apart(clean, counterfactual),
    )


def effects(setup: Setup, prompts: int = PROMPTS) -> Query[Effects]:
    require_range("The number of prompts", prompts, 1, 10**6)
    settings = {"prompts": prompts, **setup.task.patching_settings}
    return setup.query("component-effects", settings, Effects, partial(_measure, setup, prompts))
