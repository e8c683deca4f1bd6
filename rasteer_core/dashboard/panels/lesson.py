"""The pieces of the Learn page. They read the lesson's own results, and never the tab's prompt or plan."""

from collections.abc import Sequence
from dataclasses import replace
from string import ascii_lowercase

import streamlit as st

from rasteer_core.analyses.common.setup import Setup
from rasteer_core.dashboard.panels.widgets import chart, component, heading, lead, note, prose
from rasteer_core.dashboard.state.open_model import setup_query
from rasteer_core.dashboard.state.view import View
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.tasks.registry import DEFAULT_TASK
from rasteer_core.teaching.glossary import GLOSSARY
from rasteer_core.teaching.lesson import LESSON
from rasteer_core.teaching.lesson.evidence import SCALE, TOP_K, lesson_board
from rasteer_core.teaching.lesson.step import Figure, Link, Step
from rasteer_core.text.documents import asset, render
from rasteer_core.text.labels import plain_markdown, token_label

# What a link to another page keeps. All else is as the lesson had it, which is the default.
_KEPT = ("model", "base", "dtype", "bos", "step", "guesses")
_UNANSWERED = "-"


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
    """A digit is from a link to an earlier lesson. It reveals the step, but answered another question."""
    return dict(zip(ascii_lowercase, step.options, strict=False)).get(_mark(visit, number))


def step_panel(visit: Visit, setup: Setup, number: int, step: Step) -> None:
    if not step.question:
        _reading(setup, step)
        lead(step.result, minor=True)
    elif is_revealed(visit, number):
        with st.expander("Read this step and its words again"):
            _reading(setup, step)
        _result(visit, setup, number, step)
    else:
        left, right = st.columns([3, 2], gap="medium")
        with left:
            _reading(setup, step)
        with right, st.container(border=True):
            _question(visit, number, step)


def terms(names: Sequence[str]) -> None:
    if names:
        st.html(render("terms", terms=names, glossary=GLOSSARY))


def _reading(setup: Setup, step: Step) -> None:
    terms(step.terms)
    if step.shows_model:
        st.html(render("model", shape=setup.shape))
    prose(step.idea)
    if step.prompt:
        st.code(step.prompt, None, wrap_lines=True)


def _question(visit: Visit, number: int, step: Step) -> None:
    lead(step.question, minor=True)
    labels = [token_label(option[1:-1]) if option.startswith("«") else option for option in step.options]
    key = f"guess {visit.setup.name} {number}"
    chosen = st.radio("Your prediction", range(len(labels)), None, lambda place: plain_markdown(labels[place]), key=key)

    def reveal() -> None:
        marks = list(visit.view.guesses.ljust(len(LESSON), _UNANSWERED))
        marks[number - 1] = ascii_lowercase[st.session_state[key]]
        visit.url.change(guesses="".join(marks).rstrip(_UNANSWERED))
        visit.url.scrolls += 1

    st.button("Reveal the result", type="primary", disabled=chosen is None, on_click=reveal)


def _result(visit: Visit, setup: Setup, number: int, step: Step) -> None:
    guess = guess_at(visit, number, step)
    verdict = f"The answer: {step.answer}."
    if guess == step.answer:
        verdict = f"✓ You predicted it: {guess}."
    elif guess:
        verdict = f"You predicted: {guess}. {verdict}"
    prose(f"{step.question} {verdict}")
    terms(step.result_terms)
    lead(step.result, minor=True)
    figures(setup, number, step.figures)
    if step.detail:
        prose(step.detail)
    if step.has_board:
        _board(visit, setup)
    if step.link:
        link_button(visit, step.link)


def figures(setup: Setup, number: int, shown: Sequence[Figure]) -> None:
    """Side by side, which a phone turns into one below the other."""
    for column, figure in zip(st.columns(len(shown), gap="medium"), shown, strict=True):
        with column:
            chart(
                figure.chart(), figure.provenance or setup.provenance("lesson", {"step": number}), key=f"step {number}"
            )
            st.html(render("caption", text=figure.caption))


def _board(visit: Visit, setup: Setup) -> None:
    heading(f"Now steer one prompt yourself. Drag Top-k to {TOP_K} at a scale of {SCALE}, and then try others.")
    if data := visit.later("Trying every setting of the sliders", lesson_board(setup)):
        styles = asset("chips.css", "board.css", "lesson-board.css")
        board = component("lesson_board", "board.js", "lesson-board.js", html=asset("board.html"), css=styles)
        board(key="lesson board", data=data)
        note("These sliders are the lesson's own, and change nothing on the other pages.")


def link_button(visit: Visit, link: Link) -> None:
    if st.button(link.label):
        before = visit.view
        kept = {name: getattr(before, name) for name in _KEPT}
        visit.url.change(**vars(View()) | kept | dict(link.view) | {"lesson": True})
        st.session_state["lesson link"] = before, replace(visit.view, lesson=False)
        st.switch_page(f"pages/{link.page}.py")


def undo_link(visit: Visit) -> None:
    """A reader who only looked at a linked page gets their own task, prompt and plan back."""
    before, linked = st.session_state.pop("lesson link", (None, None))
    if before and visit.view == linked:
        visit.url.change(**vars(before))
        st.rerun()
