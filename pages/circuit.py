"""How does the answer travel: between tokens on this prompt, and between heads over the task?"""

import streamlit as st

from rasteer_core.dashboard.panels.circuit import heads_view
from rasteer_core.dashboard.panels.routes import routes_view
from rasteer_core.dashboard.panels.widgets import errors_shown
from rasteer_core.dashboard.state.view import CIRCUITS
from rasteer_core.dashboard.state.visit import current_visit

visit = current_visit()
choices = st.container(horizontal=True, vertical_alignment="center")
choices.segmented_control(
    "View",
    format_func=CIRCUITS.__getitem__,
    required=True,
    label_visibility="collapsed",
    **visit.url.bind_pills("between", CIRCUITS),
)
# The page opens on a mistake, whose routes are spread thin. With two brackets open, a few carry the answer.
plain = next((row for row in visit.setup.task.split("test") if row.subtask == "2-paren"), None)
if plain and visit.view.between == "tokens" and visit.view.prompt is None:
    choices.button("Try a simpler line, with two brackets open", on_click=visit.choose_example, args=(plain,))
with st.container(key=f"between-{visit.view.between}"), errors_shown():
    (routes_view if visit.view.between == "tokens" else heads_view)(visit)
