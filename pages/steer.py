"""What happens if I turn them up, down or off?"""

import streamlit as st

from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.explain.board import Point
from rasteer_core.analyses.explain.prediction import Prediction
from rasteer_core.dashboard.panels.accuracy import accuracy_panel
from rasteer_core.dashboard.panels.board import fill_board, steering_board
from rasteer_core.dashboard.panels.by_hand import by_hand
from rasteer_core.dashboard.panels.changed_prompts import prompts_tool
from rasteer_core.dashboard.panels.moves import following_moves
from rasteer_core.dashboard.panels.plan_files import save_tool
from rasteer_core.dashboard.panels.prompt_box import prompt_box
from rasteer_core.dashboard.panels.reproduce import reproduce
from rasteer_core.dashboard.panels.steer_controls import story, top_k_controls
from rasteer_core.dashboard.panels.steer_tools import ablate_tool, fit_tool, generate_tool
from rasteer_core.dashboard.panels.widgets import errors_shown, lead, note, warnings
from rasteer_core.dashboard.state.view import TOOLS, View
from rasteer_core.dashboard.state.visit import current_visit

visit = current_visit()


def board() -> tuple[str | None, Ask | None, tuple[Prediction, Point] | None]:
    prompt = ask = answer = None
    with st.container(), errors_shown():
        with st.container():
            prompt = visit.prompt()
        if prompt is not None:
            ask = visit.ask(prompt)
            answer = steering_board(visit, ask)
    if answer is None:
        lead("Here you will steer the model with sliders.")
    return prompt, ask, answer


def tools(ask: Ask) -> None:
    tool = visit.view.tool if visit.view.tool in TOOLS else None
    chosen = visit.url.bindings.arguments("tool", tool, lambda new: visit.url.change(tool=new or View().tool))
    st.segmented_control(
        "Tools",
        list(TOOLS),
        default=tool,
        format_func=TOOLS.__getitem__,
        wrap=True,
        label_visibility="collapsed",
        **chosen,
    )
    panels = {
        "prompts": prompts_tool,
        "hand": by_hand,
        "ablate": ablate_tool,
        "generate": generate_tool,
        "fit": fit_tool,
        "save": save_tool,
    }
    with st.container(), errors_shown():
        if tool:
            panels[tool](visit, ask)


left, right = st.container(key="one-screen").columns([3, 2], gap="small")
with left:
    # The answer comes before the other widgets, since it is what a slider waits for.
    with st.container(key="steering"):
        prompt, ask, answer = following_moves(visit, board)
        with errors_shown():
            if ask:
                fill_board(visit, ask)
    with st.container(key="story"), errors_shown():
        if ask and answer:
            story(visit, ask, *answer)
    with st.container(key="steered-prompt"):
        prompt_box(visit, prompt)
        warnings(answer[0].warnings if answer else ())

with right, st.container(key="accuracy", border=True), errors_shown():
    if visit.scan or visit.intervention:
        accuracy_panel(visit)
    else:
        note("Accuracy follows when there is a scan or a plan.")

with st.container(key="tools"):
    with st.container(), errors_shown():
        if answer and visit.view.remedy == "top-k":
            top_k_controls(visit)
    with st.container():
        if ask:
            tools(ask)
if ask:
    reproduce(visit, ask.prompt)
