"""What the model does without a set of components, or with only a set of heads, beside random sets of that size."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

import numpy as np
import pandas as pd

from rasteer_core.analyses.ablate.figures import ablated_accuracy, ablated_margin
from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.pairs import choose_pairs, lines_up, require_counterfactuals, side_by_side
from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.components import Component
from rasteer_core.engine import lazy
from rasteer_core.engine.progress import steps
from rasteer_core.errors import RasteerError, require_choice, require_count, require_type
from rasteer_core.intervention import UNSTEERED, Intervention, steers
from rasteer_core.method import ablation as method
from rasteer_core.method.ablation import COUNTERFACTUAL, EVERY_POSITION, LAST, MEAN, ZERO, Where
from rasteer_core.method.intervals import wilson
from rasteer_core.method.pair import patch
from rasteer_core.method.row import Row
from rasteer_core.method.steering import on_random_components
from rasteer_core.replacement import ZERO as ZERO_VALUE
from rasteer_core.replacement import Constant, Replacement
from rasteer_core.tasks.task import ALL, SPLITS
from rasteer_core.text.labels import counted, listed, some_of

_MEAN_PROMPTS = 64
_RANDOM_SETS = 3


class Removal(NamedTuple):
    """What is taken out, how, and on which prompts. `Study.ablate` explains each."""

    components: list[Component]
    replacement: str
    keep: bool
    at: Where
    split: str
    prompts: int | None
    steering: Intervention


@dataclass(frozen=True, eq=False, repr=False)
class Ablation(Displayed, Result):
    """Accuracy and mean margin: of the whole model, with the ablation, and with that of random sets.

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
    # Where values were replaced. Pairs that differ in length have only their last token, whatever was asked.
    at: Where = EVERY_POSITION
    # How many training prompts the means are from.
    mean_prompts: int | None = None

    before = property(lambda self: self._by_subtask("before"))
    after = property(lambda self: self._by_subtask("after"))
    random = property(lambda self: self._by_subtask("random"))
    margin_before = property(lambda self: self._overall("margin_before"))
    margin_after = property(lambda self: self._overall("margin_after"))
    margin_random = property(lambda self: self._overall("margin_random"))

    @property
    def prompts(self) -> int:
        return int(self.table["n"].sum())

    @property
    def sentence(self) -> str:
        settings = self.provenance["settings"]
        names = some_of(settings["components"], 5)
        removed = f"every head but {names}" if settings["keep"] else names
        where = "" if self.at == EVERY_POSITION else f" at {_place(self.at)}"
        return (
            f"{'Under the plan, with' if steers(settings) else 'With'} {removed} at {settings['replacement']} "
            f"values{where}, accuracy on {self._measured_on} goes from {self._overall('before'):.1%} to "
            f"{self._overall('after'):.1%}, and the mean margin from {self.margin_before:+.2f} to "
            f"{self.margin_after:+.2f}. Random sets of that size give {self._overall('random'):.1%} and "
            f"{self.margin_random:+.2f}."
        )

    def procedure(self) -> str:
        """What was done, for a methods paragraph."""
        settings = self.provenance["settings"]
        removed = ("every attention head except " if settings["keep"] else "") + listed(settings["components"])
        training = counted(self.mean_prompts, "training prompt") if self.mean_prompts else "training prompts"
        apart = ", taken apart for the first token, the last, and those between" if self.at == EVERY_POSITION else ""
        value = {
            MEAN: f"their means over {training}{apart} (mean ablation)",
            ZERO: "zero (zero ablation), leaving any bias of the projection that they enter",
            COUNTERFACTUAL: "their values on each prompt's counterfactual (activation patching)",
        }[settings["replacement"]]
        return (
            f"At {_place(self.at)} we replaced the activations of {removed} by {value}. We measured accuracy, with 95% "
            "Wilson intervals, and the mean logit difference of the right answer over its rival, on "
            f"{self._measured_on}. As a control we did the same with {_RANDOM_SETS} random sets of as many components "
            "of each kind."
        )

    def summary(self) -> tuple[str, pd.DataFrame]:
        return self.sentence, self.table.head(8).round(3)

    def charts(self) -> Charts:
        settings = self.provenance["settings"]
        chosen = f"{'Only' if settings['keep'] else 'Without'} {some_of(settings['components'], 3)}"
        chosen += f" ({settings['replacement']}, {_place(self.at)})"
        return {
            "accuracy": lambda: ablated_accuracy(self.table, chosen, self._measured_on),
            "margin": lambda: ablated_margin(self.table, chosen, self._measured_on),
        }

    @property
    def _measured_on(self) -> str:
        split = self.provenance["settings"].get("split", "test")
        return counted(self.prompts, {ALL: "prompt", "train": "training prompt"}.get(split, f"{split} prompt"))

    def _by_subtask(self, column: str) -> dict[str, float]:
        return dict(zip(self.table["subtask"], self.table[column].tolist(), strict=True))

    def _overall(self, column: str) -> float:
        return float(np.average(self.table[column], weights=self.table["n"]))


def _place(at: Where) -> str:
    if isinstance(at, str):
        return "the last token" if at == LAST else "every position"
    return f"position {at}" if at >= 0 else f"position {-at} from the end"


def _long_enough(setup: Setup, rows: list[Row], at: Where) -> list[Row]:
    if kept := [row for row in rows if method.has_position(len(row.prompt), at)]:
        return kept
    longest = max(len(row.prompt) for row in rows)
    raise RasteerError(
        f"No {rows[0].split} prompt of {setup.task.name} has a {_place(at)}: the longest has {longest:,} tokens, "
        "counted from 0 with any BOS."
    )


