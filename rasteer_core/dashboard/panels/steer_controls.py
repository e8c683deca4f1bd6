"""What stands around the board: its story, and the choice of what the sliders steer."""

from typing import TypeVar

import streamlit as st

from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.effects.effects import effects
from rasteer_core.analyses.explain.board import Point
from rasteer_core.analyses.explain.line import has_open_brackets, line
from rasteer_core.analyses.explain.prediction import Prediction
from rasteer_core.analyses.steer.search import FULL, QUICK, best_setting
from rasteer_core.components import KINDS
from rasteer_core.dashboard.panels.fitted_remedies import UNFITTED, why_missing
from rasteer_core.dashboard.panels.widgets import note, prose, tip
from rasteer_core.dashboard.state.view import NO_PLAN
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.method.effects import EFFECTS
from rasteer_core.teaching.story import broken_prompts, line_story

T = TypeVar("T")


def story(visit: Visit, ask: Ask, unsteered: Prediction, current: Point) -> None:
    """On brackets: what becomes of the line, and the next thing to try."""
    setup = visit.setup
    plan = visit.intervention
    if not has_open_brackets(ask.prompt):
        return
    row = st.container(horizontal=True, vertical_alignment="center")
    with st.container(key="story-progress"):
        before = _behind(visit, "Finishing the line", line(setup, ask.prompt))
        steered = line(setup, ask.prompt, plan)
        after = _behind(visit, "Finishing the steered line", steered, for_a_class=False) if plan and before else None
        is_first_act = before and before.balanced and bool(line_story(unsteered, before))
        broken = (
            _behind(visit, "Finding a broken line", broken_prompts(setup), for_a_class=False) if is_first_act else None
        )
    told = line_story(unsteered, before) or (f"Unsteered, it goes on {before.ending}." if before else "")
    if after:
        told += f" Steered, it goes on {after.ending}."
    with row:
        prose(told)
        if before is None or not line_story(unsteered, before) or visit.ranking is None:
            return
        if before.balanced:
            for prompt in broken or ():
                st.button("Try a line that breaks", on_click=visit.url.choose_prompt, args=(prompt,))
        elif not current.right and visit.view.readout < 1 and why_missing(visit, "readout") in ("", UNFITTED):
            alone = {**NO_PLAN, "readout": 1.0, "remedy": "readout"}
            st.button("Try the read-out", on_click=visit.url.change, kwargs=alone)


def _behind(visit: Visit, label: str, query: Query[T], for_a_class: bool = True) -> T | None:
    """A result that the page can do without."""
    if not visit.setup.weights.loaded or (visit.policy.restricted and not for_a_class):
        return query.stored()
    return visit.later(label, query, button=None, essential=True)


def top_k_controls(visit: Visit) -> None:
    view = visit.view
    setup = visit.setup
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.selectbox("Steer", width=130, **visit.url.bind_choice("kind", KINDS))
        ranks = ["reliability", *(each for each in EFFECTS if each != "patching" or setup.task.has_counterfactuals)]
        chosen = visit.url.bind_choice("rank", dict.fromkeys([*ranks, view.rank]))
        st.selectbox("Ranked by", width=150, help=tip("reliable", "patching", "sensitivity", "direct effect"), **chosen)
        _best_setting_button(visit)
    if st.session_state.get("nothing beats unsteered") == view:
        st.info("None of the settings that were tried beats the unsteered model on the dev prompts, so top-k is 0.")
    if view.rank != "reliability":
        found = visit.later("Measuring effects", effects(setup))
        if found and view.rank not in found.available:
            note("Patching needs counterfactuals, and this task has none. Rank by something else.")
    if visit.order and view.k > len(visit.order):
        note(f"Only {len(visit.order)} of this kind are ranked, so a larger top-k steers no more.")


def _best_setting_button(visit: Visit) -> None:
    setup = visit.setup
    # The search is of top-k plans alone, so scales set by hand would make its choice one that it never measured.
    if not visit.order or visit.view.hand or visit.view.bias or visit.view.readout or not setup.weights.loaded:
        return
    on_gpu = not setup.runner.on_cpu and not visit.policy.restricted
    label = "Set the best top-k and scale for the dev prompts" + ("" if on_gpu else " (quick)")
    query = best_setting(setup, visit.order, FULL if on_gpu else QUICK)
    if best := visit.later("Choosing on dev", query, button=label, action=True):
        k, scale = best
        visit.url.change(k=k, scale=scale if k else visit.view.scale)
        st.session_state["nothing beats unsteered"] = None if k else visit.view
        st.rerun()
