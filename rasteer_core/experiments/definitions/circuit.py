"""The circuit baseline: rank heads by activation patching, and compare with RaSTEER's ranking."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Float

from rasteer_core.analyses.common.pairs import lines_up, usable_pairs
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.steer.evaluation import outcomes
from rasteer_core.components import Component
from rasteer_core.engine.progress import steps
from rasteer_core.errors import RasteerError
from rasteer_core.experiments import passes
from rasteer_core.experiments.answering import Claim, contest
from rasteer_core.experiments.experiment import PAPER, Cost, Experiment, Need
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.series import RASTEER
from rasteer_core.experiments.trial import Trial, stacked
from rasteer_core.intervention import UNSTEERED
from rasteer_core.method.ablation import other_heads
from rasteer_core.method.intervals import Z
from rasteer_core.method.patching import FAITHFUL, faithfulness_interval
from rasteer_core.method.row import Row
from rasteer_core.text.labels import counted


@dataclass(frozen=True, eq=False)
class PatchedHeads(Result):
    table: pd.DataFrame  # a row for each head, by effect, descending
    notes: list[str]

    @property
    def order(self) -> list[Component]:
        return [Component.parse(name) for name in self.table["name"]]


def _pairs(setup: Setup, split: str, count: int) -> tuple[dict[str, list[Row]], list[str]]:
    """For each sub-task, rows that the model gets right, up to where their answer and the counterfactual's part."""
    run = outcomes(setup, UNSTEERED, split, 10 * count).compute()
    right = set(run.example[run.correct].tolist())
    pairs: dict[str, list[Row]] = {name: [] for name in setup.task.subtasks}
    tried = Counter(run.subtasks[number] for number in run.subtask_of)
    reasons = {
        name: f"the model is wrong on the {counted(tried[name], f'{split} prompt')} tried"
        if tried[name]
        else f"it has no {split} prompt"
        for name in pairs
    }
    usable = usable_pairs(setup, [split], rivals=True)
    paired = {row.example: row for row in usable.rows if lines_up(row)}
    for row in setup.encoded.sample(split):
        name = setup.task.subtasks[row.subtask]
        if row.example in right and len(pairs[name]) < count:
            reasons[name] = "no counterfactual has both its prompt's length and an answer that differs"
            clean, (answer, *_), wrong = row.positions[0]
            # In a forced choice, the counterfactual's answer is the wrong one.
            if (pair := paired.get(row.example)) and (others := wrong or pair.rival) and others[0] != answer:
                corrupt = (pair.counterfactual or ()) + clean[len(row.prompt) :]
                pairs[name].append(Row(clean, ((answer,),), ((others[0],),), corrupt))
    notes = [f"{name} is skipped: {reasons[name]}." for name, found in pairs.items() if not found]
    if len(notes) == len(pairs):
        raise RasteerError(f"No prompt can be patched. {' '.join(notes)} Choose another model or task.")
    return {name: found for name, found in pairs.items() if found}, notes + usable.notes


def patched_heads(setup: Setup, count: int, each_position: bool) -> PatchedHeads:
    if not setup.task.has_counterfactuals:
        raise RasteerError(f"The task {setup.task.name} has no counterfactuals to patch in. Add a column of them.")

    def run() -> PatchedHeads:
        pairs, notes = _pairs(setup, "train", count)
        measure = partial(passes.patching.head_effects, setup.runner, each_position=each_position)
        found = [
            np.stack(list(map(measure, steps("patching", rows)))) for rows in steps("Patching heads", [*pairs.values()])
        ]
        mean = np.mean([each.mean(0) for each in found], 0)
        variances = [each.var(0, ddof=min(1, len(each) - 1)) / len(each) for each in found]
        reach = Z * np.sqrt(np.sum(variances, 0)) / len(found)
        names = [head.name for head in setup.shape.all_heads()]
        table = pd.DataFrame({"name": names, "effect": mean, "low": mean - reach, "high": mean + reach})
        where = "one position at a time, taking the largest" if each_position else "all positions at once"
        how = f"Each head was patched at {where}, on {counted(sum(map(len, found)), 'training prompt')}."
        return PatchedHeads(
            table.sort_values("effect", ascending=False, kind="stable", ignore_index=True), [how, *notes]
        )

    settings = {"prompts": count, "each_position": each_position, **setup.task.patching_settings}
    return setup.query("effects", settings, PatchedHeads, run).compute()


