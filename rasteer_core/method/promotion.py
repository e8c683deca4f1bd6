"""Algorithm 2 of the paper: whether a component promotes a token, and the metrics that follow.

1. A token is promoted if its lens logit is at least τ times the highest, and the highest is above 0.
2. A sub-task's recall is the share of its prompts on which its answer is promoted.
3. Its false rate is that share for the same token, averaged over the sub-tasks that have another answer.
4. Precision and F1 follow from the two. The paper samples a half-positive set; ours is that sample's expectation.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from rasteer_core.method.reading import Reading

LOWEST_TAU = 0.4
HIGHEST_TAU = 0.9


def promotes(logits: Float[np.ndarray, " vocabulary"], token: int, tau: float) -> bool:
    """Step 1 in plain form, which only tests run. A scan runs `promotion_shares`."""
    return bool(logits.max() > 0 and logits[token] >= tau * logits.max())


def promotion_shares(reading: Reading[np.ndarray]) -> Float[np.ndarray, "prompt ... target"]:
    """The fast form, for every τ at once: a target is promoted where its share is at least τ."""
    highest = reading.highest[..., None]
    shares = _ratio(reading.targets, highest)
    return np.where(shares >= np.float32(LOWEST_TAU), shares, 0)  # zeros compress well


def precision(recall: np.ndarray, false_rate: np.ndarray) -> np.ndarray:
    return _ratio(recall, recall + false_rate)


def f1(recall: np.ndarray, false_rate: np.ndarray) -> np.ndarray:
    return _ratio(2 * precision(recall, false_rate) * recall, precision(recall, false_rate) + recall)


# A metric that is added here appears in the ranking's table, the commands and the dashboard.
METRICS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "f1": f1,
    "recall": lambda recall, _: recall,
    "precision": precision,
}


def promotion_scores(rates: Float[np.ndarray, "subtask component target"], answers: list[int]) -> dict[str, np.ndarray]:
    """Steps 2 to 4, as [component, subtask]. Target t is the answer of sub-task t."""
    recall = np.einsum("scs->cs", rates)
    differs = np.not_equal.outer(answers, answers)
    false_rate = np.einsum("sct,st->ct", rates, differs) / differs.sum(0).clip(1)
    return {name: metric(recall, false_rate) for name, metric in METRICS.items()}


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)
