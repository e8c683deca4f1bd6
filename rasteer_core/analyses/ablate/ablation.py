"""What the model does without a set of components, or with only a set of heads, beside random sets of that size."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rasteer_core.analyses.ablate.figures import ablated_accuracy
from rasteer_core.analyses.circuit.edge_scores import require_counterfactuals, unsuitable
from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.steer.controls import DRAWS
from rasteer_core.components import Component
from rasteer_core.engine import lazy
from rasteer_core.engine.progress import steps
from rasteer_core.errors import RasteerError, require_choice, require_range, require_type
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.ablation import (
    COUNTERFACTUAL,
    MEAN,
    REPLACEMENTS,
    ZERO,
    other_heads,
    stretch_membership,
    stretches,
)
from rasteer_core.method.intervals import wilson
from rasteer_core.method.pair import patch
from rasteer_core.method.row import Row
from rasteer_core.method.steering import on_random_components
from rasteer_core.replacement import ZERO as ZERO_VALUE
from rasteer_core.replacement import Replacement
from rasteer_core.text.labels import counted, some_of

_MEAN_PROMPTS = 64


@dataclass(frozen=True, eq=False, repr=False)
class Ablation(Displayed, Result):
    """Test accuracy and mean margin: of the whole model, with the ablation, and with that of random sets.

    Attributes:
        table: A row for each sub-task: `n` prompts, the accuracy `before`, `after` (from `low` to `high`) and with
            `random` sets, and `margin_before`, `margin_after` and `margin_random`.
        before, after, random: Those accuracies, by sub-task.
        margin_before, margin_after, margin_random: The means over all the prompts.
        sentence: What changed.
        notes: How it was measured.

    >>> list(study.ablate(["L1H1"]).after)
    ['1-paren', '2-paren', '3-paren', '4-paren']
    """

    table: pd.DataFrame
    notes: list[str]

    before = property(lambda self: self._by_subtask("before"))
    after = property(lambda self: self._by_subtask("after"))
    random = property(lambda self: self._by_subtask("random"))
    margin_before = property(lambda self: self._overall("margin_before"))
    margin_after = property(lambda self: self._overall("margin_after"))
    margin_random = property(lambda self: self._overall("margin_random"))

    @property
    def sentence(self) -> str:
        settings = self.provenance["settings"]
        names = some_of(settings["components"], 5)
        removed = f"every head but {names}" if settings["keep"] else names
        return (
            f"With {removed} at {settings['replacement']} values, accuracy on "
            f"{counted(int(self.table['n'].sum()), 'test prompt')} goes from {self._overall('before'):.1%} to "
            f"{self._overall('after'):.1%}, and the mean margin from {self.margin_before:+.2f} to "
            f"{self.margin_after:+.2f}. Random sets of that size give {self._overall('random'):.1%} and "
            f"{self.margin_random:+.2f}."
        )

    def summary(self) -> tuple[str, pd.DataFrame]:
        return self.sentence, self.table.head(8).round(3)

    def charts(self) -> Charts:
        return {"accuracy": lambda: ablated_accuracy(self.table)}

    def _by_subtask(self, column: str) -> dict[str, float]:
        return dict(zip(self.table["subtask"], self.table[column].tolist(), strict=True))

    def _overall(self, column: str) -> float:
        return float(np.average(self.table[column], weights=self.table["n"]))


def _rows(setup: Setup, replacement: str, prompts: int | None) -> list[Row]:
    if replacement != COUNTERFACTUAL:
        return setup.encoded.sample("test", prompts)[:prompts]
    rows = setup.encoded.sample("test", prompts, lambda row: row.counterfactual is not None)
    if not rows:
        raise unsuitable(setup, f"No test row of {setup.task.name} has a counterfactual of its own length.")
    return rows[:prompts]


def _measure(setup: Setup, chosen: list[Component], replacement: str, keep: bool, prompts: int | None) -> Ablation:
    rows = _rows(setup, replacement, prompts)
    as_scales = Intervention({component.name: 0.0 for component in chosen})
    draws = [on_random_components(setup.shape, as_scales, seed).scales for seed in range(DRAWS["test"])]
    sets = [chosen, *([Component.parse(name) for name in names] for names in draws)]
    removed = [other_heads(setup.shape, kept) for kept in sets] if keep else sets
    training = [row.prompt for row in setup.encoded.sample("train", _MEAN_PROMPTS)]
    means = []
    if replacement == MEAN:
        membership = [stretch_membership(len(prompt)) for prompt in training]
        measured = lazy.means.mean_activations(setup.runner, training, membership)
        means = [measured.of(stretch) for stretch in range(len(measured.z))]

    def removing(sites: tuple[Component, ...], row: Row) -> list[Replacement]:
        if replacement == COUNTERFACTUAL:
            return [patch(sites, row.prompt, row.counterfactual or ())]
        if replacement == ZERO:
            return [Replacement(sites, ZERO_VALUE)]
        return [Replacement(sites, *each) for each in zip(means, stretches(len(row.prompt)), strict=True)]

    def judged(components: Sequence[Component]) -> np.ndarray:
        sites = tuple(components)
        cases = [(row, UNSTEERED.replacing(*removing(sites, row)) if sites else UNSTEERED) for row in rows]
        judgements = lazy.judging.judge(setup.runner, cases)
        return np.array([(judgement.is_right, judgement.margin) for judgement in judgements]).T

    before, after, *random = map(judged, steps("Ablating", [[], *removed]))
    by_prompt = pd.DataFrame(
        np.stack([before, after, np.mean(random, 0)], 1).reshape(6, -1).T,
        columns=["before", "after", "random", "margin_before", "margin_after", "margin_random"],
    )
    groups = by_prompt.groupby(np.array([row.subtask for row in rows]))
    table = groups.mean()
    table.insert(0, "subtask", [setup.task.subtasks[number] for number in table.index])
    table.insert(1, "n", groups.size())
    table[["low", "high"]] = list(map(wilson, table["after"], table["n"]))
    notes = [f"Values are replaced at every position. Random is the mean of {len(draws)} sets."]
    if means:
        notes.append(
            f"Means are over {counted(len(training), 'training prompt')}: one for the first token, one for the last, "
            "and one for those between."
        )
    if replacement == ZERO:
        notes.append("Zero is a value that the model never meets, so it can mislead. Compare it with the mean.")
    if replacement == COUNTERFACTUAL:
        notes.append("Only rows with a counterfactual of their own length count.")
    return Ablation(table.reset_index(drop=True), [*notes, *setup.encoded.notes])


def ablate(
    setup: Setup, names: Sequence[str], replacement: str = MEAN, keep: bool = False, prompts: int | None = None
) -> Query[Ablation]:
    require_choice("The replacement", replacement, REPLACEMENTS)
    if prompts is not None:
        require_range("The number of prompts", prompts, 1, 10**6)
    require_type("The components", names, str | Sequence, "a list of names")
    chosen = sorted(set(map(setup.shape.find, [names] if isinstance(names, str) else names)))
    if not chosen:
        raise RasteerError("Name at least one component, such as L9H10.")
    if keep and any(component.kind != "head" for component in chosen):
        raise RasteerError("Only heads can be kept, since the MLPs always are. Leave the neurons out.")
    if replacement == COUNTERFACTUAL:
        require_counterfactuals(setup)
    setup.task.require_split("test")
    if replacement == MEAN:
        setup.task.require_split("train")
    settings = {"components": [component.name for component in chosen], "replacement": replacement, "keep": keep}
    settings |= {"prompts": prompts, **setup.task.patching_settings}
    return setup.query("ablation", settings, Ablation, lambda: _measure(setup, chosen, replacement, keep, prompts))
