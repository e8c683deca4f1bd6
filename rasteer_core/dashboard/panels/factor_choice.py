"""Choose the factor that curves are drawn against."""

import streamlit as st

from rasteer_core.analyses.mechanism.survey import Survey
from rasteer_core.dashboard.state.visit import Visit


def factor_choice(visit: Visit, surveyed: Survey, place: str = "dialog") -> str:
    """`place` tells a page's box from that of a dialog over it."""
    chosen = surveyed.settled(visit.view.by if visit.view.by in surveyed.levels else None)
    factors = list(dict.fromkeys([*surveyed.distinct, chosen]))
    if len(factors) > 1:
        bound = visit.url.bindings.arguments(f"{place} by", chosen, lambda new: visit.url.change(by=new))
        st.selectbox("Against", factors, factors.index(chosen), width=200, **bound)
    return chosen
