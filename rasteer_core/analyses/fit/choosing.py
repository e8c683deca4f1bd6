"""Of the biases or read-outs that `output_layer` fits, the one that does best on dev within the limit on cost."""

from dataclasses import replace

import numpy as np

from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.fit import passes
from rasteer_core.analyses.fit.cost import dev_text, unsteered_loss
from rasteer_core.analyses.fit.search import WORTHWHILE, Check, Search
from rasteer_core.analyses.steer.controls import WINDOW_TOKENS, text_windows
from rasteer_core.engine.progress import stage
from rasteer_core.errors import RasteerError
from rasteer_core.method.row import Row
from rasteer_core.tasks.corpus import GENRES

_TRAIN_WINDOWS = 16
# Training rows for each dev row. A read-out has far more numbers to learn.
_BIAS_ROWS = 2
_READOUT_ROWS = 3.5
# A sub-task with no mistakes counts as having this many, since it must be kept as it is.
_LEAST_NEED = 0.1
# What a stronger setting must gain on dev. A read-out's cost rises steeply for its last few prompts.
_LEAST_GAIN = {"biases": 1e-9, "readout": WORTHWHILE - 1e-9}
_STAGES = {"biases": "Fitting token biases", "readout": "Fitting the read-out"}


def with_best_output(search: Search, check: Check, learn: str) -> Check:
    """The check's scales with the best "biases" or "readout". The check as it is competes too."""
    setup = search.setup
    scaling = check.intervention.inside
    named, unnamed = _candidates(setup)
    outputs = passes.outputs.Outputs(setup.runner, scaling, named, unnamed)
    dev = setup.encoded.split("dev", search.dev_limit)
    general = [text for genre in GENRES for text in text_windows(setup, genre, "train", _TRAIN_WINDOWS, WINDOW_TOKENS)]
    with stage(_STAGES[learn], 3) as progress:
        judge = outputs.judge(dev)
        losses = {genre: outputs.loss(windows) for genre, windows in dev_text(setup).items()}
        progress.advance(1)
        if learn == "biases":
            train = setup.encoded.split("train", _BIAS_ROWS * search.dev_limit)
        else:
            train = _where_needed(setup, _READOUT_ROWS * search.dev_limit, _by_subtask(setup, dev, judge(scaling)))
        plans = list(outputs.plans(learn, train, general)) if named else []
    before = unsteered_loss(setup) if scaling else {genre: loss(scaling) for genre, loss in losses.items()}
    best = None
    trials = []
    for setting, plan in [(None, check.intervention), *plans]:
        accuracy = _by_subtask(setup, dev, judge(plan))
        cost = {genre: float(np.expm1(loss(plan) - before[genre])) for genre, loss in losses.items()}
        tried = replace(check, intervention=plan, accuracy=accuracy, cost=cost)
        is_affordable = max(cost.values()) <= search.recipe.allowed_cost
        if best is None or (is_affordable and tried.mean >= best.mean + _LEAST_GAIN[learn]):
            best = tried
        if setting:
            trials.append((setting, tried, is_affordable))
    assert best is not None
    search.trials = [
        {**setting._asdict(), "dev_accuracy": tried.mean, "dev_cost": max(tried.cost.values()), "chosen": tried is best}
        for setting, tried, _ in trials
    ]
    search.used |= {"output_prompts": len(train), "output_tokens": sum(len(window) - 1 for window in general)}
    return replace(best, held_back=check.held_back or not all(is_affordable for *_, is_affordable in trials))


def _by_subtask(setup: Setup, rows: list[Row], correct: np.ndarray) -> dict[str, float]:
    subtask_of = np.array([row.subtask for row in rows])
    names = setup.task.subtasks
    return {names[number]: float(correct[subtask_of == number].mean()) for number in np.unique(subtask_of)}


def _where_needed(setup: Setup, mean_count: float, accuracy: dict[str, float]) -> list[Row]:
    """A sample of the training rows, shared among the sub-tasks by how often the model is wrong on them."""
    needs = np.array([1 - accuracy.get(name, 0.0) + _LEAST_NEED for name in setup.task.subtasks])
    left = np.ceil(mean_count * needs / needs.mean())
    rows = []
    for row in setup.encoded.sample("train"):
        left[row.subtask] -= 1
        if left[row.subtask] >= 0:
            rows.append(row)
    return rows


def _candidates(setup: Setup) -> tuple[dict[str, int], list[int]]:
    """Every token of any answer: by text, and apart those that their text does not name, such as part of a character."""
    named = {}
    unnamed = []
    for token in sorted(setup.encoded.candidates):
        text = setup.tokenizer.decode([token])
        try:
            is_named = bool(text) and setup.tokenizer.token_of(text) == token
        except RasteerError:
            is_named = False
        if is_named:
            named[text] = token
        else:
            unnamed.append(token)
    return named, unnamed
