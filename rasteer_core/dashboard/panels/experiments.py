"""Running an experiment and showing what it found."""

import shlex
from collections.abc import Mapping
from typing import Any

import pandas as pd
import streamlit as st

from rasteer_core.analyses.scan.scan import can_be_scanned
from rasteer_core.analyses.steer.search import QUICK, effort_of
from rasteer_core.dashboard.panels.widgets import chart, csv_button, heading, lead, note, prose
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.experiments import answers
from rasteer_core.experiments.estimates import estimate_seconds
from rasteer_core.experiments.figures import answer_first, finding_charts
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.paper import HUMANEVAL as PAPERS_PASS_RATES
from rasteer_core.experiments.registry import EXPERIMENTS, HUMANEVAL, QUESTIONS, obstacle, run_experiment
from rasteer_core.experiments.series import plain_table, table_title
from rasteer_core.experiments.trial import Trial
from rasteer_core.humaneval.figures import pass_rates
from rasteer_core.humaneval.results import stored_results
from rasteer_core.text.labels import counted, duration_label

_HUMANEVAL_QUESTION = "Does the plan harm the model's programming, on HumanEval's problems?"
_FIGURES_SHOWN = 2
# The glossary's terms that an answer may use.
_TERMS = ("reliable", "sub-task", "top-1", "token bias", "95% interval")


def experiment_choice(visit: Visit) -> None:
    """The address holds only the experiment, and its question follows from that."""
    url = visit.url
    question = next(question for question, names in QUESTIONS.items() if visit.view.experiment in names)
    binding = url.bindings.arguments("question", question, lambda new: url.change(experiment=QUESTIONS[new][0]))
    left, right = st.columns([3, 1], vertical_alignment="bottom")
    left.selectbox("Question", list(QUESTIONS), list(QUESTIONS).index(question), **binding)
    right.toggle("Quick, for a CPU", help=QUICK.label, **url.bind("quick"))
    st.radio(
        "Experiment",
        format_func=lambda name: "Programming" if name == HUMANEVAL else EXPERIMENTS[name].title,
        horizontal=True,
        label_visibility="collapsed",
        **url.bind_choice("experiment", QUESTIONS[question]),
    )


def experiment_panel(visit: Visit, name: str) -> None:
    setup, experiment = visit.setup, EXPERIMENTS[name]
    changes = visit.intervention
    given = (
        changes
        if experiment.takes_plan
        and changes
        and st.checkbox("Test the plan from the Steer page", **visit.url.bind("given"))
        else None
    )
    trial = Trial(setup, effort_of(visit.view.quick), visit.scoring, given)
    found = run_experiment(trial, name).stored()
    if found is None:
        lead(experiment.question)
        one_answer = "This task has one answer throughout, or no training rows, so it cannot be scanned."
        if problem := obstacle(name, setup.task) if can_be_scanned(setup.task) else one_answer:
            st.info(f"This experiment cannot run here. {problem} Choose another task, such as parentheses.")
            return
        note(f"{experiment.origin}. {trial.effort.label}")
        # The random network is a second copy of the weights, and the others would hold the room up for long.
        if visit.policy.restricted and (name == "random-network" or not (experiment.in_report and visit.view.quick)):
            st.info("This one is too heavy to start in a classroom. It shows here once the server's owner has run it.")
            return
        if seconds := visit.now(estimate_seconds(setup, experiment.cost, trial.effort), slow=True):
            note(f"It should take about {duration_label(seconds)} here, or less if parts are cached.")
            found = visit.later(experiment.title, run_experiment(trial, name), button="Run", keep=True)
    if found is not None:
        _finding(visit, name, found)


def _finding(visit: Visit, name: str, found: Finding) -> None:
    experiment = EXPERIMENTS[name]
    heading(experiment.question, *_TERMS)
    lead(found.headline)
    prose(found.numbers)
    charts = answer_first(finding_charts(found.table, found.details, found.measure, visit.setup.shape))
    for figure in charts[:_FIGURES_SHOWN]:
        chart(figure, found.provenance)
    note(" ".join([f"{experiment.origin}.", *found.notes]))
    if charts[_FIGURES_SHOWN:]:
        with st.expander("More figures"):
            for figure in charts[_FIGURES_SHOWN:]:
                chart(figure, found.provenance)
    with st.expander("All the numbers"):
        for title, data in found.details.items():
            heading(table_title(title))
            worded_table(title, data, found.provenance)
        heading(f"{found.measure}, by sub-task")
        worded_table(name, found.table, found.provenance)


def worded_table(name: str, data: pd.DataFrame, provenance: Mapping[str, Any]) -> None:
    """On screen its names are in plain words. The CSV has the same rows under the command line's names."""
    st.dataframe(plain_table(data), hide_index=True)
    csv_button(name, data, provenance, f"table {name}")


def humaneval_panel(visit: Visit) -> None:
    results, name = stored_results(visit.setup), visit.setup.name
    if results:
        heading(_HUMANEVAL_QUESTION, "95% interval")
    else:
        lead(_HUMANEVAL_QUESTION)
        prose("No run is stored for this model.")
    for number, found in enumerate(results, 1):
        headline, numbers = answers.humaneval(found.table)
        lead(headline, minor=number > 1)
        prose(f"The plan changes {counted(len(found.provenance['settings']['scales']), 'component')}. {numbers}")
        chart(pass_rates(found.table), found.provenance, key=str(number))
    if name in PAPERS_PASS_RATES:
        note("The paper reports {}% solved unsteered, and {}% with its top 20 heads.".format(*PAPERS_PASS_RATES[name]))
    note("HumanEval runs generated code, which this server never does. Run it from a terminal, and it shows here.")
    with st.expander("The command, for a plan that you saved from Steer"):
        st.code(shlex.join(["rasteer", "humaneval", name, "--plan", "plan.json"]), "bash")
