"""What happens around every page: the sidebar, opening the model, the URL, and dialogs."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import streamlit as st

from rasteer_core.analyses.common.setup import Setup
from rasteer_core.dashboard.launch import forbid_address_lookup
from rasteer_core.dashboard.panels import sidebar
from rasteer_core.dashboard.panels.component_dialog import component_dialog
from rasteer_core.dashboard.panels.moves import take_move
from rasteer_core.dashboard.panels.plan_strip import plan_strip
from rasteer_core.dashboard.panels.upload_dialog import upload_dialog
from rasteer_core.dashboard.panels.widgets import component, errors_shown, lead, warnings
from rasteer_core.dashboard.state.crowd import CROWD
from rasteer_core.dashboard.state.job_pool import UNEXPECTED
from rasteer_core.dashboard.state.open_model import setup_query
from rasteer_core.dashboard.state.person import COOKIE
from rasteer_core.dashboard.state.policy import server_policy
from rasteer_core.dashboard.state.view import View
from rasteer_core.dashboard.state.visit import Visit, current_visit
from rasteer_core.dashboard.stylesheet import STYLE
from rasteer_core.errors import RasteerError
from rasteer_core.text.documents import asset

_log = logging.getLogger(__name__)


def run_page(page: Callable[[], None], *, needs_weights: bool, is_lesson: bool = False) -> None:
    st.html(f"{STYLE}<style>{asset('layout.css')}</style>")
    try:
        visit = current_visit()
        visit.url.follow_history()
        if is_lesson and visit.view.lesson:
            visit.url.change(lesson=False, component=None)
        visit.jobs.begin_run()
        with CROWD.joined():
            _draw(visit, page, needs_weights, is_lesson)
        visit.jobs.end_run()
    except Exception:
        _log.exception("A page failed")
        st.error(UNEXPECTED)


def _draw(visit: Visit, page: Callable[[], None], needs_weights: bool, is_lesson: bool) -> None:
    with st.container(key="unseen-page"):
        component("page", "page.js")(
            key="page script", data={"cookie": f"{COOKIE}={visit.person.name}", "scroll": visit.url.scrolls}
        )
    choices = st.sidebar.container()
    status = st.sidebar.container()
    failure = None
    with status:
        try:
            visit.model.open(needs_weights)
        except RasteerError as error:
            failure = str(error)
    with st.container():
        warnings([*visit.url.notices, *filter(None, [failure]), *(visit.setup.warnings if visit.model.is_open else ())])
        if visit.view.lesson and st.button(
            f"Back to step {visit.view.step} of the lesson", icon=":material/arrow_back:"
        ):
            st.switch_page("pages/learn.py")
    with choices:
        sidebar.choices(visit)
    if failure:
        st.button("Try again", on_click=visit.jobs.forget_failures)
    elif not visit.model.is_open:
        lead("Looking up the model. The sidebar shows how far that has got.")
    else:
        with st.container(), errors_shown():
            take_move(visit)
            if visit.view.has_plan or not is_lesson:
                plan_strip(visit, is_used=not is_lesson)
        with errors_shown():
            page()
    # After the page, since a new address makes the browser redraw, and a slider's answer would wait for that.
    visit.url.write()
    visit.model.remember()
    if visit.model.is_open and not failure:
        with status, errors_shown():
            sidebar.status(visit)
            visit.jobs.catch_up()
        if visit.view.component:
            component_dialog(visit)
        elif st.session_state.get("uploading"):
            upload_dialog(visit)


@asynccontextmanager
async def server_lifespan(_: Any) -> AsyncIterator[None]:
    """A classroom loads its models before the first visitor, and holds them for as long as it runs."""
    forbid_address_lookup()
    held = [await asyncio.to_thread(_preload, model) for model in server_policy().warmed or ()]
    if any(setup and setup.weights.loaded for setup in held):
        gc.freeze()  # otherwise every full collection walks all of torch, and stalls the room
    yield


def _preload(model: str) -> Setup | None:
    try:
        setup = setup_query(View(model=model), server_policy()).compute()
        if setup.weights.at_hand:
            setup.weights.load()
    except RasteerError as error:
        _log.warning("%s", error)
        return None
    return setup
