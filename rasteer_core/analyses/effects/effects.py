"""How much every head and neuron matters to the margin, over a task's training prompts."""

from collections import defaultdict
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.pairs import Pairs, usable_pairs
from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.effects import figures, passes, words
from rasteer_core.analyses.scan.ranking import Ranking, top_plan
from rasteer_core.components import COMPONENT_KINDS, KINDS, Component, Shape
from rasteer_core.drawing.style import Chart
from rasteer_core.engine.progress import stage
from rasteer_core.errors import RasteerError, require_choice, require_count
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
    # How many of the prompts had a counterfactual, and whether those were patched at the last token alone.
    paired: int | None = None
    at_last: bool = False
    # For the scatter. It is not stored, since it changes with the scoring.
    ranking: Ranking | None = field(default=None, compare=False)

    @property
    def sentence(self) -> str:
        return self.sentence_on()

    def sentence_on(self, by: str | None = None) -> str:
        """The heads that do most for the answer and against it, `by` one effect. Patching goes by its real values.

        >>> study.effects().sentence_on("direct")
        '...By direct effect, ...'
        """
        by = self._settled(by)
        heads = self.table.query("kind == 'head'").set_index("name")
        found = words.leading_heads(heads, by, ", at the last token" if self.at_last and by == "patching" else "")
        if self.tells_apart:
            return found
        return (
            f"The model barely tells the prompts from their counterfactuals (mean margins {self.margin:+.2f} and "
            f"{self.counterfactual_margin:+.2f}), so patching says little here. {found}"
        )

    def procedure(self) -> str:
        """What was done, for a methods paragraph."""
        done = (
            f"On {counted(self.prompts, 'training prompt')} we measured each head's and neuron's direct logit "
            "attribution, and the gradient of the logit difference with respect to its scale, as means with standard "
            "errors."
        )
        if not self.real:
            return done
        where = "the last token" if self.at_last else "every position"
        return (
            f"{done} On the {self.paired or self.prompts:,} that had a counterfactual we estimated the effect of "
            f"patching each from it at {where} (attribution patching), and checked {len(self.real)} of the largest "
            "estimates by activation patching."
        )

    def summary(self) -> tuple[str, pd.DataFrame]:
        heads = self.table.query("kind == 'head'").head(5).dropna(axis=1, how="all")
        return self.sentence, heads.filter(["name", "patching", "real_patching", "sensitivity", "direct"]).round(3)

    def charts(self, by: str | None = None) -> Charts:
        """The first is a map of the effect that `by` names, which the later ones also show."""
        by = self._settled(by)

        def maps(effect: str, groups: slice) -> Chart:
            titles = ["All sub-tasks" if len(self.subtasks) > 1 else "All prompts", *self.subtasks][groups]
            values = pd.DataFrame(self.measured[effect][0, groups].T, _labels(self.shape)["name"], titles)
            return figures.effect_maps(values, effect, self.shape)

        named: Charts = {name: partial(maps, name, slice(1)) for name in (by, *self.available)}
        if len(self.subtasks) > 1:
            named["subtasks"] = partial(maps, by, slice(1, None))
        named["neurons"] = lambda: figures.largest_neurons(self.table, by)
        if self.real:
            named["confirmed"] = lambda: figures.confirmation(self.confirmed)
        if (ranking := self.ranking) is not None:
            metric = str(ranking.scoring.metric)
            named["reliability"] = lambda: figures.against_reliability(self.table, ranking.table, by, metric)
        return named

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
                "Patching needs counterfactuals that differ from their prompts, and this task has none. "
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


def _notes(setup: Setup, rows: list[Row], pairs: Pairs) -> list[str]:
    training = counted(len(setup.encoded.split("train")), "training prompt")
    notes = [f"Means over {len(rows):,} of {training}.", *words.margin_notes(rows), *pairs.notes]
    if not any(row.counterfactual for row in rows):
        notes.append(
            "These prompts have no counterfactuals that differ from them, so there is no patching. Sensitivity also "
            "ranks highly the heads that every prompt needs."
        )
    return [*notes, *setup.encoded.notes]


def _to_confirm(table: pd.DataFrame) -> list[str]:
    """The largest estimates, and the head at either end, which the sentence will name."""
    by_kind = {kind: table[table["kind"] == kind].set_index("name")["patching"] for kind in _CONFIRMED}
    largest = [name for kind, count in _CONFIRMED.items() for name in by_kind[kind].index[:count]]
    return list(dict.fromkeys([*largest, str(by_kind["head"].idxmax()), str(by_kind["head"].idxmin())]))


def _measure(setup: Setup, prompts: int) -> Effects:
    setup.task.require_split("train")
    shape = setup.shape
    subtasks = setup.task.subtasks
    pairs = usable_pairs(setup, ["train"])
    by_place = {row.example: row for row in pairs.rows}
    sample = setup.encoded.sample("train", prompts)
    rows = [by_place.get(row.example) or replace(row, counterfactual=None) for row in sample]
    moments: dict[str, Moments] = defaultdict(lambda: Moments(len(subtasks), len(_components(shape))))
    attributions = []
    with stage("Measuring effects", 2) as measuring:
        for row, attribution, by_effect in passes.attributing.attribute(setup.runner, rows):
            attributions.append(attribution)
            for name, values in by_effect.items():
                moments[name].add(row.subtask, values)
        measured = {name: sums.mean_and_error() for name, sums in moments.items()}
        margin = float(np.mean([pair.deciding.margin for pair, _ in attributions]))
        estimates = Effects(list(astuple(shape)), subtasks, measured, {}, margin, len(rows), _notes(setup, rows, pairs))
        paired = [(pair, other) for pair, other in attributions if other is not None]
        if not paired:
            return estimates
        measuring.advance(1)
        names = _to_confirm(estimates.table)
        lost = Moments(1, len(names))
        for by_component in passes.attributing.really_patched(setup.runner, [pair for pair, _ in paired], names):
            lost.add(0, by_component)
    clean, counterfactual = np.transpose([(pair.deciding.margin, other) for pair, other in paired])
    return replace(
        estimates,
        real=dict(zip(names, lost.mean_and_error()[:, 0].T.tolist(), strict=True)),
        counterfactual_margin=float(counterfactual.mean()),
        tells_apart=tells_apart(clean, counterfactual),
        paired=len(paired),
        at_last=pairs.at_last,
    )


def effects(setup: Setup, prompts: int = PROMPTS) -> Query[Effects]:
    require_count("The number of prompts", prompts, 1, 10**6)
    settings = {"prompts": prompts, **setup.task.patching_settings}
    return setup.query("component-effects", settings, Effects, partial(_measure, setup, prompts))
