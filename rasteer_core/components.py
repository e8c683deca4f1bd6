"""Heads, neurons, whole MLPs and their names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from rasteer_core.errors import RasteerError

Kind = Literal["head", "neuron", "mlp"]
# The kinds with an activation of their own: z for a head, and m for a neuron. An MLP is all of its layer's neurons.
COMPONENT_KINDS: tuple[Kind, ...] = ("head", "neuron")
# What a user can choose to steer, and the components that each choice covers.
KINDS: dict[str, tuple[Kind, ...]] = {"heads": ("head",), "neurons": ("neuron",), "both": COMPONENT_KINDS}
# One layer's heads, or its neurons: a kind and a layer.
Bank = tuple[Kind, int]

_NAME = re.compile(r"L([0-9]{1,4})([HN])([0-9]{1,7})")
_MLP_NAME = re.compile(r"MLP([0-9]{1,4})")


def is_component_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text) or _MLP_NAME.fullmatch(text))


def is_head_or_neuron(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


class Component(NamedTuple):
    """An attention head, a whole MLP or one of its neurons. They sort by layer, then in that order, then by number.

    >>> Component.parse("l9h10")
    Component(layer=9, kind='head', number=10)
    """

    layer: int
    kind: Kind
    number: int = 0

    @classmethod
    def parse(cls, name: str) -> "Component":
        """The component that `name` stands for: L9H10 is head 10 of layer 9, L6N705 a neuron, and MLP8 an MLP."""
        text = name.strip().upper() if isinstance(name, str) else ""
        if match := _MLP_NAME.fullmatch(text):
            return cls(int(match[1]), "mlp")
        if match := _NAME.fullmatch(text):
            return cls(int(match[1]), "head" if match[2] == "H" else "neuron", int(match[3]))
        raise RasteerError(
            f"{name!r} is not a component. Write a head as L9H10, a neuron as L6N705 and a whole MLP as MLP8."
        )

    @property
    def name(self) -> str:
        return f"MLP{self.layer}" if self.kind == "mlp" else f"L{self.layer}{self.kind[0].upper()}{self.number}"

    @property
    def bank(self) -> Bank:
        return "head" if self.kind == "head" else "neuron", self.layer

    @property
    def units(self) -> slice:
        """Which of its bank it is."""
        return slice(None) if self.kind == "mlp" else slice(self.number, self.number + 1)


def head_names(layers: int, heads: int) -> list[str]:
    """In the order of a flattened [layer, head] array."""
    return [Component(layer, "head", head).name for layer, head in np.ndindex(layers, heads)]


@dataclass(frozen=True)
class Shape:
    """How many layers a model has, and how many heads and neurons in each."""

    layers: int
    heads: int
    neurons: int

    def width(self, kind: Kind) -> int:
        return {"head": self.heads, "neuron": self.neurons, "mlp": 1}[kind]

    def find(self, name: str) -> Component:
        component = Component.parse(name)
        if component.layer >= self.layers or component.number >= self.width(component.kind):
            raise RasteerError(
                f"{component.name} does not exist in this model. Choose from layers 0–{self.layers - 1}, "
                f"with heads 0–{self.heads - 1} and neurons 0–{self.neurons - 1}."
            )
        return component

    def all_heads(self) -> list[Component]:
        return [Component(layer, "head", head) for layer in range(self.layers) for head in range(self.heads)]

    def factors(self, scales: Mapping[str, float]) -> dict[Bank, Float[np.ndarray, " unit"]]:
        """For each bank that the scales touch, what each of its heads or neurons is multiplied by."""
        factors: dict[Bank, np.ndarray] = {}
        for name, scale in scales.items():
            component = self.find(name)
            if component.bank not in factors:
                factors[component.bank] = np.ones(self.width(component.bank[0]))
            factors[component.bank][component.units] *= scale
        return factors
