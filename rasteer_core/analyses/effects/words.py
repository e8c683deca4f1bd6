"""The effects of components over a task, in words and figures."""

from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.effects import figures
from rasteer_core.drawing.style import Chart

if TYPE_CHECKING:
    from rasteer_core.analyses.effects.effects import Effects

_NAMES = {"patching": "patching", "sensitivity": "sensitivity", "direct": "direct effect"}


def sentence_on(effects: "Effects", by: str | None = None) -> str:
    """The heads that do most for the answer and against it, `by` one effect. Patching goes by its real values.

    >>> study.effects().sentence_on("direct")
    '...By direct effect, ...'
    """
    by = effects._settled(by)
    heads = effects.table.query("kind == 'head'").set_index("name")
    is_real = by == "patching" and bool(effects.real)
    values = heads["real_patching" if is_real else by].dropna().round(2)
    lead = "By real patching of the largest estimates" if is_real else f"By {_NAMES[by]}"
    if not effects.tells_apart:
        lead = (
            f"The model barely tells the prompts from their counterfactuals (mean margins {effects.margin:+.2f} and "
            f"{effects.counterfactual_margin:+.2f}), so patching says little here. {lead}"
        )
    if not values.any():
        return f"{lead}, no head moves the margin by as much as 0.01."
    helps = "no head works for the right answer"
    harms = "no head works against it"
    if values.max() > 0:
        helps = f"among the heads {values.idxmax()} does most for the right answer ({values.max():+.2f})"
    if values.min() < 0:
        harms = f"{values.idxmin()} works most against it ({values.min():+.2f})"
    largest = str(values.abs().idxmax())
    is_noisy = not is_real and abs(values[largest]) < 2 * heads[f"{by}_error"][largest]
    caution = " The prompts are too few to be sure of that." if is_noisy else ""
    return f"{lead}, {helps}, and {harms}.{caution}"


def charts(effects: "Effects", by: str | None = None) -> Charts:
    """The first is a map of the effect that `by` names, which the later ones also show."""
    by = effects._settled(by)
    subtasks = effects.subtasks

    def maps(effect: str, groups: slice) -> Chart:
        titles = ["All sub-tasks" if len(subtasks) > 1 else "All prompts", *subtasks][groups]
        values = pd.DataFrame(effects.measured[effect][0, groups].T, effects._table_of(0)["name"], titles)
        return figures.effect_maps(values, effect, effects.shape)

    named: Charts = {name: partial(maps, name, slice(1)) for name in (by, *effects.available)}
    if len(subtasks) > 1:
        named["subtasks"] = partial(maps, by, slice(1, None))
    named["neurons"] = lambda: figures.largest_neurons(effects.table, by)
    if effects.real:
        named["confirmed"] = lambda: figures.confirmation(effects.confirmed)
    ranking = effects.ranking
    if ranking is not None:
        metric = str(ranking.scoring.metric)
        named["reliability"] = lambda: figures.against_reliability(effects.table, ranking.table, by, metric)
    return named


def summary(effects: "Effects") -> tuple[str, pd.DataFrame]:
    heads = effects.table.query("kind == 'head'").head(5).dropna(axis=1, how="all")
    return effects.sentence, heads.filter(["name", "patching", "real_patching", "sensitivity", "direct"]).round(3)
