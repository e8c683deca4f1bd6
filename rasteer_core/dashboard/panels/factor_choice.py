"""Choose the factor that figures are drawn against, and a second one to cross it with."""

import streamlit as st

from rasteer_core.analyses.mechanism.survey import Survey
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.tasks.levels import factors_of


def factor_choice(visit: Visit, surveyed: Survey, place: str = "dialog", usual: str | None = None) -> str:
    """`place` tells a page's box from that of a dialog over it."""
    chosen = surveyed.settled(visit.view.by if visit.view.by in surveyed.levels else usual)
    factors = list(dict.fromkeys([*surveyed.distinct, chosen]))
    if len(factors) > 1:
        bound = visit.url.bindings.arguments(f"{place} by", chosen, lambda new: visit.url.change(by=new))
        st.selectbox("Against", factors, factors.index(chosen), width=160, **bound)
    return chosen


def crossed_with(visit: Visit, first: str) -> str | None:
    """The two factors' joint name, if the reader has chosen a second."""
    factors = factors_of(visit.setup.task)
    others = [name for name in factors if name != first] if first in factors else []
    return f"{first},{visit.view.across}" if visit.view.across in others else None


def second_factor_choice(visit: Visit, first: str, label_visibility: str = "visible") -> None:
    factors = factors_of(visit.setup.task)
    if first in factors and len(factors) > 1:
        options = [None, *(name for name in factors if name != first)]
        st.selectbox(
            "Accuracy by two factors",
            format_func=lambda name: f"and by {name}" if name else "Add a factor",
            label_visibility=label_visibility,  # type: ignore[arg-type]
            width=180,
            **visit.url.bind_choice("across", options, visit.view.across if crossed_with(visit, first) else None),
        )
