"""Where the answer travels on the current prompt: real patching, by token and layer."""

import streamlit as st

from rasteer_core.analyses.trace.patching_map import patching_map
from rasteer_core.dashboard.panels.prompt_box import prompt_box
from rasteer_core.dashboard.panels.widgets import chart, heading, lead, note, tip
from rasteer_core.dashboard.state.visit import Visit


def patching_map_panel(visit: Visit) -> None:
    heading("Where the answer travels on one prompt", "patching", "residual stream")
    prompt = visit.prompt()
    prompt_box(visit, prompt, wide=True)
    box = st.container()
    typed = visit.view.counterfactual
    result = None
    try:
        if prompt is not None:
            visit.policy.check_text("The counterfactual", typed)
            result = visit.later("Patching each token", patching_map(visit.setup, visit.ask(prompt), typed))
    finally:  # a counterfactual that is refused has to stay there to be corrected
        box.text_area(
            "Counterfactual",
            height=68,
            placeholder=result.counterfactual if result else "",
            help=f"{tip('counterfactual')} Left empty, it is the row's own, or one open bracket becomes a plus.",
            **visit.url.bind("counterfactual"),
        )
    if result:
        lead(result.sentence, minor=True)
        chart(result.charts()["map"](), result.provenance)
        note(
            f"The counterfactual: {result.origin}. Each cell is a real, unsteered run in which one place takes its "
            "counterfactual value. The stream is patched as it enters a layer. Tokens before the first that differs "
            "cannot matter, and are left out."
        )
