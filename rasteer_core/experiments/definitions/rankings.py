"""The paper's main experiments: which components to steer, how to rank them, and arithmetic."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from rasteer_core.analyses.steer.evaluation import most_common_answer
from rasteer_core.components import KINDS, Component
from rasteer_core.engine.progress import steps
from rasteer_core.experiments.answering import Claim, answered, aside, contest
from rasteer_core.experiments.comparison import CANNOT_TELL
from rasteer_core.experiments.experiment import PAPER, SCAN, Cost, Experiment, Need
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.means import series_means
from rasteer_core.experiments.series import BASELINE
from rasteer_core.experiments.trial import Trial, labelled, stacked
from rasteer_core.intervention import UNSTEERED
from rasteer_core.method.promotion import METRICS
from rasteer_core.tasks.arithmetic import OPERATIONS
from rasteer_core.tasks.registry import DEFAULT_TASK
from rasteer_core.tasks.task import Task

_MOST_COMMON = "most common answer"


def _steer_each_kind(trial: Trial) -> Finding:
    table = stacked([trial.curve(kind, trial.order(kind)) for kind in steps("Accuracy against k", list(KINDS))])
    return Finding(table, {"generality": trial.ranking().generality_counts})


def _heads_help(finding: Finding) -> Finding:
    claim = Claim(
        "turning up the most reliable heads raises accuracy",
        "turning up the most reliable heads gains little or nothing",
    )
    kinds = Claim("heads steer better than neurons", "heads steer little or no better than neurons")
    # A mean can rise while one sub-task stays at 0.
    accuracy = finding.table.query("series == 'heads' and top_k > 0").groupby("subtask", sort=False)["accuracy"].mean()
    weakest = f"The weakest sub-task, {accuracy.idxmin()}, is at {accuracy.min():.1%}." if len(accuracy) > 1 else ""
    return contest(finding, claim, "heads", [BASELINE], weakest, aside(finding, kinds, "heads", "neurons"))


TOP_K = Experiment(
    name="top-k",
    title="Heads and neurons",
    question="Does turning up the most reliable heads raise accuracy?",
    origin=PAPER,
    procedure="We steered heads, neurons, and both together. {ranked} {tuned}",
    run=_steer_each_kind,
    answer=_heads_help,
    cost=Cost(curves=3),
)


def _sweep_setting(
    setting: str,
    values: Mapping[str, Any],
    measure: Callable[[Trial, str, list[Component]], pd.DataFrame],
    trial: Trial,
) -> Finding:
    """Rank the heads with one field of `Scoring` at each of its values, which are by their series' names."""
    orders = {series: trial.order(**{setting: value}) for series, value in values.items()}
    tables = [measure(trial, series, orders[series]) for series in steps("Trying each ranking", list(orders))]
    has_unsteered = (tables[0]["top_k"] == 0).any()
    return Finding(stacked(tables if has_unsteered else [trial.point(BASELINE, [], 0), *tables]))


def _at_usual_k(trial: Trial, series: str, order: list[Component]) -> pd.DataFrame:
    return trial.point(series, order, trial.setup.task.usual_top_k)


def _f1_is_best(finding: Finding) -> Finding:
    claim = Claim("F1 ranks the heads better than recall and precision do", "F1 is little or no better as a ranking")
    if "f1" not in set(finding.table["series"]):
        return answered(finding, claim, CANNOT_TELL, ["This task has recall alone."])
    return contest(finding, claim, "f1", ["recall", "precision"])


def _best_beats_worst(setting: str, finding: Finding) -> Finding:
    claim = Claim(f"accuracy depends on {setting}", f"accuracy hardly depends on {setting}")
    means = series_means(finding.table)
    worst, *_, best = sorted((name for name in means if name != BASELINE), key=lambda name: means[name].value)
    return contest(finding, claim, best, [worst], "Those are the best and the worst of the values tried.")


def _has_fixed_answers(task: Task) -> bool:
    pairs = {(example.subtask, answer) for example in task.examples for answer in example.right}
    return len(pairs) == len(task.subtasks) > 1


