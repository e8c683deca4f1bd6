"""What every experiment is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.scan.ranking import Ranking, Scoring
from rasteer_core.analyses.scan.scan import scan
from rasteer_core.analyses.steer.controls import random_control
from rasteer_core.analyses.steer.evaluation import Outcomes, outcomes
from rasteer_core.analyses.steer.search import Effort, best_setting
from rasteer_core.analyses.steer.words import changed
from rasteer_core.components import Component
from rasteer_core.engine.progress import steps
from rasteer_core.experiments.figures import is_curve
from rasteer_core.experiments.finding import measure_of
from rasteer_core.experiments.series import series_label
from rasteer_core.intervention import Intervention
from rasteer_core.method.steering import steer_top
from rasteer_core.tasks.task import accuracy_name
from rasteer_core.text.labels import counted

BASELINE, RASTEER, RANDOM, BIASES = "unsteered", "RaSTEER", "random", "token biases"


@dataclass(frozen=True)
class Trial:
    """Settings are chosen on dev, and every row that a trial makes comes from test."""

    setup: Setup
    effort: Effort
    scoring: Scoring
    # A plan of the user's, for the experiments that test one plan.
    given: Intervention | None = None

    def on(self, setup: Setup) -> "Trial":
        return replace(self, setup=setup)

    def ranking(self, **scoring: Any) -> Ranking:
        return scan(self.setup).compute().rank(replace(self.scoring, **scoring))

    def order(self, kind: str = "heads", **scoring: Any) -> list[Component]:
        return self.ranking(**scoring).of_kind(kind)

    def test(self, intervention: Intervention) -> Outcomes:
        return outcomes(self.setup, intervention, "test", self.effort.test_limit).compute()

    def best_scale(self, order: Sequence[Component], k: int) -> float:
        return best_setting(self.setup, order, self.effort, [k]).compute()[1] if k and order else 1.0

    def plan(self) -> tuple[Intervention, str]:
        """The user's plan, or else the best top-k heads on dev; and a note that says which."""
        if self.given is not None:
            return self.given, f"The plan is the one given, which changes {changed(self.given)}."
        k, scale = best_setting(self.setup, self.order(), self.effort, self.effort.top_ks[1:]).compute()
        plan = steer_top(self.order(), k, scale)
        return plan, f"The plan, chosen on dev, is {top_plan_words(plan)}."

    def point(self, series: str, order: Sequence[Component], k: int, scale: float | None = None) -> pd.DataFrame:
        scale = self.best_scale(order, k) if scale is None else scale
        return labelled(self.test(steer_top(order, k, scale)).table, series=series, top_k=k, scale=scale)

    def curve(self, series: str, order: Sequence[Component], scales: Sequence[float | None] = ()) -> pd.DataFrame:
        top_ks = self.effort.top_ks
        pairs = list(zip(top_ks, scales or [None] * len(top_ks), strict=True))
        return stacked([self.point(series, order, k, scale) for k, scale in steps(series, pairs)])

    def random_curve(self, order: Sequence[Component], scales: Sequence[float]) -> pd.DataFrame:
        """As many random components as `order` would steer, at the same scales."""
        tables = []
        for k, scale in steps(RANDOM, list(zip(self.effort.top_ks, scales, strict=True))):
            own = steer_top(order, k, scale)
            table = random_control(self.setup, own, "test", self.effort.draws, self.effort.test_limit).compute()
            tables.append(labelled(table, series=RANDOM, top_k=k, scale=scale))
        return stacked(tables)


def top_plan_words(plan: Intervention) -> str:
    """It counts the plan's own heads, since a small model has fewer than k."""
    return f"the {counted(len(plan.scales), 'most reliable head')} multiplied by {max(plan.scales.values()):g}"


def labelled(table: pd.DataFrame, **labels: object) -> pd.DataFrame:
    return pd.concat([pd.DataFrame(labels, index=table.index), table], axis=1)


def stacked(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True)


def scales_in(curve: pd.DataFrame) -> list[float]:
    return curve.drop_duplicates("top_k")["scale"].tolist()


def compare_series(table: pd.DataFrame) -> str:
    """Each series' mean. A curve is averaged over k: to quote its peak would be to choose k on test."""
    lead = f"Mean {accuracy_name('test', measure_of(table))}"
    if is_curve(table):
        unsteered = table[table["top_k"] == 0]["accuracy"].mean()
        lead += " over all k" + ("" if pd.isna(unsteered) else f", from {unsteered:.1%} unsteered")
        table = table[table["top_k"] > 0]
    means = table.groupby("series", sort=False)["accuracy"].mean()
    return f"{lead}: {'; '.join(f'{series_label(str(series))} {mean:.1%}' for series, mean in means.items())}."
