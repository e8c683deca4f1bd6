"""Does the model know the answer, from which layer, which components carry it, and what outweighs them?"""

from dataclasses import replace

import streamlit as st

from rasteer_core.analyses.mechanism import words
from rasteer_core.analyses.mechanism.component_tuning import curve_legend
from rasteer_core.analyses.mechanism.contrasts import Answers, obstacle
from rasteer_core.analyses.mechanism.mechanism import REST, Mechanism, mechanism, top_heads
from rasteer_core.analyses.mechanism.separation import DOES_NOT_SEPARATE
from rasteer_core.analyses.scan.scan import can_be_scanned
from rasteer_core.analyses.steer.evaluation import evaluate
from rasteer_core.dashboard.panels.factor_choice import crossed_with, factor_choice, second_factor_choice
from rasteer_core.dashboard.panels.probes import probes_panel
from rasteer_core.dashboard.panels.widgets import (
    chart,
    csv_button,
    heading,
    in_page_words,
    is_narrow,
    lead,
    note,
    prose,
    table,
    tip,
)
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
    label = result.survey.label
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


def heaps(result: Mechanism, number: int) -> None:
    answer, *detail = result.sentences_of(number)
    with headline:
        lead(answer)
        prose(" ".join(detail))
    if len(result.pairs) > 1:
        pair_choice(result, number)
    chart(result.charts(number)["margins"](), result.provenance, key=str(number))
    note(
        "A bar counts test prompts by their margin (logit difference): the first answer's logit minus the second's. "
        "The separation is half the distance between the two heaps, and the prior is how far their middle lies from 0. "
        "The AUC is the chance that a blue prompt lies to the right of an orange one."
    )


def by_level(result: Mechanism, number: int) -> str:
    """Returns the factor. At first it is any that has a weak level."""
    surveyed = result.survey
    weakest = surveyed.weakest[number]
    heading("Is it so on every kind of prompt?", "factor")
    with st.container(horizontal=True):
        factor = factor_choice(visit, surveyed, "page", weakest[0] if weakest else None)
        second_factor_choice(visit, factor)
    if (levels := surveyed.by_factor(number, factor)) is not None:
        shown = words.with_intervals(levels).map(lambda cell: in_page_words(str(cell)))
        shown = shown.loc[:, (shown != "").any()].rename(columns={"n": "test prompts"})
        # On a phone the figures go down the table, since they do not fit across it.
        shown = shown.melt("level", var_name="figure") if is_narrow() else shown
        st.dataframe(shown, hide_index=True, column_config={"level": factor})
        csv_button("levels", levels, result.provenance, "levels")
        if levels["auc"].isna().any():
            note("Separation, prior and AUC compare two kinds of prompt, so a level that lacks one kind has none.")
    both = crossed_with(visit, factor)
    with st.container():
        if both and (
            found := visit.later("Measuring accuracy", evaluate(visit.setup, visit.intervention, "test", by=both))
        ):
            chart(found.chart(), found.provenance)
            note(
                f"This is {found.measure} accuracy on all of the test prompts, and not only between these two answers."
            )
    return factor


def who_does_it(result: Mechanism, number: int, answers: Answers | None) -> Mechanism:
    """Returns the result with what heads carry, once that is known."""
    heading("Who does it", "carries", "direct effect")
    with st.container():
        separates = result.pairs[number].finding != DOES_NOT_SEPARATE
        if separates and visit.ranking is None and can_be_scanned(task) and not visit.policy.restricted:
            note("What heads carry follows the scan, so that the heads that it ranks highest can be tried too.")
        elif separates:
            whole = mechanism(visit.setup, visit.intervention, answers, top_heads(visit.ranking))
            result = visit.later("Finding what heads carry", whole) or result
    prose(result.who(number))
    chart(result.charts(number)["parts"](), result.provenance, open_part)
    carry = "A head can carry what it does not write, by passing it to later layers. " if result.carrying else ""
    note(f"{carry}Click a bar to open it.")
    return result


def what_they_compute(result: Mechanism, number: int, factor: str) -> None:
    if not (draw := replace(result, by=factor).charts(number).get("curves")):
        return
    heading("What they compute", "logit lens")
    prose(words.follows_sentence(result.survey))
    if st.toggle(plain_markdown(f"Draw their curves against {factor}"), **visit.url.bind("curves")):
        chart(draw(), result.provenance)
        note(curve_legend(result.survey))


def show(first_pass: Mechanism, answers: Answers | None) -> None:
    chosen = visit.view.pair
    number = chosen - 1 if chosen and chosen <= len(first_pass.pairs) else first_pass.leading
    heaps(first_pass, number)
    with st.container():
        probed = probes_panel(visit)
    result = who_does_it(first_pass, number, answers)
    what_they_compute(result, number, by_level(result, number))
    with st.expander("The numbers"):
        table("pairs", result.table, result.provenance)
        table("parts", result.parts_of(number), result.provenance)
        if probed:
            table("probes-by-class", probed.by_class, probed.provenance)
        for sentence in result.notes:
            note(sentence)


headline = st.container(key="headline")
reason = obstacle(task)
answers = chosen_answers() if reason and len(task.answers) > 1 else None
if reason and not answers:
    with headline:
        lead(reason)
    probes_panel(visit)
elif first_pass := visit.later("Reading the prompts", mechanism(visit.setup, visit.intervention, answers)):
    show(first_pass, answers)
else:
    with headline:
        lead("Here you will see whether the model knows the answer, and what outweighs that.")
