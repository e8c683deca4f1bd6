"""The scan and the top 60 heads again, with three choices that the authors' code makes and the paper does not state.

1. A head's z has its constant part b removed, in the lens and in steering, so a scale s gives s · (z − b) + b.
2. A neuron's accuracy counts only the prompts on which it passes the gate.
3. The scale is chosen for each sub-task apart.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Float

from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.scan.scan import scan
from rasteer_core.analyses.steer.evaluation import outcomes
from rasteer_core.components import Component
from rasteer_core.engine.progress import stage, steps
from rasteer_core.engine.weights import WithoutConstants
from rasteer_core.experiments import passes
from rasteer_core.experiments.answering import Claim, contest
from rasteer_core.experiments.experiment import EXTENSIONS, SCAN, Cost, Experiment, Need
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.means import series_means
from rasteer_core.experiments.paper import published_counts, published_steering
from rasteer_core.experiments.series import BASELINE, figure_label
from rasteer_core.experiments.trial import Trial, labelled, stacked
from rasteer_core.method.accuracy import share_by_subtask
from rasteer_core.method.steering import first_best, steer_top
from rasteer_core.tasks.task import Task
from rasteer_core.text.labels import listed

TOP_K = 60
OURS = "ours"
PUBLISHED = "as published"
_PAPERS = "the paper's"
_NOTES = [
    "In the authors' code a head's output has its constant part removed, a neuron's accuracy counts only the prompts "
    "on which it ranks some answer highly, and the scale is chosen on dev for each sub-task apart.",
    "A scale for each sub-task cannot be used in practice, since the sub-task gives away the answer. The series with "
    "one scale leaves that choice out.",
]


def _steer_their_way(trial: Trial) -> Finding:
    theirs = trial.on(replace(trial.setup, weights=WithoutConstants(trial.setup.weights)))
    order = theirs.order()
    k = min(TOP_K, len(order))
    table = stacked(
        [
            trial.point(BASELINE, [], 0),
            trial.point(OURS, trial.order(), k),
            theirs.point("as published, one scale", order, k),
            _scale_for_each_subtask(theirs, order, k),
        ]
    )
    counts = _counts(trial, theirs)
    accuracy = table.pivot_table("accuracy", "subtask", "series", sort=False)
    beside = _beside_the_paper(trial.setup, counts, accuracy, k)
    details = {"beside the paper": beside} if len(beside) else {"generality": counts}
    reliable = theirs.ranking().table.query("kind == 'head' and generality > 0")
    details["heads"] = reliable[["name", "tag", "generality"]].reset_index(drop=True)
    return Finding(table, details, [*_NOTES, *_unexplained(beside)])


def _scale_for_each_subtask(trial: Trial, order: list[Component], k: int) -> pd.DataFrame:
    scales = trial.effort.scales
    on_dev = [
        outcomes(trial.setup, steer_top(order, k, scale), "dev", trial.effort.dev_limit).compute().accuracy
        for scale in steps("Choosing on dev", scales)
    ]
    rows = []
    for subtask in steps(PUBLISHED, list(on_dev[0])):
        table = trial.point(PUBLISHED, order, k, scales[first_best([each[subtask] for each in on_dev])])
        rows.append(table[table["subtask"] == subtask])
    return stacked(rows)


def accuracy_where_gated(setup: Setup) -> Float[np.ndarray, "neuron subtask"]:
    """Step 2, for the scan's neurons in its order. It is 0 where a neuron never passes the gate."""
    record = scan(setup).compute()
    task = setup.encoded
    components = list(map(Component.parse, record.names))
    is_neuron = np.array([each.kind == "neuron" for each in components])
    rows = [(position.sequence, row.subtask) for row in task.split("train") for position in row.positions]
    neurons = [each for each in components if each.kind == "neuron"]
    count = len(record.subtasks)
    with stage("Reading the neurons' gates"):
        gates = passes.gating.neuron_gates(setup.runner, [each for each, _ in rows], neurons, task.candidates)
    passing = share_by_subtask(gates, np.array([subtask for _, subtask in rows]), count)
    right = share_by_subtask(record.gated[:, is_neuron], record.subtask_of, count)
    return np.divide(right, passing, out=np.zeros_like(right), where=passing > 0).T


