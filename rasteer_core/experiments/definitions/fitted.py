"""Experiments on fitted plans: how few heads they need, and how far they carry."""

from functools import partial
from typing import Any

import pandas as pd

from rasteer_core.analyses.fit.fit import LABEL, fit
from rasteer_core.analyses.steer.controls import perplexity_cost
from rasteer_core.engine.progress import steps
from rasteer_core.experiments.answering import Claim, answered, mean_name, shares_of
from rasteer_core.experiments.comparison import CANNOT_TELL, NO, YES, is_ahead
from rasteer_core.experiments.definitions.plans import LIKE_THE_TEMPLATES, across_templates, helps_elsewhere
from rasteer_core.experiments.experiment import EVERY_TEMPLATE, EXTENSIONS, FIT, Cost, Experiment
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.means import means_table, series_means
from rasteer_core.experiments.series import BASELINE
from rasteer_core.experiments.trial import Trial, labelled, stacked
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.recipe import Recipe
from rasteer_core.tasks.corpus import EDITION
from rasteer_core.tasks.task import Task
from rasteer_core.text.labels import counted

_HEAD_BUDGETS = (None, 30, 20, 10)
_FITTED = (
    f"on training prompts, and chosen on dev within a {Recipe().max_cost:.0%} rise in perplexity on prose and code"
)


def _settings(_: Task) -> dict[str, Any]:
    return {"recipe": Recipe().settings, "head_budgets": _HEAD_BUDGETS}


def _costs(trial: Trial, plans: dict[str, Intervention]) -> dict[str, pd.DataFrame]:
    costs = [labelled(perplexity_cost(trial.setup, plan).compute(), series=name) for name, plan in plans.items()]
    return {"perplexity": stacked(costs)}


def _fit_with_fewer_heads(trial: Trial) -> Finding:
    plans = {}
    notes = [LABEL, EDITION]
    for budget in steps("Fitting with fewer heads", _HEAD_BUDGETS):
        found = fit(trial.setup, Recipe(max_heads=budget)).compute()
        series = f"{len(found.scales)} heads" + (" (no limit)" if budget is None else f" (limit {budget})")
        plans[series] = found.intervention
        notes += [] if found.reached else [f"{series}: {found.sentence}"]
    tables = [
        labelled(trial.test(plan).table, series=series, heads=len(plan.scales))
        for series, plan in ({BASELINE: UNSTEERED} | plans).items()
    ]
    return Finding(stacked(tables), _costs(trial, plans), notes)


def _few_are_enough(finding: Finding) -> Finding:
    means = series_means(finding.table)
    heads = finding.table.groupby("series")["heads"].first()
    _, unlimited, *limited = means
    replies = {name: is_ahead(means[unlimited], means[name]) for name in limited if heads[name] < heads[unlimited]}
    enough = [int(heads[name]) for name, falls_short in replies.items() if falls_short == NO]
    few = counted(min(enough), "head") if enough else "few heads"
    claim = Claim(
        f"a fitted plan of {few} does about as well as one with no limit", "every limit on the heads costs accuracy"
    )
    numbers = [f"{mean_name(finding)}: {shares_of(means, list(means))}."]
    if is_ahead(means[unlimited], means[BASELINE]) != YES:
        reply = CANNOT_TELL
        numbers.append("Even with no limit, the fit shows no clear gain.")
    elif enough:
        reply = YES
    else:
        reply = NO if set(replies.values()) == {YES} else CANNOT_TELL
    return answered(finding, claim, reply, numbers, means=means_table({"": means}))


FEW_HEADS = Experiment(
    name="few-heads",
    title="Fitted plans with few heads",
    question="Does a fitted plan do as well with only a few heads?",
    origin=EXTENSIONS,
    procedure=f"A scale for each head was fitted {_FITTED}. We fitted again with at most 30, 20 and 10 heads changed.",
    run=_fit_with_fewer_heads,
    answer=_few_are_enough,
    cost=Cost(prompts=len(_HEAD_BUDGETS) * FIT),
    in_report=False,
    settings=_settings,
)


def _carry_fitted_plans(trial: Trial) -> Finding:
    plans = {}
    notes = [LABEL, "The mix is the paper's template, varied templates and library code from other files.", EDITION]
    for name in steps("Fitting", ("parentheses", "mixed")):
        found = fit(trial.on_built_in(name).setup, Recipe()).compute()
        plans[f"fitted on {name}"] = found.intervention
        notes += [] if found.reached else [f"On {name}: {found.sentence}"]
    return Finding(across_templates(trial, {BASELINE: UNSTEERED} | plans), _costs(trial, plans), notes)


FITTED_TRANSFER = Experiment(
    name="fitted-transfer",
    title="Fitted plans on unseen text",
    question="Does a plan fitted on a mix of templates and code help on other templates and other code?",
    origin=EXTENSIONS,
    procedure=f"A scale for each head was fitted {_FITTED}: once for the paper's template, and once for a mix. We "
    "tested both plans on the task, on other templates and on lines of library code.",
    run=_carry_fitted_plans,
    answer=partial(helps_elsewhere, "fitted on mixed"),
    cost=Cost(tests=3 * EVERY_TEMPLATE, prompts=3.5 * FIT),
    needs=[LIKE_THE_TEMPLATES],
    in_report=False,
    settings=_settings,
)
