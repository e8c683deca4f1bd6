"""The simplest rival to any plan, and the harm that a push towards closers can do."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool

from rasteer_core.analyses.common.query import Derivation, Query, derived
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.fit.fit import BIASES_ALONE, fit
from rasteer_core.analyses.steer.controls import text_fingerprint, text_windows
from rasteer_core.analyses.steer.evaluation import Evaluation, evaluate
from rasteer_core.engine import lazy
from rasteer_core.engine.progress import stage
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.intervals import wilson
from rasteer_core.method.row import Tokens
from rasteer_core.tasks.brackets import read_brackets
from rasteer_core.tasks.task import Task

_PLACES = 300
_WINDOWS_SEARCHED = 400
_CLOSERS = tuple(")]}")


def can_be_fitted(task: Task) -> bool:
    return bool(task.split("train") and task.split("dev"))


def closes_brackets(task: Task) -> bool:
    return all(answer.startswith(_CLOSERS) for answer in task.answers)


@derived
def token_biases(setup: Setup, split: str, limit: int | None = None, by: str | None = None) -> Derivation[Evaluation]:
    """Accuracy under the best biases alone: fitted on train and chosen on dev, within the usual cost."""
    fitted = yield from fit(setup, BIASES_ALONE)
    return (yield from evaluate(setup, fitted.intervention, split, limit, by))


@dataclass(frozen=True, eq=False)
class Closings(Result):
    closes: Bool[np.ndarray, " place"]


def open_places(setup: Setup) -> list[Tokens]:
    """Held-out code, cut wherever a bracket is open and what really follows is no closer."""
    tokenizer = setup.tokenizer
    places: list[Tokens] = []
    for window in text_windows(setup, "code", "test", _WINDOWS_SEARCHED):
        texts = tokenizer.texts(window)
        for end in range(2, len(window)):
            brackets = read_brackets("".join(texts[:end]))
            is_code = not (brackets.ends_in_string or brackets.ends_in_comment)
            if brackets.closers and is_code and not "".join(texts[end:]).lstrip().startswith(_CLOSERS):
                places.append(window[:end])
        if len(places) >= _PLACES:
            break
    return places[:_PLACES]


def closings(setup: Setup, intervention: Intervention) -> Query[Closings]:
    def run() -> Closings:
        requests = [(place, intervention) for place in open_places(setup)]
        with stage("Counting early closes"):
            said = lazy.forward.read_logits(setup.runner, requests, lambda _, logits: int(logits.argmax()))
        return Closings(np.array([text.lstrip().startswith(_CLOSERS) for text in setup.tokenizer.texts(said)], bool))

    settings = intervention.settings | {"text": text_fingerprint("code"), "places": _PLACES}
    return setup.query("closings", settings, Closings, run)


@derived
def early_closes(setup: Setup, intervention: Intervention) -> Derivation[pd.DataFrame]:
    """The share of those places where the model's top token closes a bracket, before and after."""
    before = (yield from closings(setup, UNSTEERED)).closes
    after = (yield from closings(setup, intervention)).closes
    low, high = wilson(float(after.mean()), len(after))
    return pd.DataFrame(
        [{"places": len(after), "before": before.mean(), "after": after.mean(), "low": low, "high": high}]
    )
