"""Running an experiment and showing what it found."""

import shlex
from collections.abc import Mapping
from typing import Any

import pandas as pd
import streamlit as st

from rasteer_core.analyses.steer.search import QUICK, effort_of
from rasteer_core.dashboard.panels.widgets import chart, csv_button, heading, lead, note, prose
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.experiments.definitions import humaneval
from rasteer_core.experiments.experiment import estimate_seconds
from rasteer_core.experiments.figures import answer_first
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.paper import HUMANEVAL as PAPERS_PASS_RATES
from rasteer_core.experiments.registry import EXPERIMENTS, HUMANEVAL, QUESTIONS, run_experiment, unsuited
from rasteer_core.experiments.series import plain_table, table_title
from rasteer_core.experiments.trial import Trial
from rasteer_core.humaneval.figures import pass_rates
from rasteer_core.humaneval.results import stored_results
from rasteer_core.text.labels import counted, duration_label

_FIGURES_SHOWN = 2
# They come before the figures, where the first grew row by row while its experiment ran.
_LEADING_TABLES = ("methods", "readout")
# The glossary's terms that an answer may use.
_TERMS = ("reliable", "sub-task", "top-1", "token bias", "95% interval")


def experiment_choice(visit: Visit) -> None:
    """The address holds only the experiment, and its question follows from that."""
    url = visit.url
    # One that a link names stays, so that its panel can say why it cannot run.
    left_out = unsuited(visit.setup.task).keys() - {visit.view.experiment}
    suited = {question: [name for name in names if name not in left_out] for question, names in QUESTIONS.items()}
    offered = [question for question, names in suited.items() if names]
    question = next(question for question, names in suited.items() if visit.view.experiment in names)
    binding = url.bindings.arguments("question", question, lambda new: url.change(experiment=suited[new][0]))
    left, right = st.columns([3, 1], vertical_alignment="bottom")
    left.selectbox("Question", offered, offered.index(question), **binding)
    right.toggle("Quick, for a CPU", help=QUICK.label, **url.bind("quick"))
    st.radio(
        "Experiment",
        format_func=lambda name: "Programming" if name == HUMANEVAL else EXPERIMENTS[name].title,
        horizontal=True,
        label_visibility="collapsed",
        **url.bind_choice("experiment", suited[question]),
    )


def experiment_panel(visit: Visit, name: str) -> None:
    setup = visit.setup
    experiment = EXPERIMENTS[name]
    if problem := experiment.obstacle(setup.task):
        lead(experiment.question)
        st.info(f"This experiment cannot run here. {problem} Choose another task, such as parentheses.")
        return
    plan = visit.intervention
    is_given = (
        experiment.takes_plan and plan and st.checkbox("Test the plan from the Steer page", **visit.url.bind("given"))
    )
    trial = Trial(setup, effort_of(visit.view.quick), visit.scoring, plan if is_given else None)
    query = run_experiment(trial, name)
    if (found := query.stored()) is not None:
        visit.jobs.let_go(query.key)  # so that no notice points to what is on the page
    else:
        lead(experiment.question)
        note(f"{experiment.origin}. {trial.effort.label}")
        # The random network is a second copy of the weights, and the others would hold the room up for long.
        if visit.policy.restricted and (name == "random-network" or not (experiment.in_report and visit.view.quick)):
            st.info("This one is too heavy to start in a classroom. It shows here once the server's owner has run it.")
            return
        if seconds := visit.now(estimate_seconds(setup, experiment.cost, trial.effort), slow=True):
            note(f"It should take about {duration_label(seconds)} here, or less if parts are cached.")
            found = visit.later(experiment.title, query, button="Run", keep=True, live=_rows_so_far)
    if found is not None:
        _finding(name, found)


def _rows_so_far(rows: pd.DataFrame) -> None:
    st.dataframe(plain_table(rows), hide_index=True, key=f"{len(rows)} rows")  # a new key refits the columns


def _finding(name: str, found: Finding) -> None:
    experiment = EXPERIMENTS[name]
    heading(experiment.question, *_TERMS)
    lead(found.headline)
    prose(found.numbers)
    details = dict(found.details)
    for title in _LEADING_TABLES:
        if title in details:
            heading(table_title(title))
            worded_table(title, details.pop(title), found.provenance)
    charts = answer_first(found.charts())
    for figure in charts[:_FIGURES_SHOWN]:
        chart(figure, found.provenance)
    note(" ".join([f"{experiment.origin}.", *found.notes]))
    if charts[_FIGURES_SHOWN:]:
        with st.expander("More figures"):
            for figure in charts[_FIGURES_SHOWN:]:
                chart(figure, found.provenance)
    with st.expander("All the numbers, and a methods paragraph"):
        for title, data in details.items():
            heading(table_title(title))
            worded_table(title, data, found.provenance)
        heading(f"{found.measure}, by sub-task")
        worded_table(name, found.table, found.provenance)
        st.code(found.methods, None, wrap_lines=True)


def worded_table(name: str, data: pd.DataFrame, provenance: Mapping[str, Any]) -> None:
    """On screen its names are in plain words. The CSV has the same rows under the command line's names."""
    st.dataframe(plain_table(data), hide_index=True)
    csv_button(name, data, provenance, f"table {name}")


def humaneval_panel(visit: Visit) -> None:
    results = stored_results(visit.setup)
    name = visit.setup.name
    if results:
        heading(humaneval.QUESTION, "95% interval")
    else:
        lead(humaneval.QUESTION)
        prose("No run is stored for this model.")
    for number, found in enumerate(results, 1):
        headline, numbers = humaneval.answer(found.table)
        lead(headline, minor=number > 1)
        prose(f"The plan changes {counted(len(found.provenance['settings']['scales']), 'component')}. {numbers}")
        chart(pass_rates(found.table), found.provenance, key=str(number))
    if name in PAPERS_PASS_RATES:
        note("The paper reports {}% solved unsteered, and {}% with its top 20 heads.".format(*PAPERS_PASS_RATES[name]))
    note("HumanEval runs generated code, which this server never does. Run it from a terminal, and it shows here.")
    with st.expander("The command, for a plan that you saved from Steer"):
        st.code(shlex.join(["rasteer", "humaneval", name, "--plan", "plan.json"]), "bash")
