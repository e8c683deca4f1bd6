"""Fitted plans (our extension): one log-scale x for each head, found by Gauss–Newton with the weights frozen.

1. The KL divergence from the unsteered model on general text is nearly ½ xᵀFx. Estimate the Fisher matrix F once,
   and correct it along the plan's own direction with measured gradients of the KL.
2. The loss on real text changes by the KL plus g · x, where g is its gradient. Descend a little along each genre's g:
   left to chance, that term alone moves GPT-2's perplexity on code by a few percent either way.
3. A prompt's margin is nearly linear in x. Each round takes new prompts' margins, and the gradients of the lowest.
4. Minimise the KL plus a squared hinge on all the linear margins so far, with the KL held within a budget.
5. Move part of the way to that minimum, and repeat from 3.
6. Under a limit on heads, drop those that the others can best make up for, a few each round.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

Vector = Float[np.ndarray, " head"]
Matrix = Float[np.ndarray, "head head"]

# A few hundred tokens give F's diagonal far better than the rest of it.
_DIAGONAL_SHARE = 0.4
# F counts for this many measured gradients, each of which fades by this factor with the next.
_PRIOR = 0.75
_FADING = 0.8
# The share of the plan's KL that is spent on descending along each genre's gradient.
_DESCENT = 0.05
_NEWTON_STEPS = 30
_BISECTIONS = 16
# A margin this far above the target may fall below it in one round.
_NEAR = 0.5
_SHUFFLE = 0.15


class TextCost:
    """Steps 1 and 2."""

    def __init__(self, by_genre: Sequence[Float[np.ndarray, "2 token head"]], ridge: float) -> None:
        """The loss's gradients by position, on real tokens and on sampled ones. The real ones make a far worse F."""
        gradients = np.concatenate([sampled for _, sampled in by_genre])
        fisher = gradients.T @ gradients / len(gradients)
        self._loss_gradients = np.stack([real.mean(0) for real, _ in by_genre])
        self._ridge = ridge * np.eye(len(fisher))
        self._fisher: Matrix = (1 - _DIAGONAL_SHARE) * fisher + _DIAGONAL_SHARE * np.diag(np.diag(fisher))
        self._corrected = self._fisher
        self._place = np.zeros(len(fisher))
        self._gradient = np.zeros(len(fisher))
        self._count = 0.0

    @property
    def curvature(self) -> Matrix:
        """The ridge keeps the scales near 1, where the approximations hold."""
        return self._corrected + self._ridge

    def kl(self, x: Vector) -> float:
        return float(x @ self._corrected @ x / 2)

    def directions(self, gradients: Float[np.ndarray, "row head"], free: Bool[np.ndarray, " head"]) -> np.ndarray:
        """For each gradient, the move of the free heads that gains most along it for its cost."""
        found = np.zeros(gradients.shape)
        found[:, free] = np.linalg.solve(self.curvature[np.ix_(free, free)], gradients[:, free].T).T
        return found

    def descent(self, x: Vector, free: Bool[np.ndarray, " head"]) -> Vector:
        """It shrinks with the plan, so a model that needs no plan gets none."""
        directions = self.directions(self._loss_gradients, free)
        costs = (directions * self._loss_gradients).sum(1).clip(1e-30) / 2
        return -np.sqrt(_DESCENT * max(0, self.kl(x)) / costs) @ directions

    def correct(self, x: Vector, gradient: Vector) -> None:
        """A BFGS update with running means. Without it, the fit would seek out the directions that F underrates."""
        self._place = _FADING * self._place + x
        self._gradient = _FADING * self._gradient + gradient
        self._count = _FADING * self._count + 1
        place = self._place
        expected = self._fisher @ place
        measured = (self._count * self._gradient + _PRIOR * expected) / (self._count + _PRIOR)
        if min(place @ measured, place @ expected) > 0:
            added, removed = (np.outer(each, each) / (place @ each) for each in (measured, expected))
            self._corrected = self._fisher + added - removed


