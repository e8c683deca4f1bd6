"""Rows as pairs of a prompt and its counterfactual, and the margin that real patching takes from a pair."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from rasteer_core.engine.forward import read_logits
from rasteer_core.engine.judging import judge_rows
from rasteer_core.engine.runner import Runner
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.pair import Pair
from rasteer_core.method.row import Row
from rasteer_core.replacement import Replacement


def pair_up(
    runner: Runner, rows: Sequence[Row], steering: Intervention = UNSTEERED
) -> tuple[list[Pair], Float[np.ndarray, "2 prompt"]]:
    """The pairs, and the margins between the same two tokens on the prompts and on their counterfactuals."""
    decisions = [judgement.deciding for judgement in judge_rows(runner, rows, steering)]
    pairs = [
        Pair(row.prompt + deciding.fed, (row.counterfactual or ()) + deciding.fed, deciding)
        for row, deciding in zip(rows, decisions, strict=True)
    ]
    requests = [(pair.counterfactual, steering) for pair in pairs]
    others = read_logits(runner, requests, lambda index, logits: decisions[index].margin_in(logits))
    return pairs, np.array([[deciding.margin for deciding in decisions], others])


def margins_lost(
    runner: Runner, cases: Sequence[tuple[Pair, Replacement]], steering: Intervention = UNSTEERED
) -> Float[np.ndarray, " case"]:
    """For each pair and replacement, by a real forward."""
    requests = [(pair.clean, steering.replacing(replacement)) for pair, replacement in cases]
    decisions = [pair.deciding for pair, _ in cases]
    wanted = tuple({token for deciding in decisions for token in (deciding.expected, deciding.rival)})
    margins = read_logits(runner, requests, lambda index, logits: decisions[index].margin_in(logits), wanted)
    return np.array([deciding.margin for deciding in decisions]) - margins
