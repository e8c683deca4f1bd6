"""What does all this mean?"""

from functools import partial

import streamlit as st

from rasteer_core.dashboard.panels import lesson as panel
from rasteer_core.dashboard.panels.widgets import errors_shown, lead, note, prose
from rasteer_core.dashboard.state.visit import current_visit
from rasteer_core.teaching.glossary import GLOSSARY
from rasteer_core.teaching.lesson import LESSON, whole_lesson
from rasteer_core.teaching.lesson.evidence import opening_question
from rasteer_core.teaching.lesson.step import Step
from rasteer_core.teaching.printables import answer_key, worksheet
from rasteer_core.text.documents import render
from rasteer_core.text.labels import counted

LAST = len(LESSON) + 1

visit = current_visit()
panel.undo_link(visit)
setup = panel.lesson_setup(visit)
number = visit.view.step


def go_to(step: int, **more: str) -> None:
    visit.url.change(step=step, **more)
    visit.url.scrolls += 1


def concluding() -> None:
    lesson = visit.later("Drawing the conclusion", whole_lesson(setup))
    if lesson is None:
        return
    found = lesson.conclusion
    lead(found.headline)
    words, picture = st.columns(2, gap="medium")
    with words.container(gap="xsmall"):
        for point in found.points:
            prose(point)
    with picture:
        panel.figures(setup, number, found.figures)
    with st.container(horizontal=True):
        for link in found.links:
            panel.link_button(visit, link)
    predictions(dict(enumerate(lesson.steps, 1)))


def predictions(worked: dict[int, Step]) -> None:
    guesses = {place: panel.guess_at(visit, place, step) for place, step in worked.items()}
    made = sum(guess is not None for guess in guesses.values())
    right = sum(guess == worked[place].answer for place, guess in guesses.items())
    with st.expander(f"You made {counted(made, 'prediction')}, and {right} came true"):
        rows = [(topic.title, worked[place], guesses[place]) for place, topic in enumerate(LESSON, 1)]
        st.html(render("predictions", rows=rows))


def printables() -> None:
    lesson = visit.later("Preparing the worksheet", whole_lesson(setup), button="Prepare the worksheet")
    if lesson is None:
        return
    offered = (
        {"worksheet": worksheet, "answer key": answer_key} if visit.policy.answer_key else {"worksheet": worksheet}
    )
    with st.container(horizontal=True):
        for name, write in offered.items():
            file = f"{name.replace(' ', '-')}.html"
            page = partial(write, setup, lesson)
            st.download_button(f"Download the {name}", page, file, "text/html", on_click="ignore")
    note("Open a file in a browser to print it." + ("" if visit.policy.answer_key else " The teacher has the key."))


lead(f"Step {number} of {LAST}: {LESSON[number - 1].title if number < LAST else 'The conclusion'}")
step = None
with st.container(), errors_shown():
    if number == 1:
        prose(f"{opening_question(setup)} At each step you make a prediction, and then see what really happens.")
    if number == LAST:
        concluding()
    elif step := visit.later("Preparing this step", LESSON[number - 1].step(setup)):
        panel.step_panel(visit, setup, number, step)
with st.container(horizontal=True):
    st.button("Previous", disabled=number == 1, on_click=go_to, args=(number - 1,))
    if step and step.question and not panel.is_revealed(visit, number):
        st.button("Next", key="next", on_click=panel.reveal, args=(visit, number))
    elif number < LAST:
        st.button("Next", key="next", type="primary", on_click=go_to, args=(number + 1,))
    else:
        st.button("Start again", on_click=go_to, args=(1,), kwargs={"guesses": "", "line": ""})
if setup is not visit.setup:
    note("The lesson is always about parentheses, whichever task the sidebar has.")

paper = st.expander("For a class: the worksheet", key="printables", on_change="rerun")
if paper.open:
    with paper, errors_shown():
        printables()
with st.expander("Glossary"):
    st.html(render("terms", terms=sorted(GLOSSARY, key=str.lower), glossary=GLOSSARY))
