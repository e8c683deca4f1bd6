"""A plan's accuracy, always beside its controls and its cost."""

import streamlit as st

from rasteer_core.analyses.fit.rivals import can_be_fitted, closes_brackets, early_closes, token_biases
from rasteer_core.analyses.fit.words import against_biases, early_sentence
from rasteer_core.analyses.steer.controls import DRAWS, perplexity_cost, random_control
from rasteer_core.analyses.steer.evaluation import Evaluation, evaluate, most_common_answer
from rasteer_core.analyses.steer.words import against_random
from rasteer_core.dashboard.panels.factor_choice import crossed_with, second_factor_choice
from rasteer_core.dashboard.panels.widgets import chart, heading, note, prose, table
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.intervention import Intervention
from rasteer_core.method.steering import steer_top
from rasteer_core.tasks.levels import SUBTASK, factors_of
from rasteer_core.teaching.glossary import GLOSSARY
from rasteer_core.teaching.warming import nearest_on_grid
from rasteer_core.text.documents import render

# In pixels. The legend has two lines above the bars.
_CHART_HEIGHT = 330
_LEGEND_HEIGHT = 52
_SHORT_NAMES = {"Random components": "Random", "Token biases alone": "Biases alone"}


def accuracy_panel(visit: Visit) -> None:
    setup = visit.setup
    plan = visit.intervention
    split = visit.view.split
    with st.container(horizontal=True, vertical_alignment="center", key="accuracy-heading"):
        heading(f"Accuracy on {split}", "accuracy", "top-1", "forced choice", "split", "95% interval")
        other, label = ("test", "Report on test") if split == "dev" else ("dev", "Back to dev")
        st.button(label, on_click=visit.url.change, kwargs={"split": other})
    with st.container():
        found = visit.later(f"Measuring {split} accuracy", evaluate(setup, plan, split, by=_factor(visit)))
    with st.container():
        if found:
            _result(visit, found, plan, split)
        elif visit.policy.restricted and split == "dev":
            _nearest_warmed(visit)
    if len(factors := factors_of(setup.task)) > 1:
        with st.container(horizontal=True):
            options = visit.url.bind_choice("by", factors, _first_factor(visit))
            st.selectbox(
                "Break down by", label_visibility="collapsed", format_func="By {}".format, width=160, **options
            )
            second_factor_choice(visit, _first_factor(visit), "collapsed")


def _first_factor(visit: Visit) -> str:
    return visit.view.by if visit.view.by in visit.setup.task.factors else SUBTASK


def _factor(visit: Visit) -> str | None:
    first = _first_factor(visit)
    return crossed_with(visit, first) or (first if first in visit.setup.task.factors else None)


def _nearest_warmed(visit: Visit) -> None:
    view = visit.view
    setup = visit.setup
    ranking = visit.ranking
    if ranking is None or view.hand or view.bias or view.readout or not view.k or view.rank != "reliability":
        return
    k, scale = nearest_on_grid(view.k, view.scale)
    plan = steer_top(ranking.of_kind(view.kind), k, scale)
    if found := evaluate(setup, plan, "dev", by=_factor(visit)).stored():
        st.info(f"Below is the nearest setting that was computed ahead, top {k} {view.kind} × {scale}.")
        _result(visit, found, plan, "dev")


def _result(visit: Visit, found: Evaluation, plan: Intervention, split: str) -> None:
    """The controls and the costs are measured one after another, and each shows as it comes."""
    setup = visit.setup
    words = st.container()
    bars = st.container()
    numbers = st.container()
    random = biased = None
    if plan.scales:
        query = random_control(setup, plan, split, DRAWS[split], by=found.by)
        random = visit.later("Steering random components", query)
    costs, has_all_costs = _costs(visit, plan) if plan and (random is not None or not plan.scales) else ([], False)
    if has_all_costs and (plan.scales or plan.readout) and can_be_fitted(setup.task):
        biased = visit.later("Fitting token biases", token_biases(setup, split, by=found.by))
    with words:
        prose(found.sentence)
    with bars:
        drawn = found.chart(random, biased)
        if not crossed_with(visit, _first_factor(visit)):
            drawn.figure.update_layout(height=_CHART_HEIGHT, yaxis_title=None, font_size=12, margin_t=_LEGEND_HEIGHT)
            drawn.figure.for_each_trace(lambda bars: bars.update(name=_SHORT_NAMES.get(bars.name, bars.name)))
        chart(drawn, found.provenance)
    with numbers:
        controls = [] if random is None else [against_random(found.steered.mean, random, plan)]
        prose(" ".join([*controls, *([against_biases(found, biased)] if biased else [])]))
        if len(found.steered.subtasks) == 1 and found.measure == "top-1" and setup.task.split("train"):
            usual = most_common_answer(found.examples, found.unsteered)["accuracy"][0]
            note(f"Always giving the most common answer would score {usual:.1%}.")
        if costs:
            st.html(render("costs", figures=costs))
    if split == "test":
        note("Choose settings on dev. A setting picked for its test accuracy is no longer tested.")
        table("test-accuracy", found.steered.table, found.provenance)


def _costs(visit: Visit, plan: Intervention) -> tuple[list[tuple[str, str, str]], bool]:
    """Each cost's label, value and meaning, and whether they have all been measured."""
    cost = visit.later("Measuring perplexity", perplexity_cost(visit.setup, plan))
    if cost is None:
        return [], False
    costs = [
        (f"Cost: surprise at {row.text} (perplexity)", f"{row.change:+z.1%}", GLOSSARY["perplexity"])
        for row in cost.itertuples()
    ]
    if not closes_brackets(visit.setup.task):
        return costs, True
    early = visit.later("Counting early closes", early_closes(visit.setup, plan))
    if early is None:
        return costs, False
    change = f"{early['before'][0]:.1%} → {early['after'][0]:.1%}"
    return [*costs, ("Cost: closes too early in real code", change, early_sentence(early))], True
