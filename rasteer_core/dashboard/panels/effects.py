"""Which components matter: their effects on the margin, beside their reliability."""

import pandas as pd
import streamlit as st

from rasteer_core.analyses.effects.effects import Effects
from rasteer_core.analyses.effects.figures import TITLES
from rasteer_core.analyses.steer.notes import notes_with
from rasteer_core.dashboard.panels.widgets import chart, component_table, csv_button, heading, note
from rasteer_core.dashboard.state.visit import Visit

_NEURONS_LISTED = 100
_MEANINGS = {
    "patching": "how much of the margin is lost when a component takes its value on the counterfactual prompt",
    "sensitivity": "how fast the margin grows as a component is turned up",
    "direct": "how much of the margin a component writes itself, leaving out what later layers make of it",
}


def effect_shown(visit: Visit, found: Effects) -> str:
    return visit.view.effect if visit.view.effect in found.available else found.available[0]


def effects_panel(visit: Visit, found: Effects) -> None:
    by = effect_shown(visit, found)
    charts = found.beside(visit.ranking).charts(by)

    def show(name: str, title: str, *terms: str) -> None:
        heading(title, *terms)
        chart(charts[name](), found.provenance, visit.open_component)

    choice, meaning = st.columns([2, 3], vertical_alignment="center")
    choice.segmented_control(
        "Effect",
        format_func=TITLES.__getitem__,
        required=True,
        label_visibility="collapsed",
        **visit.url.bind_pills("effect", found.available, by),
    )
    with meaning:
        other = (
            ""
            if found.counterfactual_margin is None
            else f", and {found.counterfactual_margin:+.2f} on the counterfactuals"
        )
        note(
            f"{TITLES[by]} is {_MEANINGS[by]}. The margin is the right answer's lead, here {found.margin:+.2f}{other}."
        )
    figures = {
        by: ("Blue heads work for the answer, and orange against it. Click one.", "margin"),
        "confirmed": ("The largest patching estimates, checked by real patching",),
        "reliability": ("Do the reliable heads matter? Bars are standard errors.", "sound", "specialist"),
        "neurons": ("The neurons with the largest effects",),
    }
    if by != "patching":  # otherwise it holds the headline's numbers, and so stands beside the map
        figures["confirmed"] = figures.pop("confirmed")
    for place, name in enumerate(name for name in figures if name in charts):
        if place % 2 == 0:
            columns = st.columns(2, gap="medium")
        with columns[place % 2]:
            show(name, *figures[name])
    if "reliability" not in charts:
        note("The heads' effects are set against their reliability here, once there is a scan.")
    if "subtasks" in charts:
        show("subtasks", "The heads on each sub-task", "sub-task")
    _listing(found, by)
    for each in notes_with(visit.setup, found.notes):
        note(each)


def _listing(found: Effects, by: str) -> None:
    heading(f"Every head and the {_NEURONS_LISTED} largest neurons. Each error is a standard error.")
    whole = found.table.dropna(axis=1, how="all").sort_values(by, key=abs, ascending=False, kind="stable")
    is_head = whole["kind"] == "head"
    table: pd.DataFrame = whole[is_head | ((~is_head).cumsum() <= _NEURONS_LISTED)].drop(columns="kind")
    columns = {name: st.column_config.NumberColumn(name.replace("_", " "), format="%.3f") for name in table.columns[1:]}
    component_table(table, f"effects {by}", columns)
    csv_button("effects", table, found.provenance, "effects")
