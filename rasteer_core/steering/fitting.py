"""Fitted plans: one scale for each head, learned by gradient descent. This is our extension, not RaSTEER."""

from collections.abc import Callable
from dataclasses import asdict, dataclass

import pandas as pd

from rasteer_core.errors import require_range
from rasteer_core.plan import Plan
from rasteer_core.tasks.corpus import EDITION
from rasteer_core.workbench import Result, Workbench

LABEL = "A fitted plan: this project's extension, not RaSTEER."


@dataclass(frozen=True)
class Recipe:
    steps: int = 120
    max_heads: int | None = None
    prompts_per_step: int = 20
    learning_rate: float = 0.04
    # The loss is hinge(1 − margin) + sparsity × Σ|log scale| + faithfulness × KL from the unsteered model.
    sparsity: float = 0.005
    # Chosen on dev with GPT-2 Small: 2 costs 5% in perplexity on code, and 4 leaves 4-paren at 95%.
    faithfulness: float = 3.0

    def __post_init__(self) -> None:
        require_range("The number of steps", self.steps, 1, 100_000)
        if self.max_heads is not None:
            require_range("The number of heads", self.max_heads, 1, 100_000)


@dataclass(frozen=True, eq=False)
class Fit(Result):
    scales: dict[str, float]
    # One row a step: the training hinge and KL, and at each check the dev accuracy and loss.
    curve: pd.DataFrame
    chosen_step: int
    text: str = ""

    @property
    def plan(self) -> Plan:
        return Plan(self.provenance["model"], self.scales, self.provenance | {"note": LABEL, "text": self.text})


def fit(bench: Workbench, recipe: Recipe, on_step: Callable[[pd.DataFrame], None] | None = None) -> Fit:
    def compute() -> Fit:
        from rasteer_core.steering.descent import descend

        return Fit(*descend(bench, recipe, on_step or (lambda _: None)), text=EDITION)

    return bench.cached("fit", asdict(recipe), Fit, compute)
