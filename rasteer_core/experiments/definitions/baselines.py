"""One table of every method: what it gains on the task, on unseen templates and on real code, and what it costs."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from rasteer_core.analyses.common.setup import Result
from rasteer_core.analyses.fit.fit import READOUT, fit
from rasteer_core.analyses.fit.rivals import closes_brackets, closings
from rasteer_core.analyses.steer.controls import perplexity_cost
from rasteer_core.analyses.steer.evaluation import mean_table
from rasteer_core.engine.progress import publish, steps
from rasteer_core.engine.store.cache import Store
from rasteer_core.errors import OutOfMemoryError, RasteerError
from rasteer_core.experiments.answering import Claim, answered, beats_all, mean_name, shares_of
from rasteer_core.experiments.comparison import CANNOT_TELL, YES, is_ahead
from rasteer_core.experiments.definitions.fixes import METHODS, SEEDED, SIMPLE_FIXES, Fix, grid_of
from rasteer_core.experiments.definitions.plans import LIKE_THE_TEMPLATES, every_template
from rasteer_core.experiments.experiment import EVERY_TEMPLATE, EXTENSIONS, FIT, SCAN, Cost, Experiment
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.means import mean_accuracy, means_by_place, means_table
from rasteer_core.experiments.series import AMONG_CANDIDATES, BASELINE, PLACES, RASTEER, series_label
from rasteer_core.experiments.trial import Trial, labelled, stacked
from rasteer_core.intervention import UNSTEERED
from rasteer_core.method.intervals import wilson
from rasteer_core.method.recipe import Recipe
from rasteer_core.tasks.corpus import EDITION
from rasteer_core.text.labels import listed

_SEEDS = 3


@dataclass(frozen=True, eq=False)
class Tried(Result):
    """One method with one seed. `facts` are its setting, its size, its time and its costs."""

    accuracy: pd.DataFrame
    facts: dict[str, Any]


def _try_every_method(trial: Trial) -> Finding:
    tables = []
    rows = []
    notes: list[str] = []
    for method in steps("Comparing methods", list(METHODS)):
        seeds = _SEEDS if method in SEEDED and not trial.effort.dev_limit else 1
        with _left_out_if_refused(method, notes):
            runs = [_tried(trial, method, trial.setup.seed + step) for step in range(seeds)]
            accuracy = mean_table([run.accuracy for run in runs])
            tables.append(labelled(accuracy[accuracy.pop("group") != AMONG_CANDIDATES], series=method))
            rows.append({"series": method} | _summary(runs))
            publish(pd.DataFrame(rows))
    details = {"methods": pd.DataFrame(rows)}
    if "read-out" in set(details["methods"]["series"]):
        with _left_out_if_refused("the read-out's control", notes):
            details["readout"] = _readout_control(trial)
    notes += [
        f"Each method was chosen on dev, where it could raise perplexity by {Recipe().allowed_cost:.0%} at most.",
        "Its seconds are those of choosing it, from an empty cache. Shots change nothing on other text.",
        EDITION,
    ]
    return Finding(stacked(tables), details, notes)


@contextmanager
def _left_out_if_refused(what: str, notes: list[str]) -> Iterator[None]:
    try:
        yield
    except OutOfMemoryError:
        raise
    except RasteerError as error:
        notes.append(f"Left out: {what}. {error}")


def _readout_control(trial: Trial) -> pd.DataFrame:
    """A read-out learns many numbers, so it might do as well from any network. On `counting`, length helps little."""
    own = trial.on_built_in("counting") if LIKE_THE_TEMPLATES.is_met(trial.setup.task) else trial
    rows = []
    with own.setup.untrained() as untrained:
        networks = [("trained", own), ("random weights", own.on(untrained))]
        for network, each in steps("The read-out's control", networks):
            run = each.test(fit(each.setup, READOUT).compute().intervention)
            rows.append((network, own.setup.task.name, *mean_accuracy(run.table)))
    return pd.DataFrame(rows, columns=["network", "task", "accuracy", "low", "high"])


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
            fixed = trial.on(replace(empty, weights=fix.weights)) if fix.weights else trial
            try:
                return Tried(_accuracy(trial, fixed, fix), facts | _costs(trial, fixed, fix))
            finally:
                if fix.weights:
                    fix.weights.release()

    settings = {"method": method, "seed": seed, "effort": asdict(trial.effort), "grid": asdict(grid_of(trial))}
    settings |= {"scoring": asdict(trial.scoring), "recipe": Recipe().settings} | setup.task.patching_settings
    return setup.query("baseline", settings, Tried, run).compute()


def _accuracy(trial: Trial, fixed: Trial, fix: Fix) -> pd.DataFrame:
    tables = []
    for own in steps("Testing", every_template(trial)):
        task = own.setup.task
        group = "task" if own is trial else "code" if task.name == "code" else "unseen"
        run = fixed.on(fixed.setup.on_task(fix.prompting(task))).test(fix.intervention)
        tables.append(labelled(run.table, template=task.name, group=group))
        # A line's start often cannot decide whether to close. This leaves only the question of how many.
        if task.name == "code":
            tables.append(labelled(run.among_candidates().table, template=task.name, group=AMONG_CANDIDATES))
    return stacked(tables)


def _costs(trial: Trial, fixed: Trial, fix: Fix) -> dict[str, Any]:
    before = perplexity_cost(trial.setup, UNSTEERED).compute().set_index("text")["before"]
    after = perplexity_cost(fixed.setup, fix.intervention).compute().set_index("text")["after"]
    costs = {f"{genre}_cost": rise for genre, rise in (after / before - 1).items()}
    if closes_brackets(trial.setup.task):
        closes = closings(fixed.setup, fix.intervention).compute().closes
        costs |= {"early_closes": float(closes.mean()), "places": len(closes)}
    return costs


def _summary(runs: list[Tried]) -> dict[str, Any]:
    """Means over the seeds. An accuracy is a mean over sub-tasks, with a 95% interval and the seeds' spread."""
    facts = pd.DataFrame([run.facts for run in runs])
    summary: dict[str, Any] = {"setting": "; ".join(dict.fromkeys(facts.pop("setting"))), "seeds": len(runs)}
    for group, rows in mean_table([run.accuracy for run in runs]).groupby("group", sort=False):
        by_seed = [run.accuracy["accuracy"][rows.index].mean() for run in runs]
        mean = mean_accuracy(rows)
        summary |= {str(group): mean.value, f"{group}_low": mean.low, f"{group}_high": mean.high}
        summary[f"{group}_spread"] = max(by_seed) - min(by_seed)
    summary |= {str(name): mean for name, mean in facts.mean().items()}
    if "places" in summary:
        summary["early_low"], summary["early_high"] = wilson(summary["early_closes"], int(summary.pop("places")))
    return summary | {"numbers": round(summary["numbers"])}


