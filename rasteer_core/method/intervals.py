"""How sure a measured accuracy is (ours).

1. An accuracy gets Wilson's 95% interval.
2. A change counts only if a sign test on the prompts whose outcome changed passes at 5%.

SciPy has both, but takes longer to import than a cached command takes to run.
"""

import math
import statistics

import numpy as np
from jaxtyping import Bool

Z = statistics.NormalDist().inv_cdf(0.975)


def wilson(share: float, count: int) -> tuple[float, float]:
    """Wilson's score interval, which stays sensible at 0% and 100%."""
    if count == 0:
        return 0.0, 1.0
    pull = Z**2 / count
    centre = (share + pull / 2) / (1 + pull)
    reach = Z * math.sqrt(share * (1 - share) / count + pull / (4 * count)) / (1 + pull)
    return max(0.0, min(share, centre - reach)), min(1.0, max(share, centre + reach))


def is_significant(fixed: int, broken: int) -> bool:
    """A two-sided exact sign test at 5%, on the prompts whose outcome changed."""
    tail = sum(math.comb(fixed + broken, count) for count in range(min(fixed, broken) + 1))
    return 40 * tail < 2 ** (fixed + broken)


def fixed_and_broken(was_right: Bool[np.ndarray, " prompt"], is_right: Bool[np.ndarray, " prompt"]) -> tuple[int, int]:
    return int((is_right & ~was_right).sum()), int((was_right & ~is_right).sum())


def clear_change(was_right: Bool[np.ndarray, " prompt"], is_right: Bool[np.ndarray, " prompt"]) -> int:
    """Step 2: 1 if more prompts are right now, -1 if fewer, and 0 if the test cannot tell."""
    fixed, broken = fixed_and_broken(was_right, is_right)
    return int(np.sign(fixed - broken)) if is_significant(fixed, broken) else 0
