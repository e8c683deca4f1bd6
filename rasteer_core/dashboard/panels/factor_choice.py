"""Choose the factor that figures are drawn against, and a second one to cross it with."""

from random import Random
from typing import Literal

import streamlit as st

from rasteer_core.analyses.mechanism.survey import Survey
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.tasks.levels import factors_of, levels_by

_MOST_ROWS = 1000


def factor_choice(visit: Visit, surveyed: Survey, place: str = "dialog", usual: str | None = None) -> str:
    """`place` tells a page's box from that of a dialog over it."""
    chosen = surveyed.settled(visit.view.by if visit.view.by in surveyed.levels else usual)
    factors = list(dict.fromkeys([*surveyed.distinct, chosen]))
    if len(factors) > 1:
        bound = visit.url.bindings.arguments(f"{place} by", chosen, lambda new: visit.url.change(by=new))
        st.selectbox("Against", factors, factors.index(chosen), width=160, **bound)
    return chosen


def _others(visit: Visit, first: str) -> list[str]:
    """The factors that split the first one's levels further. A spread of the rows is enough to tell."""
    task = visit.setup.task
    rows = task.examples if len(task.examples) <= _MOST_ROWS else Random(0).sample(task.examples, _MOST_ROWS)
    levels = {name: levels_by(rows, name).of_row for name in factors_of(task)}
    own = levels.get(first)
    return [
        name for name in levels if own is not None and len(set(zip(own, levels[name], strict=True))) > len(set(own))
    ]


def crossed_with(visit: Visit, first: str) -> str | None:
    """The two factors' joint name, if the reader has chosen a second."""
    across = visit.view.across
    return f"{first},{across}" if across and across in _others(visit, first) else None


def second_factor_choice(visit: Visit, first: str, visibility: Literal["visible", "collapsed"] = "visible") -> None:
    if others := _others(visit, first):
        st.selectbox(
            "Accuracy by two factors",
            format_func=lambda name: f"and by {name}" if name else "Add a factor",
            label_visibility=visibility,
            width=180,
            **visit.url.bind_choice(
                "across", [None, *others], visit.view.across if visit.view.across in others else None
            ),
        )