_TAUS = {f"τ {tau}": tau for tau in (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)}
_THRESHOLDS = {f"threshold {share}": share for share in (0.5, 0.6, 0.7, 0.8, 0.9)}
SWEEPS = (
    Experiment(
        name="metrics",
        title="F1, recall or precision",
        question="Does F1 rank the heads better than recall and precision do?",
        origin=PAPER,
        procedure="{ranked} We ranked the heads with F1, recall and precision in turn as that metric. {tuned}",
        run=partial(_sweep_setting, "metric", {metric: metric for metric in METRICS}, Trial.curve),
        answer=_f1_is_best,
        cost=Cost(curves=3),
        needs=[Need(_has_fixed_answers, "Precision and F1 need several sub-tasks, with one answer each.")],
    ),
    Experiment(
        name="tau",
        title="What counts as promoting",
        question="Does accuracy depend on τ, which says how high a head must put a token to promote it?",
        origin=PAPER,
        procedure="{ranked} We ranked the heads again at promotion thresholds from 0.4 to 0.9, in tenths. {tuned}",
        run=partial(_sweep_setting, "promotion_threshold", _TAUS, _at_usual_k),
        answer=partial(_best_beats_worst, "the promotion threshold τ"),
        cost=Cost(points=len(_TAUS)),
    ),
    Experiment(
        name="threshold",
        title="What counts as reliable",
        question="Does accuracy depend on the threshold, which says how often a head must be right to be reliable?",
        origin=PAPER,
        procedure="{ranked} We ranked the heads again with that accuracy from 50% to 90%, in steps of 10. {tuned}",
        run=partial(_sweep_setting, "accuracy_threshold", _THRESHOLDS, _at_usual_k),
        answer=partial(_best_beats_worst, "what counts as reliable"),
        cost=Cost(points=len(_THRESHOLDS)),
    ),
)


def _steer_each_operation(trial: Trial) -> Finding:
    # An operation is one sub-task where parentheses has four, so it gets four times the prompts.
    effort = trial.effort
    if effort.dev_limit and effort.test_limit:
        trial = replace(trial, effort=replace(effort, dev_limit=4 * effort.dev_limit, test_limit=4 * effort.test_limit))
    tables = []
    notes = []
    for name in steps("Arithmetic", list(OPERATIONS)):
        own = trial.on_built_in(name)
        task = own.setup.task
        unsteered = own.test(UNSTEERED)
        tables += [
            own.point(BASELINE, [], 0),
            own.point(f"top {task.usual_top_k} heads", own.order(metric="recall"), task.usual_top_k),
            labelled(most_common_answer(task.examples, unsteered), series=_MOST_COMMON, top_k=0, scale=1.0),
        ]
        notes += [f"{name}: {note}" for note in unsteered.notes]
    return Finding(stacked(tables), notes=notes)


def _arithmetic_gains(finding: Finding) -> Finding:
    claim = Claim("steering raises accuracy on arithmetic", "steering gains little or nothing on arithmetic")
    guess = Claim(
        "it beats always giving the most common answer", "it is little or no better than the most common answer"
    )
    (steered,) = set(finding.table["series"]) - {BASELINE, _MOST_COMMON}
    return contest(finding, claim, steered, [BASELINE], aside(finding, guess, steered, _MOST_COMMON))


ARITHMETIC = Experiment(
    name="arithmetic",
    title="Arithmetic",
    question="Does steering raise accuracy on adding, subtracting, multiplying and dividing?",
    origin=PAPER,
    procedure="The experiment used one task for each of the four operations instead. On each, heads were ranked by "
    "RaSTEER's recall, and the top {top_ks} were multiplied by a scale chosen from {scales} on its dev prompts. The "
    "control always gave the most common training answer.",
    run=_steer_each_operation,
    answer=_arithmetic_gains,
    cost=Cost(points=4, prompts=4 * SCAN),
    needs=[Need(lambda task: task.name in (DEFAULT_TASK, *OPERATIONS), "It has its own tasks, and ignores this one.")],
)