def _faithfulness(setup: Setup, order: list[Component], rows: list[Row]) -> pd.DataFrame:
    """How much of the model's behaviour the top heads keep, with a bootstrap interval."""
    sizes = sorted({0, len(order), *np.geomspace(1, len(order), 14).round().astype(int).tolist()})
    outside = [other_heads(setup.shape, order[:size]) for size in sizes]
    normalised = [passes.patching.normalised_logits(setup.runner, row, outside) for row in steps("Faithfulness", rows)]
    return faithfulness_of(sizes, np.array(normalised))


def faithfulness_of(sizes: list[int], normalised: Float[np.ndarray, "prompt circuit"]) -> pd.DataFrame:
    table = pd.DataFrame({"heads": sizes, "normalised_logit": normalised.mean(0)})
    found = faithfulness_interval(normalised)
    return table if found is None else table.assign(faithfulness=found[0], low=found[1], high=found[2])


def faithfulness_sentence(table: pd.DataFrame) -> str:
    if "faithfulness" not in table:
        corrupt, clean = table["normalised_logit"].iloc[[0, -1]]
        return (
            "How much of the behaviour a few heads keep is undefined, because the counterfactual hardly moves this "
            f"model: the answer's normalised logit goes from {clean:.4f} to {corrupt:.4f}."
        )
    stays_faithful = (table["faithfulness"] >= FAITHFUL)[::-1].cummin()[::-1]
    if (fewest := table["heads"][stays_faithful].min()) == table["heads"].max():
        return f"Of the circuit sizes tried, only the whole model, with all {fewest} heads, keeps the behaviour."
    return f"Circuits keep the behaviour from {counted(fewest, 'head')} up."


def _steer_patched_heads(trial: Trial, each_position: bool = False) -> Finding:
    found = patched_heads(trial.setup, trial.effort.patched_prompts, each_position)
    by_subtask, _ = _pairs(trial.setup, "test", 4 * trial.effort.patched_prompts)
    held_out = [row for rows in by_subtask.values() for row in rows]
    orders = {RASTEER: trial.order(), "circuit": found.order}
    table = stacked([trial.curve(name, orders[name]) for name in steps("Steering", list(orders))])
    top_ks = [k for k in trial.effort.top_ks if k]
    shared = [len(set(orders[RASTEER][:k]) & set(found.order[:k])) for k in top_ks]
    details = {
        "effects": found.table,
        "faithfulness": _faithfulness(trial.setup, found.order, held_out),
        "overlap": pd.DataFrame({"top_k": top_ks, "shared": shared}),
    }
    note = f"Faithfulness was measured on {counted(len(held_out), 'test prompt')}."
    return Finding(table, details, [*found.notes, note])


def _beats_patching(finding: Finding) -> Finding:
    claim = Claim(
        "the most reliable heads steer better than those that patching finds",
        "the most reliable heads steer little or no better than those that patching finds",
    )
    return contest(finding, claim, RASTEER, ["circuit"], faithfulness_sentence(finding.details["faithfulness"]))


CIRCUIT = Experiment(
    name="circuit",
    title="Patching",
    question="Do the most reliable heads steer better than those that activation patching finds?",
    origin=PAPER,
    procedure="We steered heads under two rankings. {ranked} The other ranking was by activation patching from a "
    "counterfactual, on prompts that the model gets right. {tuned}",
    run=_steer_patched_heads,
    answer=_beats_patching,
    cost=Cost(curves=2, patched_positions=1),
    needs=[Need(lambda task: task.has_counterfactuals, "This task has no counterfactuals to patch in.")],
    settings=lambda task: task.patching_settings,
)
BY_POSITION = replace(
    CIRCUIT,
    name="circuit-by-position",
    title="Patching by position (for a GPU)",
    question="Do the most reliable heads steer better than those found by patching one position at a time?",
    run=partial(_steer_patched_heads, each_position=True),
    cost=Cost(curves=2, patched_positions=5),
    in_report=False,
)
