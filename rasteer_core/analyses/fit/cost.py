"""The cost that a fit is held to: the rise in perplexity on dev prose and code."""

from dataclasses import dataclass

import numpy as np

from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.steer.controls import text_windows
from rasteer_core.engine import lazy
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.row import Tokens
from rasteer_core.tasks.corpus import GENRES

_DEV_WINDOWS = 8


@dataclass(frozen=True, eq=False)
class DevLoss(Result):
    nats: dict[str, float]


def dev_text(setup: Setup) -> dict[str, list[Tokens]]:
    return {genre: text_windows(setup, genre, "dev", _DEV_WINDOWS) for genre in GENRES}


def unsteered_loss(setup: Setup) -> dict[str, float]:
    """It stays in memory, since the text comes with Python and may be another in the next process."""
    query = setup.query("dev-loss", {}, DevLoss, lambda: DevLoss(_loss(setup, UNSTEERED)), on_disk=False)
    return query.compute().nats


def dev_cost(setup: Setup, intervention: Intervention) -> dict[str, float]:
    if not intervention:
        return dict.fromkeys(GENRES, 0.0)
    before = unsteered_loss(setup)
    return {genre: float(np.expm1(loss - before[genre])) for genre, loss in _loss(setup, intervention).items()}


def _loss(setup: Setup, intervention: Intervention) -> dict[str, float]:
    texts = dev_text(setup)
    return {genre: lazy.predicting.mean_loss(setup.runner, text, intervention) for genre, text in texts.items()}
