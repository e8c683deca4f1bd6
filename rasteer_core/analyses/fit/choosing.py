"""Of the biases or read-outs that `output_layer` fits, the one that does best on dev within the limit on cost."""

from dataclasses import replace

import numpy as np

from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.fit import passes
from rasteer_core.analyses.fit.cost import dev_text, unsteered_loss
from rasteer_core.analyses.fit.search import Check, Search
from rasteer_core.analyses.steer.controls import text_windows
from rasteer_core.engine.progress import stage
from rasteer_core.errors import RasteerError
from rasteer_core.intervention import Intervention
from rasteer_core.method.row import Row
from rasteer_core.tasks.corpus import GENRES

_TRAIN_WINDOWS = 16
# Training rows for each dev row. A read-out has far more numbers to learn.
_TRAIN_ROWS = {"biases": 2, "readout": 3}
# The accuracy that all of the allowed cost must buy. A read-out's cost rises steeply for its last few prompts, and
# most on text that it never saw.
_PRICE = {"biases": 0.0, "readout": 0.04}
_STAGES = {"biases": "Fitting token biases", "readout": "Fitting the read-out"}


def with_best_output(search: Search, check: Check, learn: str) -> Check:
    """The check's scales with the best "biases" or "readout". The check as it is competes too."""
    setup = search.setup
    scaling = check.intervention.inside
    named, unnamed = _candidates(setup)
    outputs = passes.outputs.Outputs(setup.runner, scaling, named, unnamed)
    train = setup.encoded.split("train", _TRAIN_ROWS[learn] * search.dev_limit)
    dev = setup.encoded.split("dev", search.dev_limit)
    general = [text for genre in GENRES for text in text_windows(setup, genre, "train", _TRAIN_WINDOWS)]
    with stage(_STAGES[learn], 3) as progress:
        judge = outputs.judge(dev)
        losses = {genre: outputs.loss(windows) for genre, windows in dev_text(setup).items()}
        progress.advance(1)
        plans = list(outputs.plans(learn, train, general)) if named else []
    before = unsteered_loss(setup) if scaling else {genre: loss(scaling) for genre, loss in losses.items()}
    allowed = search.recipe.allowed_cost

    def checked(plan: Intervention) -> Check:
        cost = {genre: float(np.expm1(loss(plan) - before[genre])) for genre, loss in losses.items()}
        return replace(check, intervention=plan, accuracy=_by_subtask(setup, dev, judge(plan)), cost=cost)

    tried = {setting: checked(plan) for setting, plan in plans}
    affordable = [each for each in tried.values() if each.worst_cost <= allowed]
    best = max(
        [checked(check.intervention), *affordable],
        key=lambda each: round(each.mean - _PRICE[learn] * max(0, each.worst_cost) / allowed, 12),
    )
    search.trials = [
        {**setting._asdict(), "dev_accuracy": each.mean, "dev_cost": each.worst_cost, "chosen": each is best}
        for setting, each in tried.items()
    ]
    search.used |= {"output_prompts": len(train), "output_tokens": sum(len(window) - 1 for window in general)}
    return replace(best, held_back=check.held_back or len(affordable) < len(tried))


def _by_subtask(setup: Setup, rows: list[Row], correct: np.ndarray) -> dict[str, float]:
    subtask_of = np.array([row.subtask for row in rows])
    names = setup.task.subtasks
    return {names[number]: float(correct[subtask_of == number].mean()) for number in np.unique(subtask_of)}


def _candidates(setup: Setup) -> tuple[dict[str, int], list[int]]:
    """The answers' tokens by text, and those that their text does not name, such as part of a character."""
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
