"""What an intervention acts through: how it changes every part of the margin between the same two tokens."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.explain import passes
from rasteer_core.analyses.explain.explanation import explain
from rasteer_core.components import Component
from rasteer_core.intervention import Intervention


@dataclass(frozen=True, eq=False)
class PartChanges(Result):
    margin: float
    heads: Float[np.ndarray, "layer head"]
    neurons: Float[np.ndarray, "layer neuron"]

    def by_path(self, names: list[str]) -> dict[str, float]:
        """Where these heads were changed: their own parts, and those of what comes after the first of them."""
        heads = list(map(Component.parse, names))
        first = min(heads).layer
        is_own = np.zeros(self.heads.shape, bool)
        is_own[[head.layer for head in heads], [head.number for head in heads]] = True
        return {
            "own": float(self.heads[is_own].sum()),
            "later MLPs": float(self.neurons[first:].sum(dtype=np.float64)),
            "later heads": float((self.heads * ~is_own)[first + 1 :].sum()),
        }


def part_changes(setup: Setup, ask: Ask, active: Intervention, names: list[str], factor: float) -> Query[PartChanges]:
    """When these components are multiplied by the factor, on top of the active plan."""

    def run() -> PartChanges:
        before = explain(setup, ask, active).compute()
        tokens = before.sequence
        changed = active.multiplied(names, factor)
        margin, heads, neurons = passes.explaining.direct_effects(setup.runner, tokens, changed, before.deciding)
        return PartChanges(margin - before.margin, heads - before.heads, neurons - before.neurons)

    settings = ask.settings(components=names, factor=factor, **active.settings)
    return setup.query("part-changes", settings, PartChanges, run)
