"""All that one pass over a task's prompts shows: separation and prior by part, and every component's tuning."""

import re
from dataclasses import dataclass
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
    WRONG_ANSWER,
    Answers,
    Contrasts,
    contrasts_of,
    obstacle,
)
from rasteer_core.analyses.mechanism.separation import AnswerPair, judge_pair, separation_and_prior
from rasteer_core.analyses.mechanism.tuning import Curve, slopes
from rasteer_core.components import Component
from rasteer_core.engine.progress import stage
from rasteer_core.errors import RasteerError, require_choice
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.tasks.brackets import expected_closers
from rasteer_core.tasks.levels import Levels, factors_of, levels_by, levels_of
from rasteer_core.tasks.roles import roles_in
from rasteer_core.tasks.task import Example
from rasteer_core.text.labels import listed, token_label

# The factor that says which answer a prompt calls for, or whether it is a counterfactual.
SIDE = "answer"
_MOST_FACTORS = 8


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
    mean_z: Float[np.ndarray, "layer head d_head"]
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

    @cached_property
    def pairs(self) -> list[AnswerPair]:
        return [
            judge_pair((first, second), *self.model[:, number].tolist(), *self.held_out[2 * number : 2 * number + 2])
            for number, (first, second) in enumerate(self.answers)
        ]

    @property
    def is_by_counterfactual(self) -> bool:
        return self.answers[0][0] == RIGHT_ANSWER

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
            fields = _over_training(setup, contrasts, intervention)
            progress.advance(1)
            held_out = passes.contrasting.margins(setup.runner, contrasts.groups["test"], intervention)
        return Survey(answers=list(map(list, contrasts.answers)), held_out=held_out, **fields)

    settings = intervention.settings | {"answers": answers, "prompts": PROMPTS}
    return setup.query("survey", settings | task.factor_settings | task.patching_settings, Survey, run)


def _over_training(setup: Setup, contrasts: Contrasts, intervention: Intervention) -> dict[str, Any]:
    tuned = contrasts.tuned
    examples = [setup.text_task.examples[probe.example] for probe in tuned]
    names = factors_of(setup.task)
    left_out = names[_MOST_FACTORS:-1]
    factors = {name: levels_by(examples, name) for name in names if name not in left_out}
    factors.setdefault(SIDE, levels_of(list(map(token_label, contrasts.sides))))
    # The first is the one that is shown unasked, so it should tell the answers apart.
    factors = dict(sorted(factors.items(), key=lambda item: not _same_groups(item[1], factors[SIDE])))
    membership = np.concatenate([np.eye(len(levels.names))[levels.of_row] for levels in factors.values()], 1)
    counts = membership.sum(0).astype(int)
    are_brackets = all(example.answer == expected_closers(example.prompt)[0] for example in examples)
    token_roles = roles_in([setup.tokenizer.texts(probe.sequence) for probe in tuned], are_brackets)
    roles = list(dict.fromkeys(role for prompt in token_roles for role in prompt))
    numbered_roles = [list(map(roles.index, prompt)) for prompt in token_roles]
    other_closers = _other_closers(setup, contrasts)
    sums = passes.contrasting.Survey(contrasts.groups["train"], tuned, membership, numbered_roles, tuple(other_closers))
    sums.run(setup.runner, intervention)
    fields: dict[str, Any] = {
        name: separation_and_prior(np.stack([means[0::2], means[1::2]])).astype(np.float32)
        for name, means in sums.means.items()
    }
    by_counterfactual = contrasts.answers[0][0] == RIGHT_ANSWER
    return (
        fields
        | _answer_by_factor(contrasts, examples, factors, membership, sums.logits, other_closers)
        | {
            "training_prompts": list(map(len, contrasts.groups["train"])),
            "mean_z": sums.mean_z,
            "levels": {name: levels.names for name, levels in factors.items()},
            "ordered": [name for name, levels in factors.items() if levels.is_ordered],
            "distinct": _distinct(factors),
            "counts": counts,
            "candidates": [RIGHT_ANSWER, WRONG_ANSWER] if by_counterfactual else setup.tokenizer.texts(tuned[0].tokens),
            "by_level": {name: level_sums.mean_and_variance(counts) for name, level_sums in sums.by_level.items()},
            "neuron_logits": sums.neuron_logits,
            "roles": roles,
            "notes": [f"Only the first {_MOST_FACTORS} factors are followed, and not {listed(left_out)}."]
            if left_out
            else [],
        }
    )


def _same_groups(one: Levels, other: Levels) -> bool:
    return len(set(zip(one.of_row, other.of_row, strict=True))) == len(one.names) == len(other.names)


def _distinct(factors: dict[str, Levels]) -> list[str]:
    names: list[str] = []
    for name, levels in factors.items():
        if len(levels.names) > 1 and not any(_same_groups(levels, factors[earlier]) for earlier in names):
            names.append(name)
    return names


def _other_closers(setup: Setup, contrasts: Contrasts) -> dict[int, int]:
    """Where each answer is one token of closers, the other tokens that close, such as `),`, and how many they do."""
    runs = setup.tokenizer.closing_runs
    lengths = [len(text) for text in dict.fromkeys(contrasts.sides)]
    own = contrasts.tuned[0].tokens
    if any(probe.tokens != own for probe in contrasts.tuned) or [runs.get(token) for token in own] != lengths:
        return {}
    return {token: run for token, run in runs.items() if token not in own}


def _answer_by_factor(
    contrasts: Contrasts,
    examples: list[Example],
    factors: dict[str, Levels],
    membership: np.ndarray,
    logits: np.ndarray,
    other_closers: dict[int, int],
) -> dict[str, Any]:
    """The number of closers that the model expects if it closes, or the number if it gives one of the candidates."""
    texts = list(dict.fromkeys(contrasts.sides))
    are_closers = all(re.fullmatch(r"[)\]}]+", text) for text in texts)
    are_numbers = all(re.fullmatch(r" ?-?\d+(\.\d+)?", text) for text in texts)
    if not (are_closers or are_numbers) or len(texts) != len(contrasts.tuned[0].tokens):
        return {"answer_by_level": None, "slopes": None, "unit": None}
    weights = np.exp(logits - logits.max(1, keepdims=True))
    amounts = [len(text) if are_closers else float(text) for text in texts]
    expected = weights @ [*amounts, *other_closers.values()] / weights.sum(1)
    counts = membership.sum(0)
    mean = expected @ membership / counts
    variance = np.maximum(expected**2 @ membership / counts - mean**2, 0)
    numeric = [name for name, levels in factors.items() if levels.is_ordered]
    values = np.array([[dict(example.factors)[name] for name in numeric] for example in examples], dtype=float)
    table = pd.DataFrame(slopes(values, expected), columns=["slope", "low", "high"])
    table.insert(0, "name", numeric)
    table["spread"] = values.std(0)
    return {
        "answer_by_level": np.stack([mean, variance])[..., None],
        "slopes": table,
        "unit": "closers" if are_closers else "number",
    }
