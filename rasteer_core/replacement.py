"""The one way to take something out of a model: at some sites and positions, an activation takes another value.

| Value             | The field's name    |
|-------------------|---------------------|
| `ZERO`            | zero ablation       |
| a `Constant` mean | mean ablation       |
| another `Run`'s   | activation patching |
| `BLOCKED`         | attention knockout  |

To hold a head at its value on a counterfactual, from the prompt's last token on:

    Replacement((Component.parse("L9H10"),), Run(counterfactual), onwards(len(prompt) - 1))
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, product

import numpy as np
from jaxtyping import Bool, Float

from rasteer_core.components import Component, Kind


@dataclass(frozen=True)
class Stream:
    """The residual stream as it enters a layer."""

    layer: int


PORTS = ("q", "k", "v")


@dataclass(frozen=True, eq=False)
class EdgeSet:
    """Sources' outputs, as only some destinations read them. Its value is another run's: path patching.

    Sources are the embedding, then each layer's heads and its MLP. `destination_numbers` has the destinations.
    """

    chosen: Bool[np.ndarray, "destination source"]


def destination_numbers(layers: int, heads: int) -> dict[tuple[int, str | None], slice]:
    """In order, by layer and port: its heads'. With no port, its MLP's or, past the last layer, that of the logits."""
    places = [*product(range(layers), (*PORTS, None)), (layers, None)]
    bounds = accumulate((heads if port else 1 for _, port in places), initial=0)
    return {place: slice(*ends) for place, ends in zip(places, pairwise(bounds), strict=True)}


@dataclass(frozen=True, eq=False)
class RouteSet:
    """What some tokens are sent by others, in every head. Its value is a run's of the same length, or `BLOCKED`."""

    # By position.
    chosen: Bool[np.ndarray, "destination source"]


Site = Component | Stream | EdgeSet | RouteSet


@dataclass(frozen=True, eq=False)
class Constant:
    """The same value at every position. By kind, z or m of every layer. A kind that is absent is zero."""

    activations: Mapping[Kind, Float[np.ndarray, "layer unit ..."]]


ZERO = Constant({})
# For routes: their attention scores are −∞, so the other tokens share their weight.
BLOCKED = Constant({})


@dataclass(frozen=True)
class Run:
    """The values that the model computes on other tokens, under the same steering."""

    tokens: tuple[int, ...]
    # Position p takes the value at p + shift. It lines up the ends of two prompts that differ in length.
    shift: int = 0


def at(position: int) -> range:
    return range(position, position + 1)


def onwards(position: int) -> range:
    return range(position, sys.maxsize)


EVERYWHERE = onwards(0)


@dataclass(frozen=True)
class Replacement:
    sites: tuple[Site, ...]
    value: Constant | Run
    # The first token, which may be BOS, is 0.
    positions: range = EVERYWHERE
    # How far an activation goes towards the value. The steps of integrated gradients go part of the way.
    strength: float = 1.0

    def after(self, fed: tuple[int, ...]) -> "Replacement":
        if isinstance(self.value, Constant):
            return self
        return replace(self, value=replace(self.value, tokens=self.value.tokens + fed))