@dataclass(frozen=True)
class Hinges:
    """The loss ½ Σ weight × max(0, gap − gradient · x)², with a row for each prompt whose gradient was taken."""

    prompts: Int[np.ndarray, " row"]
    gradients: Float[np.ndarray, "row head"]
    gaps: Float[np.ndarray, " row"]
    weights: Float[np.ndarray, " row"]

    @classmethod
    def none(cls, heads: int) -> "Hinges":
        return cls(np.zeros(0, dtype=int), np.zeros((0, heads)), np.zeros(0), np.zeros(0))

    @classmethod
    def at(cls, x: Vector, prompts: np.ndarray, shortfalls: np.ndarray, gradients: np.ndarray) -> "Hinges":
        """The weight of a prompt stops growing at a shortfall of 1, so that a hopeless one cannot outweigh the rest."""
        return cls(prompts, gradients, shortfalls + gradients @ x, 1 / np.maximum(1, shortfalls))

    def shortfalls(self, x: Vector) -> Float[np.ndarray, " row"]:
        return self.gaps - self.gradients @ x

    def without(self, prompts: np.ndarray) -> "Hinges":
        kept = ~np.isin(self.prompts, prompts)
        return Hinges(self.prompts[kept], self.gradients[kept], self.gaps[kept], self.weights[kept])

    def renewed(self, new: "Hinges", fading: float) -> "Hinges":
        """Older rows were linearised further from here, so they count for less."""
        old = self.without(new.prompts)
        pairs = zip((old.prompts, old.gradients, old.gaps), (new.prompts, new.gradients, new.gaps), strict=True)
        prompts, gradients, gaps = map(np.concatenate, pairs)
        return Hinges(prompts, gradients, gaps, np.concatenate([fading * old.weights, new.weights]))


def most_telling(
    shortfalls: Float[np.ndarray, " prompt"], count: int, random: np.random.RandomState
) -> Int[np.ndarray, " chosen"]:
    """Step 3: the prompts that fall furthest short, where all that are far off count as equal."""
    order = np.argsort(-np.minimum(shortfalls, 1) + _SHUFFLE * random.randn(len(shortfalls)))
    return order[shortfalls[order] > -_NEAR][:count]


def minimise(
    cost: TextCost, centre: Vector, hinges: Hinges, penalty: float, budget: float, free: Bool[np.ndarray, " head"]
) -> tuple[Vector, float]:
    """Step 4: the minimum over the free heads, and the penalty, which is lowered until the KL is within the budget.

    The minimum is the centre plus a sum of the hinges' directions, so there is an equation a prompt and not a head.
    """
    directions = cost.directions(hinges.gradients, free)
    gram = hinges.gradients @ directions.T
    gaps = hinges.shortfalls(centre)

    def minimum(strength: float) -> Vector:
        return centre + _multipliers(gram, gaps, strength * hinges.weights) @ directions

    if cost.kl(x := minimum(penalty)) <= budget:
        return x, penalty
    low = 1e-7 * penalty
    high = penalty
    x = np.zeros(len(x))
    for _ in range(_BISECTIONS):
        tried = minimum(middle := np.sqrt(low * high))
        if cost.kl(tried) <= budget:
            low = middle
            x = tried
        else:
            high = middle
    return x, float(low)


def _multipliers(gram: np.ndarray, gaps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Newton's method on a squared hinge: solve for the rows that fall short, until they are the same rows."""
    short = gaps > 0
    for _ in range(_NEWTON_STEPS):
        multipliers = np.zeros(len(gaps))
        multipliers[short] = np.linalg.solve(gram[np.ix_(short, short)] + np.diag(1 / weights[short]), gaps[short])
        previous = short
        short = gaps > gram @ multipliers
        if np.array_equal(short, previous):
            break
    return multipliers


def prune(curvature: Matrix, x: Vector, free: Bool[np.ndarray, " head"], count: int) -> Bool[np.ndarray, " head"]:
    """Step 6: from the minimum x, drop in turn the head whose return to 0 adds least loss once the others adjust."""
    x = x.copy()
    free = free.copy()
    inverse = np.zeros_like(curvature)
    inverse[np.ix_(free, free)] = np.linalg.inv(curvature[np.ix_(free, free)])
    while free.sum() > count:
        head = np.flatnonzero(free)[(x[free] ** 2 / np.diag(inverse)[free]).argmin()]
        column = inverse[head] / inverse[head, head]
        x -= x[head] * column
        inverse -= np.outer(column, inverse[head])
        free[head] = False
    return free


def heads_allowed(total: int, limit: int, share_done: float) -> int:
    """All at first, and then the same share fewer each round, to reach the limit at three fifths of the way."""
    return min(total, round(total * (limit / total) ** float(np.clip((share_done - 0.1) / 0.5, 0, 1))))