def _rows(setup: Setup, removal: Removal) -> tuple[list[Row], Where, list[str]]:
    """The rows to measure on, where they can be patched, and notes on both."""
    at = removal.at
    rows = setup.encoded.sample(removal.split)
    notes: list[str] = []
    if removal.replacement == COUNTERFACTUAL:
        pairs = choose_pairs(setup, [removal.split], None, any_length=at == LAST)
        rows, notes = pairs
        if pairs.at_last and isinstance(at, int):
            unequal = next(row for row in rows if not lines_up(row))
            raise RasteerError(
                f"The pairs of {setup.task.name} differ in length, so {_place(at)} is not the same place in both. "
                "Patch at the last token instead.\n"
                f"{side_by_side(setup.tokenizer, unequal.prompt, unequal.counterfactual or ())}"
            )
        at = LAST if pairs.at_last else at
    kept = _long_enough(setup, rows, at)
    if len(kept) < len(rows):
        notes.append(f"Prompts that have no {_place(at)} are left out: {len(rows) - len(kept):,} of {len(rows):,}.")
    return kept[: removal.prompts], at, notes


def _means(setup: Setup, removal: Removal) -> tuple[list[Constant], int]:
    """One for each of the method's stretches, and how many prompts they are from."""
    count = max(_MEAN_PROMPTS, len(setup.task.subtasks))
    rows = _long_enough(setup, setup.encoded.sample("train"), removal.at)[:count]
    membership = [method.stretch_membership(len(row.prompt), removal.at) for row in rows]
    measured = lazy.means.mean_activations(setup.runner, [row.prompt for row in rows], membership, removal.steering)
    return [measured.of(stretch) for stretch in range(len(measured.z))], len(rows)


def _measure(setup: Setup, removal: Removal) -> Ablation:
    rows, at, notes = _rows(setup, removal)
    means, mean_prompts = _means(setup, removal) if removal.replacement == MEAN else ([], None)
    as_scales = Intervention({component.name: 0.0 for component in removal.components})
    draws = [on_random_components(setup.shape, as_scales, seed).scales for seed in range(_RANDOM_SETS)]
    sets = [removal.components, *([Component.parse(name) for name in names] for names in draws)]
    removed = [method.other_heads(setup.shape, kept) for kept in sets] if removal.keep else sets

    def removing(sites: tuple[Component, ...], row: Row) -> list[Replacement]:
        spans = method.stretches(len(row.prompt), at)
        if removal.replacement == MEAN:
            return [Replacement(sites, mean, span) for mean, span in zip(means, spans, strict=True)]
        if removal.replacement == ZERO:
            return [Replacement(sites, ZERO_VALUE, span) for span in spans]
        return [patch(sites, row.prompt, row.counterfactual or (), None if at == EVERY_POSITION else spans[0])]

    def judged(components: Sequence[Component]) -> np.ndarray:
        sites = tuple(components)
        cases = [(row, removal.steering.replacing(*(removing(sites, row) if sites else ()))) for row in rows]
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
    notes.insert(0, f"Values are replaced at {_place(at)}. Random is the mean of {len(draws)} sets.")
    if mean_prompts:
        apart = ": one for the first token, one for the last, and one for those between" if len(means) > 1 else ""
        notes.append(f"Means are over {counted(mean_prompts, 'training prompt')}{apart}.")
    if removal.replacement == ZERO:
        notes.append("Zero is a value that the model never meets, so it can mislead. Compare it with the mean.")
    return Ablation(table.reset_index(drop=True), [*notes, *setup.encoded.notes], at, mean_prompts)


def _checked_position(at: object) -> Where:
    if isinstance(at, Integral) and not isinstance(at, bool):
        return LAST if at == -1 else int(at)
    if at not in (EVERY_POSITION, LAST):
        raise RasteerError(f"The position must be all, last or a whole number, not {at!r}.")
    return str(at)


def ablate(
    setup: Setup,
    names: Sequence[str],
    replacement: str = MEAN,
    keep: bool = False,
    prompts: int | None = None,
    *,
    at: Where = EVERY_POSITION,
    split: str = "test",
    steering: Intervention = UNSTEERED,
) -> Query[Ablation]:
    """Under `steering`, the means and the counterfactuals' values are the steered model's too."""
    require_choice("The replacement", replacement, method.REPLACEMENTS)
    require_choice("The split", split, (*SPLITS, ALL))
    if prompts is not None:
        require_count("The number of prompts", prompts, 1, 10**6)
    require_type("The components", names, str | Sequence, "a list of names")
    chosen = sorted(set(map(setup.shape.find, [names] if isinstance(names, str) else names)))
    if not chosen:
        raise RasteerError("Name at least one component, such as L9H10.")
    if keep and any(component.kind != "head" for component in chosen):
        raise RasteerError("Only heads can be kept, since the MLPs always are. Leave the neurons and MLPs out.")
    if replacement == COUNTERFACTUAL:
        require_counterfactuals(setup.task)
    setup.task.require_split(split)
    if replacement == MEAN:
        setup.task.require_split("train")
    removal = Removal(chosen, replacement, keep, _checked_position(at), split, prompts, steering)
    settings = {"components": [component.name for component in chosen], "replacement": replacement, "keep": keep}
    settings |= {"prompts": prompts, **setup.task.patching_settings}
    # Defaults are not named, so what a release stored without them is still found.
    settings |= {"at": removal.at} if removal.at != EVERY_POSITION else {}
    settings |= {"split": split} if split != "test" else {}
    settings |= steering.settings if steering else {}
    return setup.query("ablation", settings, Ablation, lambda: _measure(setup, removal))
