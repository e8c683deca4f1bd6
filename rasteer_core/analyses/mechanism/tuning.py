"""What a component computes over a task, and what the model's answer follows (ours).

1. A component's *tuning* is its lens logits for the candidates, centred over them, averaged by a factor's levels.
   Where rows have a right and a wrong answer it is drawn as right less wrong, since a level pools opposite answers.
2. A factor *explains* the share of their variance that lies between its levels, less what chance would put there.
3. The curve of the factor that explains most has a shape: flat, one level apart from the rest, rising, or none.
4. The model's own answer is regressed on all the numeric factors at once, which gives each its slope.

None of this shows a cause. A component can follow a factor and change nothing.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from rasteer_core.method.intervals import Z

RIGHT_LESS_WRONG = "right less wrong"
FLAT = "flat"
UNEXPLAINED = "unexplained"
ONE_APART = "one apart"
RISING = "rising"
UNEVEN = "uneven"
# A curve is flat if it varies by less than this share of its own mean's size, or that of the liveliest of its kind.
_FLAT_AGAINST_MEAN = 0.2
_FLAT_AGAINST_LIVELIEST = 0.05
# The least that a factor must explain to be named, and the share of that which one level must account for alone.
_LEAST_EXPLAINED = 0.25
_ONE_LEVEL_SHARE = 0.85


def level_sums(
    membership: Float[np.ndarray, "prompt level"], values: Float[np.ndarray, "prompt ..."]
) -> Float[np.ndarray, "2 level ..."]:
    """Of the values and of their squares. They add up over chunks, so memory does not grow with the prompts."""
    exact = values.astype(np.float64)
    # Not as a matrix product: numpy's threads spin after one, and take the cores from the next forward.
    return np.array([[powers[level > 0].sum(0) for level in membership.T] for powers in (exact, exact**2)])


def mean_and_variance(
    sums: Float[np.ndarray, "2 level ..."], counts: Int[np.ndarray, " level"]
) -> Float[np.ndarray, "2 level ..."]:
    mean, square = sums / counts.reshape(-1, *[1] * (sums.ndim - 2))
    return np.stack([mean, np.maximum(square - mean**2, 0)]).astype(np.float32)


class Curve(NamedTuple):
    """Step 1, for one component and one factor."""

    counts: Int[np.ndarray, " level"]
    mean: Float[np.ndarray, "level candidate"]
    variance: Float[np.ndarray, "level candidate"]

    @property
    def centre(self) -> Float[np.ndarray, " candidate"]:
        return np.average(self.mean, 0, self.counts)

    @property
    def between(self) -> Float[np.ndarray, " level"]:
        """Each level's sum of squares about the centre."""
        return self.counts * ((self.mean - self.centre) ** 2).sum(1)

    @property
    def within(self) -> float:
        return float(self.counts @ self.variance.sum(1))

    @property
    def spread(self) -> float:
        """The standard deviation over all the prompts."""
        return float(np.sqrt((self.between.sum() + self.within) / self.counts.sum()))

    @property
    def explained(self) -> float:
        """Step 2, which is known as ε²."""
        levels = len(self.counts)
        spare = self.counts.sum() - levels
        if not spare or not self.spread:
            return 0.0
        return max(
            0.0, float(self.between.sum() - (levels - 1) * self.within / spare) / (self.between.sum() + self.within)
        )

    @property
    def reach(self) -> Float[np.ndarray, "level candidate"]:
        """Half the width of each mean's 95% interval. A level with one prompt has none."""
        return Z * np.sqrt(self.variance / np.where(self.counts > 1, self.counts - 1, np.nan)[:, None])


def shape_of(curve: Curve, is_ordered: bool, liveliest: float) -> tuple[str, int]:
    """Step 3, and which level stands apart or which candidate rises. `liveliest` is the largest spread of its kind."""
    if curve.spread <= max(
        _FLAT_AGAINST_MEAN * float(np.linalg.norm(curve.centre)), _FLAT_AGAINST_LIVELIEST * liveliest
    ):
        return FLAT, 0
    if curve.explained < _LEAST_EXPLAINED:
        return UNEXPLAINED, 0
    alone = curve.between / (1 - curve.counts / curve.counts.sum())
    if alone.max() >= _ONE_LEVEL_SHARE * curve.between.sum():
        return ONE_APART, int(alone.argmax())
    candidate = int((curve.mean[-1] - curve.mean[0]).argmax())
    rises = (np.diff(curve.mean[:, candidate]) > 0).all()
    return (RISING if is_ordered and rises else UNEVEN), candidate


def slopes(
    factors: Float[np.ndarray, "prompt factor"], answers: Float[np.ndarray, " prompt"]
) -> Float[np.ndarray, "factor 3"]:
    """Step 4: each slope and its 95% bounds. They are NaN for a factor that the others determine."""
    design = np.column_stack([np.ones(len(factors)), factors])
    rank = np.linalg.matrix_rank(design)
    inverse = np.linalg.pinv(design)
    fitted = inverse @ answers
    residuals = answers - design @ fitted
    # The answer is bounded, so its noise differs by level. These errors allow for that.
    reach = Z * np.sqrt(inverse**2 @ residuals**2 * len(answers) / (len(answers) - rank or np.nan))
    is_free = [np.linalg.matrix_rank(np.delete(design, column, 1)) < rank for column in range(design.shape[1])]
    return np.where(is_free, [fitted, fitted - reach, fitted + reach], np.nan).T[1:]
