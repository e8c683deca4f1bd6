"""Does the model know the answer, and what outweighs that? (ours)

1. Take two answers a and b, the prompts A whose answer is a, and the prompts B whose answer is b. Let m be
   logit(a) − logit(b).
2. The *separation* is half the difference between m's means on A and on B. It follows the prompt.
3. The *prior* is the mean of those two means. It does not. They are d′ and the criterion of signal detection theory.
4. m is an exact sum of parts, so each part has both, and they sum to the model's. They say who writes a thing, and not
   who causes it.
5. What a head *carries* is the separation that is lost when its z at the last position is held at its mean.
6. On held-out prompts, the model separates a from b if the interval of m's AUC lies above 0.5. It is *outweighed* if
   subtracting the training prior from m then raises accuracy by more than chance would.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rasteer_core.method.intervals import Z, is_significant

SEPARATES, OUTWEIGHED, DOES_NOT_SEPARATE = "separates", "outweighed", "does not separate"
Margins = Float[np.ndarray, " prompt"]


class AnswerPair(NamedTuple):
    """Steps 2, 3 and 6 for the answers `first` and `second`, which are a and b."""

    first: str
    second: str
    separation: float
    prior: float
    auc: float
    auc_low: float
    auc_high: float
    accuracy: float
    accuracy_without_prior: float
    finding: str


def separation_and_prior(means: Float[np.ndarray, "2 ..."]) -> Float[np.ndarray, "2 ..."]:
    """Steps 2 to 4, from the means on A and on B."""
    return np.stack([means[0] - means[1], means[0] + means[1]]) / 2


def accuracy_between(on_first: Margins, on_second: Margins, shift: float = 0.0) -> float:
    """With `shift` taken from every margin. A and B count equally, however many prompts each has."""
    return float(np.mean(on_first > shift) + np.mean(on_second < shift)) / 2


def auc_interval(on_first: Margins, on_second: Margins) -> tuple[float, float, float]:
    """The chance that m is higher on A than on B, and a 95% interval that stays wide for a few prompts all in order.

    The interval holds every AUC from which the measured one is within 1.96 of Hanley and McNeil's standard errors.
    """
    auc = float(np.sign(np.subtract.outer(on_first, on_second)).mean() + 1) / 2
    tried = np.linspace(0, 1, 10_001)
    others = (len(on_first) + len(on_second)) / 2 - 1
    variance = tried * (1 - tried) * (1 + others * ((1 - tried) / (2 - tried) + tried / (1 + tried)))
    plausible = [auc, *tried[(auc - tried) ** 2 <= Z**2 * variance / (len(on_first) * len(on_second))]]
    return auc, float(min(plausible)), float(max(plausible))


def judge_pair(
    answers: tuple[str, str], separation: float, prior: float, on_first: Margins, on_second: Margins
) -> AnswerPair:
    """Step 6. The margins are those of held-out prompts."""
    auc, low, high = auc_interval(on_first, on_second)
    accuracy = accuracy_between(on_first, on_second)
    without_prior = accuracy_between(on_first, on_second, prior)
    was_right = np.concatenate([on_first > 0, on_second < 0])
    is_right = np.concatenate([on_first > prior, on_second < prior])
    fixed = int((is_right & ~was_right).sum())
    broken = int((was_right & ~is_right).sum())
    finding = SEPARATES
    if low <= 0.5:
        finding = DOES_NOT_SEPARATE
    elif without_prior > accuracy and fixed > broken and is_significant(fixed, broken):
        finding = OUTWEIGHED
    return AnswerPair(*answers, separation, prior, auc, low, high, accuracy, without_prior, finding)