def _counts(ours: Trial, theirs: Trial) -> pd.DataFrame:
    """How many heads and neurons have each generality from 1 up."""
    usual = ours.ranking().generality_counts
    heads = theirs.ranking().generality_counts["heads"]
    generality = (accuracy_where_gated(ours.setup).round(12) >= ours.scoring.accuracy_threshold).sum(1)
    found = {"heads": heads, "neurons": np.bincount(generality, minlength=len(usual))}
    return stacked(
        [
            labelled(
                pd.DataFrame({"generality": usual["generality"], OURS: usual[kind], PUBLISHED: own})[1:], kind=kind
            )
            for kind, own in found.items()
        ]
    )


def _beside_the_paper(setup: Setup, counts: pd.DataFrame, accuracy: pd.DataFrame, k: int) -> pd.DataFrame:
    model = setup.name if setup.task.name == "parentheses" else ""
    rows = [
        (f"{kind.title()} with generality {level}", ours, theirs, published[level - 1])
        for kind, level, ours, theirs in counts.itertuples(index=False)
        if (published := published_counts(model).get(kind))
    ]
    for subtask, published_share in published_steering(model, k).items():
        ours, theirs = (round(100 * accuracy[series][subtask], 1) for series in (OURS, PUBLISHED))
        rows.append((f"Top {k} heads, {subtask}, %", ours, theirs, published_share))
    return pd.DataFrame(rows, columns=["figure", OURS, PUBLISHED, _PAPERS])


def _unexplained(beside: pd.DataFrame) -> list[str]:
    if not len(beside):
        return []
    differing = beside[beside[PUBLISHED] != beside[_PAPERS]]
    gaps = [
        f"{figure_label(figure).lower()} ({ours:g}, the paper {its:g})" for figure, _, ours, its in differing.values
    ]
    return [f"Still unexplained: {listed(gaps)}." if gaps else "Every figure here equals the paper's."]


def _choices_matter(finding: Finding) -> Finding:
    claim = Claim(
        "the authors' unstated choices change accuracy", "the authors' unstated choices hardly change accuracy"
    )
    means = series_means(finding.table)
    lower, higher = sorted([OURS, PUBLISHED], key=lambda name: means[name].value)
    accuracy = finding.table.pivot_table("accuracy", "subtask", "series", sort=False)
    hardest = str(accuracy[BASELINE].idxmin())
    there = f"On {hardest} their choices give {accuracy[PUBLISHED][hardest]:.1%} and ours {accuracy[OURS][hardest]:.1%}"
    model = finding.provenance["model"] if "beside the paper" in finding.details else ""
    if reported := published_steering(model, TOP_K).get(hardest):
        there += f"; the paper reports {reported:g}%"
    return contest(finding, claim, higher, [lower], f"{there}.")


def _is_like_the_papers(task: Task) -> bool:
    return len(task.subtasks) > 1 and not any(example.wrong or example.other_answers for example in task.examples)


AS_PUBLISHED = Experiment(
    name="as-published",
    title="The authors' code",
    question="Do three choices that the authors' code makes, and the paper does not state, change accuracy?",
    origin=EXTENSIONS,
    procedure="We steered heads, by the paper's text and by its authors' released code. {ranked} {tuned}",
    run=_steer_their_way,
    answer=_choices_matter,
    cost=Cost(points=2, tests=4, prompts=1.5 * SCAN),
    needs=[Need(_is_like_the_papers, "It needs several sub-tasks, and one answer to a prompt.")],
    in_report=False,
)
