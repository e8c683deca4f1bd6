"""The strip above every page, which names the active plan and removes it."""

from collections.abc import Container

import streamlit as st

from rasteer_core.dashboard.panels.fitted_remedies import FITTED, fit_if_missing, why_missing
from rasteer_core.dashboard.panels.widgets import note, tip
from rasteer_core.dashboard.state.view import NO_PLAN, View
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.text.labels import counted, listed, plain_markdown

_NOUNS = {"heads": "head", "neurons": "neuron", "both": "component"}
_MOST_NAMED = 3


def plan_name(view: View, ranked: int, missing: Container[str] = ()) -> str:
    """Such as "Top 5 heads × 1.5". `ranked` is how many components the ranking has, or 0 before there is one."""
    parts = []
    if view.origin:
        parts.append(f"the {view.origin} plan")
    if view.k and view.scale > 1:
        by = "" if view.rank == "reliability" else f" by {view.rank}"
        waits = "" if ranked else " (once they are ranked)"
        parts.append(f"top {counted(min(view.k, ranked or view.k), _NOUNS[view.kind])}{by} × {view.scale:g}{waits}")
    if not view.origin and len(view.hand) > _MOST_NAMED:
        parts.append(f"{counted(len(view.hand), 'scale')} set by hand")
    elif not view.origin:
        parts += [f"{name} × {scale:.3g}" for name, scale in view.hand.items()]
    strengths = []
    for key, remedy in FITTED.items():
        strength = getattr(view, remedy.strength)
        is_brought = bool(view.origin and (view.biases if key == "biases" else view.vectors))
        if strength != is_brought:
            waits = " (off until the fit is done)" if key in missing else ""
            strengths.append(f"{remedy.noun} at {strength:.0%}{waits}")
    name = ", with ".join(filter(None, [listed(parts), listed(strengths)]))
    return name[:1].upper() + name[1:]


def plan_strip(visit: Visit, is_used: bool) -> None:
    """It has the same height with no plan, so that nothing moves under a slider."""
    view = visit.view
    missing = [name for name, each in FITTED.items() if getattr(view, each.strength) and why_missing(visit, name)]
    key = "plan-strip-on" if view.has_plan else "plan-strip"
    with st.container(horizontal=True, vertical_alignment="center", key=key):
        if view.has_plan:
            name = plain_markdown(plan_name(view, len(visit.order), missing))
            unused = "" if is_used else ", which this page does not use"
            st.markdown(f"Active plan: **{name}**{unused}", help=tip("plan", "top-k", "scale"), width="content")
            st.button("Remove the plan", on_click=visit.url.change, kwargs=dict(NO_PLAN), icon=":material/close:")
        elif cause := visit.url.plan_removed_by:
            st.markdown(f"**The plan was removed**, since it was made for another {cause}.")
        else:
            note("No plan is active: the model is as it was trained.")
    with st.container():
        for name in missing if is_used else ():
            fit_if_missing(visit, name)
