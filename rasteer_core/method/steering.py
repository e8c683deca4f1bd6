"""RaSTEER's intervention.

1. Take the top k components of the ranking.
2. Multiply the output of each by α, at every position and every generated step.
3. Choose α from 1.1 to 2.0 on dev. Ours: by mean accuracy over sub-tasks, and a tie goes to the smaller.
4. Ours: set the gain against as many random components at the same scales.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, get_args

import numpy as np

from rasteer_core.components import Component, Kind, Shape
from rasteer_core.intervention import Intervention

if TYPE_CHECKING:
    from torch import Tensor

SCALES = tuple(round(1 + tenth / 10, 1) for tenth in range(1, 11))


def steer_top(order: Sequence[Component], k: int, scale: float) -> Intervention:
    return Intervention({} if scale == 1 else {component.name: float(scale) for component in order[:k]})


def steer(activation: "Tensor", scales: "Tensor") -> "Tensor":
    """Scale z as [row, position, head, d_head], or m as [row, position, neuron], by [row, position, component]."""
    factors = scales.to(activation.device)
    return (activation * (factors[..., None] if activation.ndim == 4 else factors)).to(activation.dtype)


def first_best(accuracies: Sequence[float]) -> int:
    """Step 3. Rounding keeps the order of summation from breaking a tie."""
    return int(np.round(accuracies, 12).argmax())


def race(shortfalls: Sequence[Iterator[float]]) -> tuple[int, float]:
    """Step 3 in less time: the same winner, and its accuracy, without finishing a scale that has lost.

    Each iterator runs one scale on a few more prompts, and gives the accuracy that their mistakes cost it.
    """
    still_possible = [1.0] * len(shortfalls)
    while True:
        leader = first_best(still_possible)
        shortfall = next(shortfalls[leader], None)
        if shortfall is None:
            return leader, still_possible[leader]
        still_possible[leader] -= shortfall


def on_random_components(shape: Shape, intervention: Intervention, seed: int) -> Intervention:
    """The same scales on as many heads, neurons and MLPs, drawn from all that the model has. Any biases are kept."""
    drawn = {}
    for kind in get_args(Kind):
        scales = sorted(scale for name, scale in intervention.scales.items() if Component.parse(name).kind == kind)
        width = shape.width(kind)
        order = np.random.RandomState(seed).permutation(shape.layers * width).tolist() if scales else []
        for index, scale in zip(order, scales, strict=False):
            drawn[Component(index // width, kind, index % width).name] = scale
    return replace(intervention, scales=drawn)
