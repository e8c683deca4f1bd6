"""Experiments on what this project adds to the paper: fitted plans and guarded generation."""

from dataclasses import replace
from typing import Any

import numpy as np

from rasteer_core.analyses.explain.line import LINE_TOKENS, finish_lines
from rasteer_core.analyses.fit.fit import LABEL, fit
from rasteer_core.analyses.steer.controls import perplexity_cost
from rasteer_core.analyses.steer.evaluation import accuracy_table
from rasteer_core.engine.progress import steps
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.objections import across_templates
from rasteer_core.experiments.trial import BASELINE, Trial, labelled, stacked
from rasteer_core.intervention import UNSTEERED
from rasteer_core.method.recipe import Recipe
from rasteer_core.tasks.corpus import EDITION
from rasteer_core.tasks.registry import load_task

HEAD_BUDGETS = (None, 30, 20, 10)


def fit_settings() -> dict[str, Any]:
    return {"recipe": Recipe().settings, "head_budgets": HEAD_BUDGETS}


def few_heads(trial: Trial) -> Finding:
    tables, costs, notes = [labelled(trial.test(UNSTEERED).table, series=BASELINE)], [], [LABEL, EDITION]
    for budget in steps("Fitting with fewer heads", HEAD_BUDGETS):
        found = fit(trial.setup, Recipe(max_heads=budget)).compute()
        plan = found.intervention
        series = f"{len(plan.scales)} heads" + (" (no limit)" if budget is None else f" (limit {budget})")
        tables.append(labelled(trial.test(plan).table, series=series))
        costs.append(labelled(perplexity_cost(trial.setup, plan).compute(), series=series))
        notes += [] if found.reached else [f"{series}: {found.sentence}"]
    table = stacked(tables)
    return Finding(table, {"perplexity": stacked(costs)}, notes)


def fitted_transfer(trial: Trial) -> Finding:
    plans = {BASELINE: UNSTEERED}
    notes = [
        LABEL,
        "The mix is the paper's template, varied templates and library code. No other template or file is in it.",
    ]
    for name in steps("Fitting", ("parentheses", "mixed")):
        fitted = fit(trial.setup.on_task(load_task(name, trial.setup.seed)), Recipe()).compute()
        plans[f"fitted on {name}"] = fitted.intervention
        notes += [] if fitted.reached else [f"On {name}: {fitted.sentence}"]
    found = across_templates(trial, plans, notes)
    costs = [
        labelled(perplexity_cost(trial.setup, plan).compute(), series=name) for name, plan in plans.items() if plan
    ]
    return replace(found, details={"perplexity": stacked(costs)} if costs else {})


def guard(trial: Trial) -> Finding:
    setup = trial.setup
    rows = setup.encoded.split("test", trial.effort.test_limit)
    prompts = [setup.text_task.examples[row.example].prompt for row in rows]
    subtask_of = np.array([row.subtask for row in rows])
    plan, note = trial.plan()
    tables = []
    runs = [(BASELINE, UNSTEERED, False), ("always steered", plan, False), ("guarded", plan, True)]
    for series, intervention, guarded in steps("Finishing lines", runs):
        balanced = np.array([line.balanced for line in finish_lines(setup, prompts, intervention, guarded)])
        tables.append(labelled(accuracy_table(balanced, subtask_of, setup.task.subtasks), series=series))
    table = stacked(tables)
    meaning = f"A line counts if its brackets balance at the statement's end, or after {LINE_TOKENS} tokens."
    return Finding(table, notes=[note, meaning])
