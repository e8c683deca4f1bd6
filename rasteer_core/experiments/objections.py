"""The objections of the paper's reviewers, each as a control."""

from dataclasses import replace

from rasteer_core.analyses.fit.rivals import token_biases
from rasteer_core.analyses.scan.activity import ACTIVITY_PROMPTS, activity
from rasteer_core.analyses.steer.evaluation import Outcomes, accuracy_table, run_split
from rasteer_core.components import Component
from rasteer_core.engine.progress import steps
from rasteer_core.engine.weights import shared_weights
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.trial import (
    BASELINE,
    BIASES,
    RASTEER,
    Trial,
    labelled,
    scales_in,
    stacked,
)
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.steering import steer_top
from rasteer_core.tasks.corpus import EDITION
from rasteer_core.tasks.parentheses import UNSEEN_TEMPLATES
from rasteer_core.tasks.registry import load_task
from rasteer_core.text.labels import counted

TRANSFER_TASKS = ("parentheses", *UNSEEN_TEMPLATES, "code")


def any_components(trial: Trial) -> Finding:
    order = trial.order()
    top = trial.curve(RASTEER, order)
    table = stacked(
        [top, trial.random_curve(order, scales_in(top)), trial.curve("bottom", order[::-1], scales_in(top))]
    )
    note = (
        "The random and the least reliable heads are multiplied by as much as the most reliable ones. Heads were "
        f"picked at random {counted(trial.effort.draws, 'time')}, and the band runs from the worst pick to the best."
    )
    biased = token_biases(trial.setup, "test", trial.effort.test_limit).compute().steered
    table = stacked(
        [table, *(labelled(biased.table, series=BIASES, top_k=k, scale=1.0) for k in trial.effort.top_ks[1:])]
    )
    return Finding(table, notes=[note, "Token biases turn up no head, so their line is flat."])


def random_network(trial: Trial) -> Finding:
    setup, weights = trial.setup, trial.setup.weights
    untrained = shared_weights(weights.source, weights.device, weights.dtype, setup.store, random_seed=setup.seed)
    tables, counts = [], []
    try:
        for name, own in (("trained", trial), ("random weights", trial.on(replace(setup, weights=untrained)))):
            ranking, k = own.ranking(), setup.task.usual_top_k
            tables += [own.point(name, [], 0), own.point(f"{name}, steered", own.order(), k)]
            counts.append(labelled(ranking.generality_counts, network=name))
    finally:
        untrained.release()
    return Finding(stacked(tables), {"generality": stacked(counts)})


def mean_output(trial: Trial) -> Finding:
    order = trial.order()
    top = trial.curve(RASTEER, order)
    constants = [
        labelled(_with_constants(trial, steer_top(order, k, scale)).table, series="mean output", top_k=k, scale=scale)
        for k, scale in steps("Adding mean outputs", list(zip(trial.effort.top_ks, scales_in(top), strict=True)))
    ]
    prompts = len(trial.setup.encoded.split("train", ACTIVITY_PROMPTS))
    note = (
        "In place of being multiplied by 1.5, say, each head gets half of its mean output added at every position. "
        f"The mean is taken at the last position of {counted(prompts, 'training prompt')}."
    )
    table = stacked([top, *constants])
    return Finding(table, notes=[note])


def _with_constants(trial: Trial, scaling: Intervention) -> Outcomes:
    setup = trial.setup
    limit = trial.effort.test_limit

    def run() -> Outcomes:
        means = activity(setup).compute().z
        offsets = {}
        for name, scale in scaling.scales.items():
            layer, _, head = Component.parse(name)
            offsets[name] = tuple(((scale - 1) * means[layer, head]).tolist())
        return run_split(setup, Intervention(offsets=offsets), "test", limit)

    return setup.query("constants", scaling.settings | {"limit": limit}, Outcomes, run).compute()


def restricted_output(trial: Trial) -> Finding:
    plan, note = trial.plan()
    tables = []
    for name, run in ((BASELINE, trial.test(UNSTEERED).by_top1()), ("steered", trial.test(plan).by_top1())):
        restricted = accuracy_table(run.correct_among_candidates, run.subtask_of, run.subtasks)
        tables += [labelled(run.table, series=name), labelled(restricted, series=f"{name}, candidates only")]
    table = stacked(tables)
    return Finding(table, notes=[note])


def transfer(trial: Trial) -> Finding:
    plan, note = trial.plan()
    return across_templates(trial, {BASELINE: UNSTEERED, "steered": plan}, [note])


def across_templates(trial: Trial, plans: dict[str, Intervention], notes: list[str]) -> Finding:
    tables = []
    for name in steps("Other templates", TRANSFER_TASKS):
        own = trial.on(trial.setup.on_task(load_task(name, trial.setup.seed)))
        tables += [labelled(own.test(plan).table, series=series, template=name) for series, plan in plans.items()]
    return Finding(stacked(tables), notes=[*notes, EDITION])
