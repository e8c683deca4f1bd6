"""The model's own answer as a number, where the answers are runs of one closer or numbers, and what it follows."""

import re
from typing import Any

import numpy as np
import pandas as pd

from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.mechanism.contrasts import Contrasts
from rasteer_core.analyses.mechanism.tuning import level_sums, mean_and_variance, slopes
from rasteer_core.tasks.levels import Levels
from rasteer_core.tasks.task import Example


def other_closers_of(setup: Setup, contrasts: Contrasts) -> dict[int, int]:
    """Where each answer is one token of closers, the other tokens that close, such as `),`, and how many they do."""
    runs = setup.tokenizer.closing_runs
    lengths = [len(text) for text in dict.fromkeys(contrasts.sides)]
    own = contrasts.tuned[0].tokens
    if any(each.tokens != own for each in contrasts.tuned) or [runs.get(token) for token in own] != lengths:
        return {}
    return {token: run for token, run in runs.items() if token not in own}


def answer_by_factor(
    contrasts: Contrasts,
    examples: list[Example],
    factors: dict[str, Levels],
    membership: np.ndarray,
    logits: np.ndarray,
    other_closers: dict[int, int],
) -> dict[str, Any]:
    """The number of closers that the model expects if it closes, or the number if it gives one of the candidates."""
    texts = list(dict.fromkeys(contrasts.sides))
    # Between `)` and `]` there is no number to expect: they must be runs of one closer.
    are_closers = set("".join(texts)) in ({")"}, {"]"}, {"}"})
    are_numbers = all(re.fullmatch(r" ?-?\d+(\.\d+)?", text) for text in texts)
    if not (are_closers or are_numbers) or len(texts) != len(contrasts.tuned[0].tokens):
        return {"answer_by_level": None, "slopes": None, "unit": None}
    weights = np.exp(logits - logits.max(1, keepdims=True))
    amounts = [len(text) if are_closers else float(text) for text in texts]
    expected = weights @ [*amounts, *other_closers.values()] / weights.sum(1)
    numeric = [name for name, levels in factors.items() if levels.is_ordered]
    values = np.array([[dict(example.factors)[name] for name in numeric] for example in examples], dtype=float)
    table = pd.DataFrame(slopes(values, expected), columns=["slope", "low", "high"])
    table.insert(0, "name", numeric)
    table["spread"] = values.std(0)
    return {
        "answer_by_level": mean_and_variance(level_sums(membership, expected[:, None]), membership.sum(0)),
        "slopes": table,
        "unit": "closers" if are_closers else "number",
    }
