"""How a move on the board reaches the page. In a crowd it redraws the board alone, and the page catches up later."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import streamlit as st

from rasteer_core.dashboard.panels.widgets import errors_shown, note
from rasteer_core.dashboard.state.crowd import CROWD
from rasteer_core.dashboard.state.view import View, from_query, to_query
from rasteer_core.dashboard.state.visit import Visit

T = TypeVar("T")

# Someone who has stopped moving is reading, so they get their page however busy the server is.
_READING_AFTER_SECONDS = 8
# It still shows the setting before. A standing rule with body:has() would restyle the whole page for every label that
# Plotly measures, and a dialog would take minutes. Beside the span, the style goes when its container does.
_FADE_THE_REST = """<span></span>
<style>.st-key-accuracy, .st-key-tools, [class*="st-key-plan-strip"] { opacity: .35 }</style>"""
_SLIDERS = ("k", "scale", "bias", "readout", "remedy", "hand")


def following_moves(visit: Visit, draw: Callable[[], T]) -> T:
    """Apply the board's last move, and `draw` the part of the page that holds the board."""

    def draw_moved() -> T:
        with st.container(), errors_shown():
            take_move(visit)
        return draw()

    @st.fragment
    def own_part() -> T:
        if in_page_run:
            return draw_moved()
        with CROWD.joined():
            if not CROWD.is_large:
                st.rerun()
            drawn = draw_moved()
            visit.url.write()
            _catch_up(visit)
            return drawn

    in_page_run = True
    # A fragment's run waits for the page's to end, which someone alone on the server has no reason to do.
    drawn = own_part() if visit.policy.restricted else draw_moved()
    in_page_run = False
    return drawn


def take_move(visit: Visit) -> None:
    move = (st.session_state.get("board") or {}).get("move")
    if not isinstance(move, dict) or move.get("id") == st.session_state.get("last move"):
        return
    st.session_state["last move"] = move.get("id")
    # It comes from the browser, so it is read as a link is.
    sliders = {name: move[name] for name in _SLIDERS if name in move}
    moved, notices = from_query(to_query(replace(View(), **sliders)))
    if not notices:
        for name in moved.hand:
            visit.setup.shape.find(name)
        visit.url.change(**{name: getattr(moved, name) for name in _SLIDERS})


def _catch_up(visit: Visit) -> None:
    @st.fragment(run_every=visit.policy.poll_seconds)
    def wait_for_calm() -> None:
        if moved_at and (not CROWD.is_large or time.monotonic() - moved_at > _READING_AFTER_SECONDS):
            st.rerun()

    moved_at = None
    with st.container(key="behind"):
        st.html(_FADE_THE_REST)
        note("Many people are steering at once, so answers take longer. The rest of the page follows when you pause.")
        wait_for_calm()
    moved_at = time.monotonic()
