"""Routes between tokens (ours). Edges say which components talk, and routes say which tokens do.

1. In a head, the message from token j to token i is p(i, j) · v(j). The route j → i is those of every head.
2. To cut a route, its messages take their counterfactual values, p′(i, j) · v′(j). Nothing is renormalised.
3. Let g(i) be the margin's gradient with respect to the head's z at i, averaged over five steps from the
   counterfactual's embedding to the prompt's (integrated gradients). A message's score is g · (p v − p′ v′).
4. That is the sum of two parts: ½ (p + p′) g · (v − v′), since the values that were read changed, and
   (p − p′) g · ½ (v + v′), since the pattern did.
5. A route's score is the sum of its messages'. Its real effect is the margin that is lost when it alone is cut.
6. Some routes' faithfulness is the share of the margin that comes back when all are cut but them.
7. To block a route needs no counterfactual: its attention score is −∞ before the softmax, in every head.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from rasteer_core.errors import RasteerError

STEPS = 5
# The work grows with the square of the tokens after the first that differs.
MOST_TOKENS = 64
CONFIRMED = 10
RANDOM_DRAWS = 3
# The numbers of routes whose faithfulness is measured.
SIZES = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 64, 128, 256, 1024)
# As a destination, it stands for every token after the source.
LATER = -1

Chosen = Bool[np.ndarray, "destination source"]


class Route(NamedTuple):
    """From one position to another."""

    source: int
    destination: int = LATER

    @classmethod
    def parse(cls, given: object) -> "Route":
        """From "11:13" or (11, 13), and from "9" or 9."""
        parts = given if isinstance(given, tuple | list) else [given]
        text = ":".join(map(str, parts))
        if not re.fullmatch("[0-9]{1,7}(:[0-9]{1,7})?", text):
            raise RasteerError(f"{text[:40]!r} is not a route. Give two positions, as 11:13, or one token's, as 9.")
        return cls(*map(int, text.split(":")))

    def __str__(self) -> str:
        return str(self.source) if self.destination == LATER else f"{self.source}:{self.destination}"


def split_scores(
    patterns: Float[np.ndarray, "2 head destination source"], products: Float[np.ndarray, "2 head destination source"]
) -> Float[np.ndarray, "2 head destination source"]:
    """Step 4, from p and p′, and from g · v and g · v′."""
    by_values = patterns.mean(0) * (products[0] - products[1])
    by_pattern = (patterns[0] - patterns[1]) * products.mean(0)
    return np.stack([by_values, by_pattern])


def can_differ(length: int, start: int) -> Chosen:
    """Tokens before the first that differs are sent the same in both runs."""
    return np.tri(length, dtype=bool) & (np.arange(length) >= start)[:, None]


def only(length: int, routes: Int[np.ndarray, "route 2"]) -> Chosen:
    """From rows of a destination and a source."""
    chosen = np.zeros((length, length), dtype=bool)
    chosen[routes[:, 0], routes[:, 1]] = True
    return chosen


def blocking(length: int, blocks: Iterable[Route], window: int) -> Chosen:
    """`window` is the fewest tokens that any layer sees."""
    chosen = np.zeros((length, length), dtype=bool)
    for block in blocks:
        source, destination = block
        if max(source, destination) >= length:
            raise RasteerError(f"{block} cannot be blocked: the positions run from 0 to {length - 1}.")
        if LATER < destination < source:
            raise RasteerError(f"{block} is no route, since a token sees no later one. Put the source first.")
        chosen[slice(source + 1, None) if destination == LATER else destination, source] = True
    seen = np.tri(length, dtype=bool) & ~np.tri(length, k=-window, dtype=bool) & ~chosen
    if not seen.any(1).all():
        raise RasteerError(f"These blocks leave token {seen.any(1).argmin()} nothing to attend to. Take one away.")
    return chosen


def mean_layers(by_layer: Float[np.ndarray, "layer route"]) -> Float[np.ndarray, " route"]:
    """Where each route acts: its layers, weighted by how much they add in the direction of its score."""
    weights = np.maximum(by_layer * np.sign(by_layer.sum(0)), 1e-30)
    return np.arange(len(by_layer)) @ weights / weights.sum(0)
