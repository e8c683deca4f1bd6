"""The experiments by name, and their cache."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from rasteer_core.analyses.common.query import Derivation, Query, derived
from rasteer_core.engine.progress import current_progress
from rasteer_core.errors import RasteerError, require_choice
from rasteer_core.experiments.definitions import as_published, baselines, circuit, controls, fitted, plans, rankings
from rasteer_core.experiments.definitions.verdicts import VERDICTS
from rasteer_core.experiments.experiment import Cost, Experiment, estimate_seconds
from rasteer_core.experiments.finding import SIZES, Finding
from rasteer_core.experiments.trial import Trial
from rasteer_core.tasks.task import Task
from rasteer_core.text.labels import counted, duration_label

# None is a yes-or-no question, or an experiment's answer would be read as that of its group.
_BEYOND = "How far does it carry beyond the task?"
_BY_QUESTION = {
    "How well does steering work?": (rankings.TOP_K, plans.GUARD, fitted.FEW_HEADS),
    "How does it compare with simpler fixes?": (
        controls.CONTROLS,
        baselines.BASELINES,
        controls.MEAN_OUTPUT,
        plans.RESTRICTED,
    ),
    "What difference does the ranking make?": (*rankings.SWEEPS, circuit.CIRCUIT, circuit.BY_POSITION),
    _BEYOND: (plans.TRANSFER, fitted.FITTED_TRANSFER, rankings.ARITHMETIC),
    "How far can the measurements be trusted?": (controls.RANDOM_NETWORK, VERDICTS, as_published.AS_PUBLISHED),
}
EXPERIMENTS = {experiment.name: experiment for group in _BY_QUESTION.values() for experiment in group}
QUESTIONS = {question: [experiment.name for experiment in group] for question, group in _BY_QUESTION.items()}
# It runs generated code, so it has a command of its own, and the dashboard only shows what that stored.
HUMANEVAL = "humaneval"
QUESTIONS[_BEYOND].append(HUMANEVAL)
REPORTED = [name for name, experiment in EXPERIMENTS.items() if experiment.in_report]


def find_experiment(name: str) -> Experiment:
    require_choice("The experiment", name, tuple(EXPERIMENTS))
    return EXPERIMENTS[name]


def unsuited(task: Task) -> dict[str, str]:
    """The experiments that cannot run on this task, each with the reason."""
    return {name: reason for name, experiment in EXPERIMENTS.items() if (reason := experiment.obstacle(task))}


def run_experiment(trial: Trial, name: str) -> Query[Finding]:
    experiment = find_experiment(name)
    task = trial.setup.task
    if trial.given is not None and not experiment.takes_plan:
        raise RasteerError(f"The experiment {name} chooses its own plans. Leave the plan out.")
    measured = finding_query(trial, name, experiment.settings(task), partial(experiment.run, trial))
    # Without the weights, what a release stored still opens.
    if (reason := experiment.obstacle(task)) and (trial.setup.weights.at_hand or not measured.stored()):
        raise RasteerError(f"{name} cannot run on {task.name}. {reason} Use another task, such as parentheses.")
    return described(trial, experiment.procedure, measured, name)


def finding_query(trial: Trial, name: str, options: dict[str, Any], compute: Callable[[], Finding]) -> Query[Finding]:
    def with_label() -> Finding:
        found = compute()
        notes = [trial.effort.label, *found.notes]
        heads = len(trial.setup.shape.all_heads())
        if "top_k" in found.table and found.table["top_k"].max() > heads:
            notes.append(f"This model has only {counted(heads, 'head')}, so a plan of more heads takes them all.")
        return replace(found, notes=notes)

    given = {} if trial.given is None else trial.given.settings
    settings = {"name": name, "effort": asdict(trial.effort), "scoring": asdict(trial.scoring)}
    settings |= {"plan": given.pop("scales", None)} | given
    return trial.setup.query("experiment", settings | options, Finding, with_label)


@derived
def described(trial: Trial, procedure: str, measured: Query[Finding], name: str | None = None) -> Derivation[Finding]:
    """With its design, and the answer of the experiment that is named."""
    found = yield from measured
    notes = [note for note in found.notes if not note.startswith((trial.effort.label, SIZES))]
    found = replace(found, design=" ".join([trial.filled(procedure, found.table), *notes]))
    return EXPERIMENTS[name].answer(found) if name else found


def announce(trial: Trial, costs: list[Cost]) -> None:
    """Say how long the work will take, if anyone is listening."""
    tell = current_progress().tell
    if tell and costs and trial.setup.weights.available:
        seconds = sum(estimate_seconds(trial.setup, cost, trial.effort).compute() for cost in costs)
        hint = "" if trial.effort.test_limit or seconds < 120 else " --quick is several times faster."
        tell(f"This should take about {duration_label(seconds)}, or less if parts are cached.{hint}")


def announce_experiments(trial: Trial, names: list[str]) -> None:
    suited = [name for name in names if not find_experiment(name).obstacle(trial.setup.task)]
    announce(trial, [EXPERIMENTS[name].cost for name in suited if run_experiment(trial, name).stored() is None])
