"""How does the answer travel: between tokens on this prompt, and between heads over the task?"""

import streamlit as st

from rasteer_core.dashboard.panels.circuit import heads_view
from rasteer_core.dashboard.panels.routes import routes_view
from rasteer_core.dashboard.panels.widgets import errors_shown
from rasteer_core.dashboard.state.view import CIRCUITS
from rasteer_core.dashboard.state.visit import current_visit

visit = current_visit()
st.segmented_control(
    "View",
    format_func=CIRCUITS.__getitem__,
    required=True,
    label_visibility="collapsed",
    **visit.url.bind_pills("between", CIRCUITS),
)
with st.container(key=f"between-{visit.view.between}"), errors_shown():
    (routes_view if visit.view.between == "tokens" else heads_view)(visit)
