"""One table of every method: what it gains on the task, on unseen templates and on real code, and what it costs."""

import tempfile
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rasteer_core.analyses.common.setup import Result
from rasteer_core.analyses.fit.rivals import can_be_fitted, closes_brackets, closings
from rasteer_core.analyses.steer.controls import perplexity_cost
from rasteer_core.engine.progress import steps
from rasteer_core.engine.store.cache import Store
from rasteer_core.errors import RasteerError
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.means import mean_accuracy
from rasteer_core.experiments.methods import METHODS, SEEDED, grid_of
from rasteer_core.experiments.trial import Trial, labelled, stacked
from rasteer_core.intervention import UNSTEERED
from rasteer_core.method.intervals import wilson
from rasteer_core.method.recipe import Recipe
from rasteer_core.tasks.corpus import EDITION
from rasteer_core.tasks.parentheses import UNSEEN_TEMPLATES
from rasteer_core.tasks.registry import load_task
from rasteer_core.tasks.task import Task

TASK, UNSEEN, CODE = "task", "unseen", "code"
_SEEDS = 3


@dataclass(frozen=True, eq=False)
class Tried(Result):
    """One method with one seed. `facts` are its setting, its size, its time and its costs."""

    accuracy: pd.DataFrame
    facts: dict[str, Any]


def baselines(trial: Trial) -> Finding:
    setup = trial.setup
    if not can_be_fitted(setup.task):
        raise RasteerError(f"baselines needs train and dev rows, and {setup.task.name} lacks some.")
    tables, rows, notes = [], [], []
    for method in steps("Comparing methods", list(METHODS)):
        seeds = _SEEDS if method in SEEDED and not trial.effort.dev_limit else 1
        try:
            runs = [_tried(trial, method, setup.seed + step) for step in range(seeds)]
        except RasteerError as error:
            notes.append(f"Left out: {method}. {error}")
            continue
        tables.append(labelled(_over_seeds([run.accuracy for run in runs]).drop(columns="group"), series=method))
        rows.append({"series": method} | _summary(runs))
    table = stacked(tables)
    notes += [
        f"Each method was chosen on dev, where it could raise perplexity by {Recipe().allowed_cost:.0%} at most.",
        "Its seconds are those of choosing it, from an empty cache. Shots change nothing on other text.",
        EDITION,
    ]
    return Finding(table, {"methods": pd.DataFrame(rows)}, notes)


def _tests(trial: Trial) -> list[tuple[str, Task]]:
    task = trial.setup.task
    others = dict.fromkeys(UNSEEN_TEMPLATES, UNSEEN) | {CODE: CODE} if closes_brackets(task) and not task.chat else {}
    return [
        (TASK, task),
        *((group, load_task(name, trial.setup.seed)) for name, group in others.items() if name != task.name),
    ]


def _tried(trial: Trial, method: str, seed: int) -> Tried:
    """It is stored apart, so a long run that is stopped goes on from the next method."""
    setup = trial.setup

    def run() -> Tried:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            # Nothing that the user has cached may shorten its time.
            empty = replace(setup, store=Store(Path(scratch) / "cache"), seed=seed)
            start = time.perf_counter()
            fix = METHODS[method](trial.on(empty), Path(scratch))
            facts = {"setting": fix.setting, "numbers": fix.numbers, "seconds": time.perf_counter() - start}
            fixed = replace(empty, weights=fix.weights) if fix.weights else setup
            try:
                tables = [
                    labelled(
                        trial.on(fixed.on_task(fix.prompting(task))).test(fix.intervention).table,
                        template=task.name,
                        group=group,
                    )
                    for group, task in steps(f"Testing {method}", _tests(trial))
                ]
                before = perplexity_cost(setup, UNSTEERED).compute().set_index("text")["before"]
                after = perplexity_cost(fixed, fix.intervention).compute().set_index("text")["after"]
                facts |= {f"{genre}_cost": rise for genre, rise in (after / before - 1).items()}
                if closes_brackets(setup.task):
                    closes = closings(fixed, fix.intervention).compute().closes
                    facts |= {"early_closes": float(closes.mean()), "places": len(closes)}
            finally:
                if fix.weights:
                    fix.weights.release()
        return Tried(stacked(tables), facts)

    settings = {"method": method, "seed": seed, "effort": asdict(trial.effort), "grid": asdict(grid_of(trial))}
    settings |= {"scoring": asdict(trial.scoring), "recipe": Recipe().settings} | setup.task.patching_settings
    return setup.query("baseline", settings, Tried, run).compute()


def _over_seeds(tables: list[pd.DataFrame]) -> pd.DataFrame:
    accuracy = np.stack([table["accuracy"] for table in tables])
    low, high = zip(*map(wilson, accuracy.mean(0), tables[0]["n"]), strict=True)
    top1 = {"top1": np.mean([table["top1"] for table in tables], 0)} if "top1" in tables[0] else {}
    return tables[0].assign(accuracy=accuracy.mean(0), low=low, high=high, **top1)


def _summary(runs: list[Tried]) -> dict[str, Any]:
    """Means over the seeds. An accuracy is a mean over sub-tasks, with a 95% interval and the seeds' spread."""
    facts = pd.DataFrame([run.facts for run in runs])
    summary: dict[str, Any] = {"setting": "; ".join(dict.fromkeys(facts.pop("setting"))), "seeds": len(runs)}
    for group, rows in _over_seeds([run.accuracy for run in runs]).groupby("group", sort=False):
        by_seed = [run.accuracy["accuracy"][rows.index].mean() for run in runs]
        mean = mean_accuracy(rows)
        summary |= {str(group): mean.value, f"{group}_low": mean.low, f"{group}_high": mean.high}
        summary[f"{group}_spread"] = max(by_seed) - min(by_seed)
    summary |= {str(name): mean for name, mean in facts.mean().items()}
    if "places" in summary:
        summary["early_low"], summary["early_high"] = wilson(summary["early_closes"], int(summary.pop("places")))
    return summary | {"numbers": round(summary["numbers"])}
