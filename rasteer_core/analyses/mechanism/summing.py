"""From the one pass's totals to a survey's fields."""

from typing import Any

import numpy as np
from jaxtyping import Int

from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.mechanism import passes
from rasteer_core.analyses.mechanism.contrasts import (
    Comparand,
    Contrasts,
)
from rasteer_core.analyses.mechanism.expected import answer_by_factor, other_closers_of
from rasteer_core.analyses.mechanism.separation import length_auc, separation_and_prior
from rasteer_core.analyses.mechanism.tuning import mean_and_variance
from rasteer_core.intervention import Intervention
from rasteer_core.tasks.brackets import expected_closers
from rasteer_core.tasks.levels import Levels, factors_of, levels_by, levels_of
from rasteer_core.tasks.roles import roles_in
from rasteer_core.text.labels import listed, token_label

# The factor that says which answer a prompt calls for, or whether it is a counterfactual.
SIDE = "answer"
_MOST_FACTORS = 8


def over_training(setup: Setup, contrasts: Contrasts, intervention: Intervention) -> dict[str, Any]:
    tuned = contrasts.tuned
    examples = [setup.text_task.examples[each.example] for each in tuned]
    names = factors_of(setup.task)
    left_out = names[_MOST_FACTORS:-1]
    factors = {name: levels_by(examples, name) for name in names if name not in left_out}
    factors.setdefault(SIDE, levels_of(list(map(token_label, contrasts.sides))))
    # The first is the one that is shown unasked, so it should tell the answers apart.
    factors = dict(sorted(factors.items(), key=lambda item: not _same_groups(item[1], factors[SIDE])))
    membership = np.concatenate([np.eye(len(levels.names))[levels.of_row] for levels in factors.values()], 1)
    counts = membership.sum(0).astype(int)
    are_brackets = all(example.answer == expected_closers(example.prompt)[0] for example in examples)
    token_roles = roles_in([setup.tokenizer.texts(each.sequence) for each in tuned], are_brackets)
    roles = list(dict.fromkeys(role for prompt in token_roles for role in prompt))
    numbered_roles = [list(map(roles.index, prompt)) for prompt in token_roles]
    other_closers = other_closers_of(setup, contrasts)
    totals = passes.surveying.totals(
        setup.runner, intervention, contrasts, membership, numbered_roles, tuple(other_closers)
    )
    *paired_logits, tuned_logits = totals.logits
    training = [logits[:, 0] - logits[:, 1] for logits in paired_logits]
    means = totals.means | {"model": np.array([margins.mean() for margins in training])}
    halves = {name: separation_and_prior(np.stack([each[0::2], each[1::2]])) for name, each in means.items()}
    # A random direction reads, in root mean square, one coordinate's worth of how the two streams differ.
    chance = np.sqrt((halves["stream"][0] ** 2).mean(1)) * halves["direction"][1]
    lengths = [_lengths(setup, group) for group in contrasts.groups["test"]]
    notes = [f"Only the first {_MOST_FACTORS} factors are followed, and not {listed(left_out)}."] if left_out else []
    return {
        **{name: halves[name].astype(np.float32) for name in ("model", "heads", "neurons")},
        **answer_by_factor(contrasts, examples, factors, membership, tuned_logits, other_closers),
        "training": training,
        "training_prompts": list(map(len, training)),
        "controls": [[length_auc(*lengths[2 * pair : 2 * pair + 2]), float(each)] for pair, each in enumerate(chance)],
        "levels": {name: levels.names for name, levels in factors.items()},
        "ordered": [name for name, levels in factors.items() if levels.is_ordered],
        "distinct": _distinct(factors),
        "counts": counts,
        "candidates": list(contrasts.answers[0])
        if contrasts.is_by_counterfactual
        else setup.tokenizer.texts(tuned[0].tokens),
        "by_level": {name: mean_and_variance(sums, counts) for name, sums in totals.by_level.items()},
        "neuron_logits": totals.neuron_logits,
        "roles": roles,
        "notes": notes,
    }


def _lengths(setup: Setup, group: list[Comparand]) -> Int[np.ndarray, "prompt 2"]:
    """In tokens, and in characters."""
    return np.array([[len(each.sequence), len(setup.tokenizer.decode(list(each.sequence)))] for each in group])


def prompt_levels(setup: Setup, contrasts: Contrasts, factor: str) -> dict[str, list[Any]]:
    groups = [*contrasts.groups["train"], *contrasts.groups["test"]]
    if factor in factors_of(setup.task):
        levels = levels_by([setup.task.examples[each.example] for group in groups for each in group], factor)
    else:
        sides = [token_label(text) for pair in contrasts.answers for text in pair]
        sides = list(dict.fromkeys(contrasts.sides)) if contrasts.is_by_counterfactual else sides
        levels = levels_of([side for side, group in zip(sides * 2, groups, strict=True) for _ in group])
    places = np.split(levels.of_row, np.cumsum([len(group) for group in groups])[:-1])
    return {"names": levels.names, "train": places[: len(groups) // 2], "test": places[len(groups) // 2 :]}


def _same_groups(one: Levels, other: Levels) -> bool:
    return len(set(zip(one.of_row, other.of_row, strict=True))) == len(one.names) == len(other.names)


def _distinct(factors: dict[str, Levels]) -> list[str]:
    names: list[str] = []
    for name, levels in factors.items():
        if len(levels.names) > 1 and not any(_same_groups(levels, factors[earlier]) for earlier in names):
            names.append(name)
    return names
