"""All that one pass over a task's prompts shows: separation and prior by part, and every component's tuning."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.mechanism import passes
from rasteer_core.analyses.mechanism.contrasts import (
    PROMPTS,
    RIGHT_ANSWER,
    Answers,
    contrasts_of,
    obstacle,
)
from rasteer_core.analyses.mechanism.separation import (
    AnswerPair,
    figures_within,
    judge_pair,
)
from rasteer_core.analyses.mechanism.summing import over_training, prompt_levels
from rasteer_core.analyses.mechanism.tuning import RIGHT_LESS_WRONG, Curve
from rasteer_core.components import Component
from rasteer_core.engine.progress import stage
from rasteer_core.errors import RasteerError, require_choice
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.text.labels import token_label


@dataclass(frozen=True, eq=False)
class Survey(Result):
    answers: list[list[str]]
    # Separation, then prior.
    model: Float[np.ndarray, "2 pair"]
    heads: Float[np.ndarray, "2 pair layer head"]
    neurons: Float[np.ndarray, "2 pair layer neuron"]
    # For each pair in turn, the test margins on its first answer's prompts and then on its second's.
    held_out: list[Float[np.ndarray, " prompt"]]
    training_prompts: list[int]
    # By factor, its levels' names. Arrays by level hold all the factors' in this order.
    levels: dict[str, list[str]]
    ordered: list[str]
    # The factors, less any that groups the prompts as an earlier one does.
    distinct: list[str]
    counts: Int[np.ndarray, " level"]
    candidates: list[str]
    # The mean and the variance, for "heads", "mlps" and "neurons", and of "attention" by role.
    by_level: dict[str, Float[np.ndarray, "2 level layer ..."]]
    neuron_logits: Float[np.ndarray, "layer neuron candidate"]
    roles: list[str]
    # Where the answers are runs of closers or numbers: the mean and variance of the one that the model expects.
    answer_by_level: Float[np.ndarray, "2 level 1"] | None
    slopes: pd.DataFrame | None
    unit: str | None
    notes: list[str]
    # For each pair, the AUC of length alone and a random direction's separation. See `judge_pair`.
    controls: list[list[Any]] | None = None
    # As `held_out`, on the training prompts.
    training: list[Float[np.ndarray, " prompt"]] = field(default_factory=list)
    # By factor, its levels' "names", and for "train" and "test" each prompt's level, laid out as `held_out` is.
    prompt_levels: dict[str, dict[str, list[Any]]] = field(default_factory=dict)

    @cached_property
    def pairs(self) -> list[AnswerPair]:
        pairs = []
        for number, (first, second) in enumerate(self.answers):
            controls = self.controls[number] if self.controls else ()
            pairs.append(judge_pair((first, second), *self.model[:, number].tolist(), *self.heaps(number), *controls))
        return pairs

    def heaps(self, number: int) -> list[Float[np.ndarray, " prompt"]]:
        """One pair's test margins, on its first answer's prompts and on its second's."""
        return self.held_out[2 * number : 2 * number + 2]

    def by_factor(self, number: int, factor: str) -> pd.DataFrame | None:
        """One pair's figures within each level that it has prompts of. An earlier release stored none."""
        if (levels := self.prompt_levels.get(factor)) is None:
            return None
        rows = []
        for place, name in enumerate(levels["names"]):
            training, test = (
                [margins[group][levels[split][group] == place] for group in (2 * number, 2 * number + 1)]
                for split, margins in (("train", self.training), ("test", self.held_out))
            )
            if any(map(len, training + test)):
                rows.append({"level": name} | figures_within(training, test))
        return pd.DataFrame(rows)

    @cached_property
    def weakest(self) -> list[tuple[str, Any] | None]:
        """For each pair, the factor and the level with the lowest AUC, if its interval lies below the pair's AUC."""
        found = []
        for number, pair in enumerate(self.pairs):
            tables = {name: table for name in self.distinct if (table := self.by_factor(number, name)) is not None}
            levels: list[tuple[str, Any]] = [
                (name, row) for name, table in tables.items() for row in table.itertuples()
            ]
            weak = [(name, row) for name, row in levels if row.auc_high < pair.auc]
            found.append(min(weak, key=lambda level: level[1].auc_high, default=None))
        return found

    @cached_property
    def phrases(self) -> dict[str, str]:
        """By component, those made so far. A page names hundreds of components each time that it is drawn."""
        return {}

    @property
    def is_by_counterfactual(self) -> bool:
        return self.answers[0][0] == RIGHT_ANSWER

    @property
    def is_signed(self) -> bool:
        """Whether each row has a right and a wrong candidate."""
        return f"heads, {RIGHT_LESS_WRONG}" in self.by_level

    def label(self, text: str) -> str:
        """A candidate, for an axis or a table."""
        return text if self.is_by_counterfactual or text == RIGHT_LESS_WRONG else token_label(text)

    def provenance_of(self, result: str, **used: Any) -> dict[str, Any]:
        """With the numbers of prompts that were used, where the survey's has only the most that may be."""
        settings = {name: value for name, value in self.provenance["settings"].items() if name != "prompts"}
        return self.provenance | {"result": result, "settings": settings | used}

    def settled(self, factor: str | None) -> str:
        factor = next(iter(self.levels)) if factor is None else factor
        require_choice("The factor", factor, self.levels)
        return factor

    def curve_of(self, moments: Float[np.ndarray, "2 level value"], factor: str) -> Curve:
        of_factor = np.repeat(list(self.levels), [len(names) for names in self.levels.values()]) == factor
        return Curve(self.counts[of_factor], *moments[:, of_factor].astype(float))

    def tuning(self, name: str, factor: str) -> Curve:
        """Of a head, a neuron, or an MLP such as MLP8."""
        layer, kind, number = Component.parse(name)
        if kind == "mlp":
            return self.curve_of(self.by_level["mlps"][:, :, layer], factor)
        if kind == "head":
            return self.curve_of(self.by_level["heads"][:, :, layer, number], factor)
        mean, variance = self.by_level["neurons"][:, :, layer, number, None]
        logits = self.neuron_logits[layer, number]
        return self.curve_of(np.stack([mean * logits, variance * logits**2]), factor)

    def right_less_wrong(self, name: str, factor: str) -> Curve:
        layer, kind, number = Component.parse(name)
        moments = self.by_level[f"{kind}s, {RIGHT_LESS_WRONG}"]
        return self.curve_of(
            (moments[:, :, layer] if kind == "mlp" else moments[:, :, layer, number])[..., None], factor
        )

    @cached_property
    def liveliest(self) -> dict[str, float]:
        """The largest spread of any head, of any MLP and of any neuron."""
        counts = self.counts[: len(self.levels[self.settled(None)])]
        spreads = {}
        for kind in ("heads", "mlps", "neurons"):
            mean, variance = self.by_level[kind][:, : len(counts)]
            total = np.average(variance + (mean - np.average(mean, 0, counts)) ** 2, 0, counts)
            by_candidate = total[..., None] * self.neuron_logits**2 if kind == "neurons" else total
            spreads[kind] = float(np.sqrt(by_candidate.sum(-1).max()))
        return spreads


def survey(setup: Setup, intervention: Intervention = UNSTEERED, answers: Answers | None = None) -> Query[Survey]:
    task = setup.task

    def run() -> Survey:
        if reason := None if answers else obstacle(task):
            raise RasteerError(reason)
        task.require_split("train")
        with stage("Reading the prompts", 2) as progress:
            contrasts = contrasts_of(setup, answers)
            fields = over_training(setup, contrasts, intervention)
            progress.advance(1)
            held_out = passes.contrasting.margins(setup.runner, contrasts.groups["test"], intervention)
        fields["prompt_levels"] = {name: prompt_levels(setup, contrasts, name) for name in fields["levels"]}
        return Survey(answers=list(map(list, contrasts.answers)), held_out=held_out, **fields)

    return setup.query("survey", survey_settings(setup, intervention, answers), Survey, run)


def survey_settings(setup: Setup, intervention: Intervention, answers: Answers | None) -> dict[str, Any]:
    settings = intervention.settings | {"answers": answers, "prompts": PROMPTS}
    return settings | setup.task.factor_settings | setup.task.patching_settings
