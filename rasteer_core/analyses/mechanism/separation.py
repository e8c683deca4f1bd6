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
7. If length alone tells A from B, any network's stream differs between them, and any direction reads some of that. The
   AUC must then beat length's, or else the separation must beat what a random direction would read.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rasteer_core.method.intervals import Z, clear_change, wilson

SEPARATES = "separates"
OUTWEIGHED = "outweighed"
DOES_NOT_SEPARATE = "does not separate"
# In standard deviations: one random direction in a hundred reads more than this.
_BEYOND_CHANCE = 2.33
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
    accuracy_low: float = 0.0
    accuracy_high: float = 1.0
    # The AUC of the prompts' length alone, where that tells A from B.
    length_auc: float | None = None


def separation_and_prior(means: Float[np.ndarray, "2 ..."]) -> Float[np.ndarray, "2 ..."]:
    """Steps 2 to 4, from the means on A and on B."""
    return np.stack([means[0] - means[1], means[0] + means[1]]) / 2


def accuracy_between(on_first: Margins, on_second: Margins, shift: float = 0.0) -> float:
    """With `shift` taken from every margin. A and B count equally, however many prompts each has."""
    return float(np.mean([right.mean() for right in (on_first > shift, on_second < shift) if len(right)]))


def accuracy_interval(accuracy: float, on_first: Margins, on_second: Margins) -> tuple[float, float]:
    """Wilson's, for as many prompts of equal weight as would be equally sure."""
    sizes = np.array([len(margins) for margins in (on_first, on_second) if len(margins)])
    return wilson(accuracy, round(len(sizes) ** 2 / (1 / sizes).sum()))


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


def length_auc(on_first: Float[np.ndarray, "prompt measure"], on_second: np.ndarray) -> float | None:
    """The best AUC of any measure of length, either way round. None if none tells A from B."""
    tried = [
        auc_interval(sign * first, sign * second)
        for first, second in zip(on_first.T, on_second.T, strict=True)
        for sign in (1, -1)
    ]
    auc, low, _ = max(tried)
    return auc if low > 0.5 else None


def judge_pair(
    answers: tuple[str, str],
    separation: float,
    prior: float,
    on_first: Margins,
    on_second: Margins,
    by_length: float | None = None,
    chance: float = 0.0,
) -> AnswerPair:
    """Steps 6 and 7, on held-out margins. `chance` is the standard deviation of a random direction's separation."""
    auc, low, high = auc_interval(on_first, on_second)
    accuracy = accuracy_between(on_first, on_second)
    without_prior = accuracy_between(on_first, on_second, prior)
    was_right = np.concatenate([on_first > 0, on_second < 0])
    is_right = np.concatenate([on_first > prior, on_second < prior])
    finding = SEPARATES
    if low <= 0.5 or (by_length and low <= by_length and separation <= _BEYOND_CHANCE * chance):
        finding = DOES_NOT_SEPARATE
    elif without_prior > accuracy and clear_change(was_right, is_right) > 0:
        finding = OUTWEIGHED
    bounds = accuracy_interval(accuracy, on_first, on_second)
    return AnswerPair(*answers, separation, prior, auc, low, high, accuracy, without_prior, finding, *bounds, by_length)


def figures_within(training: Sequence[Margins], test: Sequence[Margins]) -> dict[str, float]:
    """For some of the prompts of A and of B, each figure and its 95% interval. Those that need both may be NaN."""
    bounded = dict.fromkeys(("separation", "prior", "auc", "accuracy"), (np.nan, np.nan, np.nan))
    if all(map(len, training)):
        errors = [margins.var(ddof=1) / len(margins) if len(margins) > 1 else np.nan for margins in training]
        reach = Z * np.sqrt(sum(errors)) / 2
        both = separation_and_prior(np.array([margins.mean() for margins in training]))
        for name, value in zip(("separation", "prior"), both, strict=True):
            bounded[name] = (value, value - reach, value + reach)
    if all(map(len, test)):
        bounded["auc"] = auc_interval(*test)
    if any(map(len, test)):
        accuracy = accuracy_between(test[0], test[1])
        bounded["accuracy"] = (accuracy, *accuracy_interval(accuracy, *test))
    return {
        name + end: float(value)
        for name, values in bounded.items()
        for end, value in zip(("", "_low", "_high"), values, strict=True)
    } | {"n": sum(map(len, test))}
