"""What every experiment is given, and the rows that it makes with that."""

from collections import Counter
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
from rasteer_core.experiments.series import RANDOM
from rasteer_core.intervention import Intervention
from rasteer_core.method.steering import steer_top
from rasteer_core.tasks.registry import load_task
from rasteer_core.tasks.task import SPLITS, Task
from rasteer_core.text.labels import counted, listed
from rasteer_core.text.methods import RASTEER_CITED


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

    def on_built_in(self, name: str) -> "Trial":
        return self.on(self.setup.on_task(load_task(name, self.setup.seed)))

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
            return self.given, f"The plan was the one given, which changes {changed(self.given)}."
        k, scale = best_setting(self.setup, self.order(), self.effort, self.effort.top_ks[1:]).compute()
        plan = steer_top(self.order(), k, scale)
        return plan, f"The plan, chosen on dev, was {top_plan_words(plan)}."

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

    def filled(self, procedure: str, table: pd.DataFrame) -> str:
        """With the settings that were used: how components were {ranked}, scales {tuned} and a {plan} chosen."""
        scoring = self.scoring
        record = scan(self.setup).stored()
        metric = scoring.metric or ("recall" if record and not record.has_f1 else "f1")
        ranked = (
            f"Following {RASTEER_CITED}, components were read through the logit lens on the training prompts"
            f"{'' if scoring.gate else ', with no gate'}. They were ranked by the number of sub-tasks on which they "
            f"reached {100 * scoring.accuracy_threshold:g}% accuracy, and then by {metric.replace('f1', 'F1')} at a "
            f"promotion threshold of {scoring.promotion_threshold:g}."
        )
        scales = listed([f"{scale:g}" for scale in self.effort.scales])
        dev = f"by mean accuracy on {counted(count_of(self.setup.task, 'dev', self.effort.dev_limit), 'dev prompt')}"
        top_ks = listed([str(k) for k in sorted(set(table.get("top_k", self.effort.top_ks)) - {0})])
        tuned = f"The outputs of the top {top_ks} were multiplied by a scale, chosen from {scales} {dev}."
        plan = f"{ranked} We tried the top {top_ks} heads at the scales {scales}, and chose {dev}."
        return procedure.format(
            ranked=ranked, tuned=tuned, plan="" if self.given is not None else plan, top_ks=top_ks, scales=scales
        ).strip()


def count_of(task: Task, split: str, limit: int | None) -> int:
    """How many of a split's prompts are used, under a limit for each sub-task."""
    sizes = Counter(example.subtask for example in task.split(split))
    quota = task.quota and task.quota[SPLITS.index(split)]
    return sum(min(size, limit or size, quota or size) for size in sizes.values())


def top_plan_words(plan: Intervention) -> str:
    """It counts the plan's own heads, since a small model has fewer than k."""
    return f"the {counted(len(plan.scales), 'most reliable head')} multiplied by {max(plan.scales.values()):g}"


def labelled(table: pd.DataFrame, **labels: object) -> pd.DataFrame:
    return pd.concat([pd.DataFrame(labels, index=table.index), table], axis=1)


def stacked(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True)


def scales_in(curve: pd.DataFrame) -> list[float]:
    return curve.drop_duplicates("top_k")["scale"].tolist()
