"""One head or neuron up close. It opens over any page."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pandas as pd
import streamlit as st

from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.explain.explanation import explain
from rasteer_core.analyses.explain.words import margin_sentence
from rasteer_core.analyses.inspect import figures
from rasteer_core.analyses.inspect.examples import firing
from rasteer_core.analyses.inspect.inspection import Inspection, inspect
from rasteer_core.analyses.mechanism.component_tuning import Tuning, curve_legend
from rasteer_core.analyses.mechanism.contrasts import obstacle
from rasteer_core.analyses.mechanism.survey import survey
from rasteer_core.analyses.scan.activity import neuron_profile
from rasteer_core.analyses.scan.ranking import Ranking
from rasteer_core.components import Component, is_component_name
from rasteer_core.dashboard.panels.attention import one_head
from rasteer_core.dashboard.panels.by_hand import MOST_BY_HAND
from rasteer_core.dashboard.panels.factor_choice import factor_choice
from rasteer_core.dashboard.panels.widgets import (
    chart,
    csv_button,
    errors_shown,
    heading,
    lead,
    note,
    prose,
    table,
    tip,
    token_strip,
    warnings,
)
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.method.accuracy import GATE_RANK
from rasteer_core.teaching.glossary import GLOSSARY
from rasteer_core.text.documents import render
from rasteer_core.text.labels import some_of


def component_dialog(visit: Visit) -> None:
    component = Component.parse(str(visit.view.component))
    title = component.name if component.kind == "mlp" else f"{component.kind.title()} {component.name}"
    body = partial(_body, visit, component)

    @st.dialog(title, width="large", on_dismiss=partial(_close, visit))
    def dialog() -> None:
        if visit.scan:
            visit.jobs.redrawing.fill_dialog(body)
        else:
            body()  # its scores wait for the scan, which only a run of the page starts and collects

    dialog()


def _close(visit: Visit) -> None:
    visit.url.change(component=None)
    st.rerun()


def _body(visit: Visit, component: Component) -> None:
    # A head that is opened from an arc is asked about this prompt.
    on_top = st.container() if visit.view.route else None
    _over_the_task(visit, component.name)
    if component.kind == "mlp":  # it is not scanned, and a plan scales its neurons
        _on_this_prompt(visit, component)
        return
    _scores(visit, component)
    by_subtask = st.container()
    with on_top or st.container():
        seen = _on_this_prompt(visit, component)
    if seen and seen.candidates is not None:
        with by_subtask, errors_shown():
            _neuron_by_subtask(visit, component, seen)
    _fires_on(visit, component)
    st.subheader("Steer it", anchor=False, divider="gray")
    _plan_controls(visit, component)


def _over_the_task(visit: Visit, name: str) -> None:
    st.subheader("Over the whole task", anchor=False, divider="gray")
    setup = visit.setup
    if reason := obstacle(setup.task):
        note(reason)
        return
    is_awaited = survey(setup).stored() is None and setup.weights.at_hand and not visit.policy.restricted
    with st.container(key="tuning-awaited" if is_awaited else "tuning"), errors_shown():
        surveyed = visit.later("Reading the prompts", survey(setup))
        if surveyed is None:
            return
        sentence = st.container()
        tuning = Tuning(surveyed, name, factor_choice(visit, surveyed))
        with sentence:
            lead(tuning.sentence, minor=True)
        charts = tuning.charts()
        for column, draw in zip(st.columns(len(charts)), charts.values(), strict=True):
            with column:
                chart(draw(), tuning.provenance, key=name)
        note(f"{curve_legend(surveyed)} It is that of the unsteered model.")


def _fires_on(visit: Visit, component: Component) -> None:
    st.subheader("What does it fire on?", anchor=False, divider="gray")
    with st.container(), errors_shown():
        if (fired := visit.later("Reading prose, code and the task", firing(visit.setup))) is None:
            return
        examples = fired.examples(component)
        measure = "the length of what it writes" if component.kind == "head" else "its activation"
        prose(f"Where it is most active in the unsteered model. The number is {measure} at the marked token.")
        st.html(render("examples", examples=examples, titles={"prose": "Prose", "code": "Code", "task": "This task"}))
        note(fired.extent)
        csv_button(f"examples-of-{component.name}", examples, fired.provenance, "examples")


def _on_this_prompt(visit: Visit, component: Component) -> Inspection | None:
    st.subheader(f"On this prompt{', with the plan' if visit.intervention else ''}", anchor=False, divider="gray")
    with st.container(), errors_shown():
        if (prompt := visit.prompt()) is None:
            return None
        ask = visit.ask(prompt)
        if (
            seen := visit.soon(f"Inspecting {component.name}", inspect(visit.setup, component, ask, visit.intervention))
        ) is None:
            return None
        _effects(visit, ask, seen)
        _figures(visit, ask, seen)
        return seen
    return None


def _effects(visit: Visit, ask: Ask, seen: Inspection) -> None:
    if seen.tokens:
        token_strip(seen.tokens, seen.sources, seen.in_template)
    if seen.sources:
        note("Under each token is the part of this head's direct effect that it read there.")
    sentence, effects = seen.summary()
    if run := explain(visit.setup, ask, visit.intervention).stored():
        sentence = f"{margin_sentence(run)} {sentence}"
    lead(sentence, minor=True)
    with st.container(horizontal=True):
        for name, value in effects.iloc[0].dropna().items():
            st.metric(str(name).capitalize(), f"{value:+.3f}", help=tip(str(name)))
    warnings([each for each in seen.warnings if each not in visit.setup.warnings])


def _scores(visit: Visit, component: Component) -> None:
    ranking = visit.ranking
    if ranking is None:
        lead("Its scores appear when the scan has finished.", minor=True)
    elif (place := ranking.places.get(component)) is None:
        lead("This neuron is not scored: it neither raises nor lowers any of the task's answers strongly.", minor=True)
    else:
        own = [each for each in ranking.components if each.kind == component.kind]
        tag = ranking.tag(component)
        meaning = GLOSSARY[tag].lower().rstrip(".") if tag in GLOSSARY and ranking.has_generality else ""
        rank = f"It is ranked {own.index(component) + 1} of {len(own)} {component.kind}s"
        lead(f"{rank}, and is {meaning} ({tag})." if meaning else f"{rank} ({tag}).", minor=True)
        _why_gated(visit, ranking, place)
        scores = {name: values[place].round(3) for name, values in ranking.metrics.items()}
        with st.expander("Its scores on each sub-task"):
            by_subtask = pd.DataFrame({"subtask": ranking.subtasks, "accuracy": ranking.accuracy[place], **scores})
            table(f"scores-of-{component.name}", by_subtask, ranking.provenance)


def _why_gated(visit: Visit, ranking: Ranking, place: int) -> None:
    """Its curves can show the right answer on top where the ranking gives it no credit."""
    assert visit.scan
    ungated = visit.scan.rank(replace(ranking.scoring, gate=False))
    is_gated = ungated.reliable[ungated.places[ranking.components[place]]] & ~ranking.reliable[place]
    if subtasks := [name for name, gated in zip(ranking.subtasks, is_gated, strict=True) if gated]:
        note(
            f"On {some_of(subtasks, 4)} it does prefer the right answer to the other answers. But too often that is "
            f"not among its {GATE_RANK} highest tokens, so it does not count as reliable there."
        )


def _plan_controls(visit: Visit, component: Component) -> None:
    name = component.name
    hand = visit.view.hand
    now = visit.plan.scales.get(name, 1.0)
    scale = st.slider(
        "Its scale in the plan", 0.0, max(MOST_BY_HAND, now), now, 0.05, help=tip("scale"), key=f"scale of {name}"
    )
    with st.container(horizontal=True):
        is_set = st.button("Set this scale", type="primary")
        if is_set or (name in hand and st.button("Remove from the plan")):
            visit.set_by_hand(name, scale if is_set else None)
            _close(visit)


def _figures(visit: Visit, ask: Ask, seen: Inspection) -> None:
    charts = seen.charts()

    def show(name: str, title: str, *terms: str, on_click: Callable[[str], None] | None = None) -> None:
        if name in charts:
            heading(title, *terms)
            chart(charts[name](), seen.provenance, on_click, key=seen.name)

    def follow(name: str) -> None:
        if is_component_name(name):
            visit.open_component(name)
            st.session_state["followed a pathway"] = True

    left, right = st.columns(2)
    with left:
        show("pathways", "What feeds it, and what it acts through. Click one to open it.", "pathways", on_click=follow)
    with right:
        show("scale", "The margin, with the model run again at each scale", "margin", "scale")
    show("neurons", "Its neurons of largest direct effect. Click one to open it.", "neuron", on_click=follow)
    if st.session_state.pop("followed a pathway", False):
        st.rerun()  # a click redraws only this dialog, and another has to take its place
    reading = "logit lens" if seen.candidates is None else "static projection"
    show("tokens", "The tokens that it raises and lowers most", reading)
    if seen.is_dual_sign:
        st.info(tip("dual-sign"))
    if "attention" in charts:
        one_head(visit, ask, seen, follow)


def _neuron_by_subtask(visit: Visit, neuron: Component, seen: Inspection) -> None:
    assert seen.candidates is not None
    profile = visit.later("Measuring activations", neuron_profile(visit.setup, neuron, seen.candidates))
    if profile is None:
        return
    heading("How strongly it fires on each sub-task", "neuron")
    chart(figures.neuron_activation(profile), seen.provenance)
    heading("The candidates' logits by sub-task", "candidates", "static projection")
    chart(figures.neuron_logits(profile), seen.provenance)
    note("Each bar is what the neuron adds to one answer, at its mean activation on that sub-task's training prompts.")
