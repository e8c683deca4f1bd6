"""The pieces of the Learn page. They read the lesson's own results, and never the tab's prompt or plan."""

import re
from collections.abc import Sequence
from dataclasses import replace

import streamlit as st

from rasteer_core.analyses.common.setup import Setup
from rasteer_core.dashboard.panels.challenges import challenges_panel
from rasteer_core.dashboard.panels.routes import arcs_figure
from rasteer_core.dashboard.panels.widgets import chart, component, heading, lead, note, prose
from rasteer_core.dashboard.state.open_model import setup_query
from rasteer_core.dashboard.state.view import View
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.tasks.registry import DEFAULT_TASK
from rasteer_core.teaching.glossary import GISTS
from rasteer_core.teaching.lesson import LESSON
from rasteer_core.teaching.lesson.evidence import SCALE, TOP_K, lesson_board
from rasteer_core.teaching.lesson.step import Figure, Link, Step
from rasteer_core.text.documents import asset, render
from rasteer_core.text.labels import plain_markdown, token_label

# What a link to another page keeps. All else is as the lesson had it, which is the default.
_KEPT = ("model", "base", "dtype", "bos", "step", "guesses", "line")
_UNANSWERED = "-"
# Any other mark reveals a step with no prediction. Links to earlier lessons hold digits and the first letters.
_OPTION_MARKS = "pqrstu"
_NO_PREDICTION = "0"


def lesson_setup(visit: Visit) -> Setup:
    """The tab's model on the parentheses task, whichever task the tab has open."""
    if visit.view.task == DEFAULT_TASK and not visit.view.chat:
        return visit.setup
    query = setup_query(replace(visit.view, task=DEFAULT_TASK, chat=False), visit.policy)
    return query.stored() or query.compute()


def _mark(visit: Visit, number: int) -> str:
    return visit.view.guesses.ljust(number, _UNANSWERED)[number - 1]


def is_revealed(visit: Visit, number: int) -> bool:
    return _mark(visit, number) != _UNANSWERED


def guess_at(visit: Visit, number: int, step: Step) -> str | None:
    return dict(zip(_OPTION_MARKS, step.options, strict=False)).get(_mark(visit, number))


def _radio_key(visit: Visit, number: int) -> str:
    return f"guess {visit.setup.name} {number}"


def reveal(visit: Visit, number: int) -> None:
    chosen = st.session_state.get(_radio_key(visit, number))
    marks = list(visit.view.guesses.ljust(len(LESSON), _UNANSWERED))
    marks[number - 1] = _NO_PREDICTION if chosen is None else _OPTION_MARKS[chosen]
    visit.url.change(guesses="".join(marks).rstrip(_UNANSWERED))
    visit.url.scrolls += 1


def step_panel(visit: Visit, setup: Setup, number: int, step: Step) -> None:
    if not step.question:
        _reading(step)
        lead(step.result, minor=True)
    elif is_revealed(visit, number):
        _result(visit, setup, number, step)
        with st.expander("Read this step and its words again"):
            _reading(step)
    else:
        left, right = st.columns([3, 2], gap="medium")
        with left:
            _reading(step)
        with right, st.container(border=True):
            _question(visit, number, step)


def _reading(step: Step) -> None:
    st.html(render("terms", terms=step.terms, glossary=GISTS))
    prose(step.idea)
    for prompt in step.prompts:
        st.code(prompt, None, wrap_lines=True)


def _question(visit: Visit, number: int, step: Step) -> None:
    lead(step.question, minor=True)
    labels = [re.sub("«(.+?)»", lambda token: token_label(token[1]), option) for option in step.options]
    key = _radio_key(visit, number)
    chosen = st.radio("Your prediction", range(len(labels)), None, lambda place: plain_markdown(labels[place]), key=key)
    st.button("Reveal the result", type="primary", disabled=chosen is None, on_click=reveal, args=(visit, number))


def _result(visit: Visit, setup: Setup, number: int, step: Step) -> None:
    guess = guess_at(visit, number, step)
    verdict = f"The answer: {step.answer}."
    if guess == step.answer:
        verdict = f"✓ You predicted it: {guess}."
    elif guess:
        verdict = f"You predicted: {guess}. {verdict}"
    prose(f"{step.question} {verdict}")
    if step.solutions:
        prose(step.result)
        challenges_panel(visit, setup)
        return
    words, picture = st.columns([2, 3], gap="medium")
    with words:
        lead(step.result, minor=True)
        prose(step.detail)
        if step.link:
            link_button(visit, step.link)
    with picture:
        if step.routes:
            arcs_figure(step.routes, lambda _: None)
        figures(setup, number, step.figures)
    if step.has_board:
        _board(visit, setup)


def figures(setup: Setup, number: int, shown: Sequence[Figure]) -> None:
    for figure in shown:
        with st.container(gap="xxsmall"):
            heading(figure.title)
            provenance = figure.provenance or setup.provenance("lesson", {"step": number})
            chart(figure.chart(), provenance, key=f"step {number}")
            st.html(render("caption", text=figure.caption))


def _board(visit: Visit, setup: Setup) -> None:
    opened = st.expander("Steer one prompt yourself", key="lesson sliders", on_change="rerun")
    if not opened.open:
        return
    with opened:
        note(f"Top-k is how many heads are turned up, and Scale is by how much. Start with {TOP_K} and {SCALE}.")
        if data := visit.later("Trying every setting of the sliders", lesson_board(setup)):
            styles = asset("chips.css", "board.css", "lesson-board.css")
            board = component("lesson_board", "board.js", "lesson-board.js", html=asset("board.html"), css=styles)
            board(key="lesson board", data=data)


def link_button(visit: Visit, link: Link) -> None:
    if st.button(link.label):
        before = visit.view
        kept = {name: getattr(before, name) for name in _KEPT}
        visit.url.change(**vars(View()) | kept | dict(link.view) | {"lesson": True})
        st.session_state["lesson link"] = before, replace(visit.view, lesson=False)
        st.switch_page(f"pages/{link.page}.py")


def undo_link(visit: Visit) -> None:
    """A reader gets their own task back with its prompt and plan, and those two also if they only looked."""
    before, linked = st.session_state.pop("lesson link", (None, None))
    if before and (visit.view == linked or before.task != visit.view.task == linked.task):
        visit.url.change(**vars(before) | {name: getattr(visit.view, name) for name in _KEPT})
        st.rerun()