def _beats_simple_fixes(finding: Finding) -> Finding:
    claim = Claim(
        "RaSTEER beats every simple fix at the same limit on cost",
        "at the same limit on cost, a simple fix does about as well as RaSTEER, or better",
    )
    by_place = means_by_place(finding.table, finding.table["template"].iloc[0])
    means = by_place[PLACES["task"]]
    if RASTEER not in means:
        return answered(finding, claim, CANNOT_TELL, ["RaSTEER cannot run here."], means=means_table(by_place))
    rivals = [name for name in (BASELINE, *SIMPLE_FIXES) if name in means]
    reply, lead = beats_all(means, RASTEER, rivals)
    if ahead := [f"“{series_label(name)}”" for name in rivals if is_ahead(means[name], means[RASTEER]) == YES]:
        claim = replace(claim, fails=f"at the same limit on cost, RaSTEER does worse than {listed(ahead)}")
    quoted = list(dict.fromkeys([BASELINE, RASTEER, max(rivals, key=lambda name: means[name].value)]))
    numbers = [f"{mean_name(finding)} on the task: {shares_of(means, quoted)}.", lead]
    if code := by_place.get(PLACES["code"]):
        numbers.append(f"{PLACES['code']}: {shares_of(code, quoted)}.")
    if (control := finding.details.get("readout")) is not None:
        trained, untrained = control["accuracy"]
        numbers.append(
            f"A read-out fitted on {control['task'][0]} reaches {trained:.1%} there, and the same fit on an untrained "
            f"copy {untrained:.1%}."
        )
    return answered(finding, claim, reply, numbers, means=means_table(by_place))


BASELINES = Experiment(
    name="baselines",
    title="Every method",
    question="Does RaSTEER beat token biases, solved examples and a steering vector, at the same limit on cost?",
    origin=EXTENSIONS,
    procedure="We compared RaSTEER with solved examples in the prompt, a steering vector (a difference of mean "
    "residual streams), a LoRA, and fitted token biases, head scales and unembedding rows. Each learned from the "
    "training prompts alone, and the table of methods has the setting that it chose. {plan}",
    run=_try_every_method,
    answer=_beats_simple_fixes,
    cost=Cost(curves=3, tests=10 * EVERY_TEMPLATE, prompts=SCAN + 10 * FIT),
    in_report=False,
)
