"""The paper's main experiments: which components to steer, and how to rank them."""

from dataclasses import replace

from rasteer_core.analyses.scan.scan import scan
from rasteer_core.analyses.steer.evaluation import most_common_answer
from rasteer_core.components import KINDS
from rasteer_core.engine.progress import steps
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.trial import BASELINE, Trial, labelled, stacked
from rasteer_core.intervention import UNSTEERED
from rasteer_core.method.promotion import METRICS
from rasteer_core.tasks.arithmetic import OPERATIONS
from rasteer_core.tasks.registry import load_task
from rasteer_core.text.labels import counted

TAUS = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9)


def kinds(trial: Trial) -> Finding:
    table = stacked([trial.curve(kind, trial.order(kind)) for kind in steps("Accuracy against k", list(KINDS))])
    counts = trial.ranking().generality_counts
    return Finding(table, {"generality": counts})


def metrics(trial: Trial) -> Finding:
    names = list(METRICS) if scan(trial.setup).compute().has_f1 else ["recall"]
    table = stacked([trial.curve(name, trial.order(metric=name)) for name in steps("Metrics", names)])
    notes = [] if len(names) > 1 else ["This task's answers vary, so it has no precision or F1."]
    return Finding(table, notes=notes)


def promotion_thresholds(trial: Trial) -> Finding:
    return _at_usual_k(trial, "τ", "promotion_threshold", TAUS)


def accuracy_thresholds(trial: Trial) -> Finding:
    return _at_usual_k(trial, "threshold", "accuracy_threshold", THRESHOLDS)


def _at_usual_k(trial: Trial, label: str, setting: str, values: tuple[float, ...]) -> Finding:
    k = trial.setup.task.usual_top_k
    points = [trial.point(f"{label} {v}", trial.order("heads", **{setting: v}), k) for v in steps(label, values)]
    table = stacked([trial.point(BASELINE, [], 0), *points])
    return Finding(
        table, notes=[f"Each plan turns up the first {counted(min(k, len(trial.order())), 'head')} of its ranking."]
    )


def arithmetic(trial: Trial) -> Finding:
    tables, notes = [], []
    # An operation is one sub-task where parentheses has four, so it gets four times the prompts.
    dev, test = (limit and 4 * limit for limit in (trial.effort.dev_limit, trial.effort.test_limit))
    trial = replace(trial, effort=replace(trial.effort, dev_limit=dev, test_limit=test))
    for name in steps("Arithmetic", list(OPERATIONS)):
        own = trial.on(trial.setup.on_task(load_task(name, trial.setup.seed)))
        k, unsteered = own.setup.task.usual_top_k, own.test(UNSTEERED)
        tables += [
            own.point(BASELINE, [], 0),
            own.point(f"top {k} heads", own.order(metric="recall"), k),
            labelled(
                most_common_answer(own.setup.task.examples, unsteered), series="most common answer", top_k=0, scale=1.0
            ),
        ]
        notes += [f"{name}: {note}" for note in unsteered.notes]
    table = stacked(tables)
    return Finding(table, notes=notes)
