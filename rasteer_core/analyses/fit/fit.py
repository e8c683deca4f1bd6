"""Fitted plans: scales for heads and biases for tokens, learned within a limit on perplexity. This is our extension."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.fit import words as view
from rasteer_core.analyses.fit.search import Search
from rasteer_core.intervention import Intervention
from rasteer_core.method.recipe import Recipe
from rasteer_core.plan import Plan
from rasteer_core.tasks.corpus import EDITION

LABEL = "A fitted plan: this project's extension, not RaSTEER."
BIASES_ALONE = Recipe(learn="biases")


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Displayed, Result):
    """A learned scale for each head, a bias for each of the task's answer tokens, or both.

    Attributes:
        plan: The scales and biases as a plan.
        sentence: What was reached, and at what cost.
        reached: Whether every sub-task reached the target accuracy on dev.
        accuracy: Dev accuracy by sub-task.
        cost: The rise in perplexity on dev prose and code, as a share.
        held_back: Whether the limit on that cost kept the scales from going further.
        curve: A row for each round. From before its move: `hinge`, the mean shortfall of its training prompts' margins;
            their accuracy by sub-task; and the estimated `kl`. After it, at a check: `dev_accuracy` and `dev_cost`.
        chosen_step: The round whose scales these are, or 0 if none did as well as the unsteered model.

    >>> len(study.fit(steps=2).curve)
    2
    """

    scales: dict[str, float]
    curve: pd.DataFrame
    chosen_step: int
    text: str = ""
    # These two are empty while the fit runs.
    accuracy: dict[str, float] = field(default_factory=dict)
    cost: dict[str, float] = field(default_factory=dict)
    held_back: bool = False
    # The model's layers, and heads in a layer.
    grid: list[int] = field(default_factory=list)
    biases: dict[str, float] = field(default_factory=dict)

    sentence = property(view.fit_sentence)
    summary = view.fit_summary
    charts = view.fit_charts

    @property
    def plan(self) -> Plan:
        provenance = self.provenance | {"note": LABEL, "text": self.text}
        return Plan(self.provenance["model"], self.scales, provenance, biases=self.biases)

    @property
    def intervention(self) -> Intervention:
        return Intervention(self.scales, biases=self.biases)

    @property
    def reached(self) -> bool:
        return bool(self.accuracy) and not self._missed()

    def _missed(self) -> list[str]:
        short = [
            name for name, share in self.accuracy.items() if share < self.provenance["settings"]["target_accuracy"]
        ]
        return sorted(short, key=self.accuracy.__getitem__)


def fit(setup: Setup, recipe: Recipe, on_step: Callable[[Fit], None] | None = None) -> Query[Fit]:
    """`on_step` is given the fit so far, after each round and each check."""
    grid = [setup.shape.layers, setup.shape.heads]

    def report(so_far: Intervention, curve: pd.DataFrame) -> None:
        if on_step:
            provenance = setup.provenance("fit", recipe.settings)
            on_step(Fit(dict(so_far.scales), curve, len(curve), EDITION, grid=grid, provenance=provenance))

    def run() -> Fit:
        setup.task.require_split("train")
        search = Search(setup, recipe, report)
        if recipe.learn == "biases":
            best = search.with_best_biases(search.nothing)
        elif recipe.learn == "scales":
            best = search.run()
        else:
            # The scales are fitted beside the best biases, and the biases again after them.
            first = fit(setup, Recipe(learn="biases", max_cost=recipe.max_cost)).compute()
            best = search.with_best_biases(search.run(first.biases))
        plan = best.intervention
        outcome = (best.accuracy, best.cost, best.held_back)
        return Fit(dict(plan.scales), search.curve, best.step, EDITION, *outcome, grid, dict(plan.biases))

    return setup.query("fit", recipe.settings, Fit, run)
