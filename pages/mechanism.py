"""Does the model know the answer, which components carry it, and what outweighs them?"""

from dataclasses import replace
from functools import partial

import streamlit as st

from rasteer_core.analyses.mechanism import words
from rasteer_core.analyses.mechanism.contrasts import Answers, obstacle
from rasteer_core.analyses.mechanism.mechanism import REST, Mechanism, mechanism, top_heads
from rasteer_core.analyses.mechanism.tuning_words import candidate_label
from rasteer_core.analyses.scan.scan import can_be_scanned
from rasteer_core.dashboard.panels.factor_choice import factor_choice
from rasteer_core.dashboard.panels.widgets import chart, heading, lead, note, prose, table, tip
from rasteer_core.dashboard.state.visit import current_visit
from rasteer_core.text.labels import plain_markdown, token_label

visit = current_visit()
task = visit.setup.task


def chosen_answers() -> Answers | None:
    """A task with many answers has no pair of its own, so the reader chooses one."""
    chosen = [text if text in task.answers else None for text in (visit.view.first, visit.view.second)]
    with st.container(horizontal=True):
        for name, text in zip(("first", "second"), chosen, strict=True):
            options = visit.url.bind_choice(name, [None, *task.answers], text)
            st.selectbox(
                f"The {name} answer",
                format_func=lambda text: token_label(text) if text else "Choose one",
                width=220,
                **options,
            )
    return (chosen[0], chosen[1]) if chosen[0] and chosen[1] and chosen[0] != chosen[1] else None


def pair_choice(result: Mechanism, number: int) -> None:
    label = partial(candidate_label, result.survey)
    labels = {
        place: f"{label(pair.first)} or {label(pair.second)}: {pair.finding}"
        for place, pair in enumerate(result.pairs, 1)
    }
    st.segmented_control(
        "Between which two answers",
        format_func=lambda place: plain_markdown(labels[place]),
        required=True,
        wrap=True,
        help=tip("separation", "prior", "outweighed"),
        **visit.url.bind_pills("pair", labels, number + 1),
    )


def open_part(name: str) -> None:
    if name != REST:
        visit.open_component(name)


def show(first_pass: Mechanism, answers: Answers | None) -> None:
    chosen = visit.view.pair
    number = chosen - 1 if chosen and chosen <= len(first_pass.pairs) else first_pass.leading
    with headline:
        lead(words.sentence(first_pass, number))
    if len(first_pass.pairs) > 1:
        pair_choice(first_pass, number)
    chart(first_pass.charts(number)["margins"](), first_pass.provenance, key=str(number))
    note(
        "A bar counts test prompts by their margin: the first answer's logit minus the second's. The separation is "
        "half the distance between the two heaps, and the prior is how far their middle lies from 0. The AUC is the "
        "chance that a blue prompt lies to the right of an orange one."
    )
    heading("Who does it", "carries", "direct effect")
    result = first_pass
    with st.container():
        if visit.ranking is None and can_be_scanned(task) and not visit.policy.restricted:
            note("What heads carry follows the scan, so that the paper's top five can be tried too.")
        else:
            whole = mechanism(visit.setup, visit.intervention, answers, top_heads(visit.ranking))
            result = visit.later("Finding what heads carry", whole) or result
    prose(words.who_sentence(result, number))
    chart(result.charts(number)["parts"](), result.provenance, open_part)
    marked = "★ marks the paper's top five heads. " if result.top_heads else ""
    note(f"{marked}A head can carry what it does not write, by passing it to later layers. Click a bar to open it.")
    heading("What they compute", "logit lens", "factor")
    prose(words.follows_sentence(result.survey))
    result = replace(result, by=factor_choice(visit, result.survey, "page"))
    chart(result.charts(number)["curves"](), result.provenance)
    note(
        "These are the heads that carry most, for this pair and for the others. A curve is the score that a head's own "
        "output gives to one answer. Later layers may pass that on or undo it."
    )
    with st.expander("The numbers"):
        table("pairs", result.table, result.provenance)
        table("parts", result.parts_of(number), result.provenance)
        for sentence in words.notes(result):
            note(sentence)


headline = st.container(key="headline")
reason = obstacle(task)
answers = chosen_answers() if reason and len(task.answers) > 1 else None
if reason and not answers:
    with headline:
        lead(reason)
elif first_pass := visit.later("Reading the prompts", mechanism(visit.setup, visit.intervention, answers)):
    show(first_pass, answers)
else:
    with headline:
        lead("Here you will see whether the model knows the answer, and what outweighs that.")
