"""What does the model say on this prompt, why, and what would change it?"""

from typing import Any

import streamlit as st

from rasteer_core.analyses.common.query import gather
from rasteer_core.analyses.explain.explanation import Explanation, explain
from rasteer_core.analyses.explain.verdict import diagnose, ladder_heads
from rasteer_core.analyses.explain.words import headline_of, lean_sentence, lean_towards_rival
from rasteer_core.analyses.mechanism.contrasts import obstacle
from rasteer_core.analyses.mechanism.survey import survey
from rasteer_core.dashboard.panels import causes
from rasteer_core.dashboard.panels.prompt_box import gallery, prompt_box
from rasteer_core.dashboard.panels.reproduce import reproduce
from rasteer_core.dashboard.panels.verdict import nearest_pair, over_the_task, what_to_try
from rasteer_core.dashboard.panels.widgets import errors_shown, lead, warnings
from rasteer_core.dashboard.state.visit import current_visit
from rasteer_core.intervention import UNSTEERED
from rasteer_core.text.documents import render

visit = current_visit()


def show_answer(sides: dict[str, Explanation], headline: Any, cards: Any) -> None:
    unsteered = sides["Unsteered"]
    surveyed = None if obstacle(visit.setup.task) else survey(visit.setup).stored()
    lean = lean_towards_rival(unsteered, nearest_pair(surveyed, unsteered) if surveyed else None)
    with headline:
        lead(headline_of([*sides.values()][-1], len(sides) > 1, lean))
    cards.html(render("answers", explanations=sides, lean=lean and lean_sentence(unsteered, lean)))


def page() -> None:
    headline = st.container(key="headline").empty()
    with st.container():
        prompt = visit.prompt()
    prompt_box(visit, prompt, wide=True)
    setup = visit.setup
    plans = {"Unsteered": UNSTEERED} | ({"Steered": visit.intervention} if visit.intervention else {})
    first = None
    with st.container(), errors_shown():
        cards = st.empty()
        if prompt is not None:
            ask = visit.ask(prompt)
            first = visit.now(gather(*(explain(setup, ask, plan) for plan in plans.values())))
    if not first:
        with headline:
            lead("Here you will see what the model says, why, and what would change it.")
        return
    warnings_box = st.container()
    # Under a plan the picture has two panels, and needs the whole width.
    why, remedy = (st.container(), st.container()) if len(plans) > 1 else st.columns([4, 3], gap="large")
    whole = gather(*(diagnose(setup, ask, plan, ladder_heads(visit.ranking)) for plan in plans.values()))
    with remedy, st.container():
        if (tested := whole.stored()) is None:
            show_answer(dict(zip(plans, first, strict=True)), headline, cards)
            tested = visit.soon("Trying what would change it", whole)
    sides = dict(zip(plans, tested or first, strict=True))
    show_answer(sides, headline, cards)
    shown = [*sides.values()][-1]
    with warnings_box:
        warnings([message for message in shown.warnings if message not in setup.warnings])
    with why:
        causes.who_wrote_it(visit, sides)
    with remedy:
        if tested:
            what_to_try(visit, shown)
        over_the_task(visit, shown)
    causes.closer_looks(visit, ask, sides)
    if visit.scan:
        gallery(visit)
    reproduce(visit, ask.prompt)


page()
