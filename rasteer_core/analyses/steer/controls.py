"""What a gain must be set against: random components at the same scales, and the cost on general text."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from rasteer_core.analyses.common import migrations
from rasteer_core.analyses.common.query import Derivation, Query, derived, gather
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.steer.crossing import require_factors
from rasteer_core.analyses.steer.evaluation import mean_table, outcomes
from rasteer_core.engine import lazy
from rasteer_core.engine.models.packing import Tokens
from rasteer_core.engine.progress import steps
from rasteer_core.engine.store.cache import digest, model_prefix
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.steering import on_random_components
from rasteer_core.tasks.corpus import GENRES, passages

WINDOW_TOKENS = 64
WINDOWS = 16
# Random draws beside an accuracy. Dev follows the sliders, so it gets one.
DRAWS = {"dev": 1, "test": 3, "all": 3}


@derived
def random_control(
    setup: Setup, intervention: Intervention, split: str, draws: int, limit: int | None = None, by: str | None = None
) -> Derivation[pd.DataFrame]:
    """Accuracy averaged over the draws, with its interval and the lowest and highest draw."""
    require_factors(setup.task, by)
    tables = []
    for seed in steps("Steering random components", range(draws)):
        run = yield from outcomes(setup, on_random_components(setup.shape, intervention, seed), split, limit)
        tables.append(run.by_factor(setup.task.examples, by).table)
    accuracy = np.stack([table["accuracy"] for table in tables])
    return mean_table(tables).assign(lowest_draw=accuracy.min(0), highest_draw=accuracy.max(0))


def text_windows(setup: Setup, genre: str, split: str, count: int) -> list[Tokens]:
    tokenizer = setup.tokenizer
    length = min(WINDOW_TOKENS, tokenizer.context_length)
    return [tokenizer.encode(text, bos=setup.bos)[:length] for text in passages(genre, split)[:count]]


@dataclass(frozen=True)
class Loss(Result):
    nats: float
    genre: str | None = None


@cache
def text_fingerprint(genre: str) -> str:
    """The text comes with Python, and so differs from one version to the next."""
    return digest(passages(genre, "test"))


def _loss_settings(intervention: Intervention, text: str, windows: int) -> dict[str, Any]:
    return intervention.settings | {"text": text, "windows": [windows, WINDOW_TOKENS]}


def _loss(setup: Setup, intervention: Intervention, genre: str, windows: int) -> Query[Loss]:
    def run() -> Loss:
        text = text_windows(setup, genre, "test", windows)
        return Loss(lazy.predicting.mean_loss(setup.runner, text, intervention), genre)

    return setup.query("loss", _loss_settings(intervention, text_fingerprint(genre), windows), Loss, run)


def _from_another_python(setup: Setup, intervention: Intervention, windows: int) -> dict[str, list[Loss]] | None:
    """For each genre, stored losses before and after on one text, whichever release of Python it came with."""
    entries = [setup.store.get(key, Loss) for key in setup.store.disk.keys(f"{model_prefix(setup.name)}loss/")]

    def by_text(wanted: Intervention) -> dict[str, Loss]:
        texts = ((entry.provenance["settings"]["text"], entry) for entry in entries if entry)
        return {
            text: entry
            for text, entry in texts
            if entry.provenance == setup.provenance("loss", _loss_settings(wanted, text, windows))
        }

    before = by_text(UNSTEERED)
    pairs: dict[str, list[Loss]] = {}
    for place, (text, after) in enumerate(by_text(intervention).items()):
        if text in before:
            pairs.setdefault(migrations.genre_of(after.genre, place, GENRES), [before[text], after])
    return pairs if pairs.keys() == set(GENRES) else None


@derived
def perplexity_cost(setup: Setup, intervention: Intervention, windows: int = WINDOWS) -> Derivation[pd.DataFrame]:
    """Perplexity on held-out prose and code, before and after, and its relative change."""
    queries = {
        genre: gather(*(_loss(setup, side, genre, windows) for side in (UNSTEERED, intervention))) for genre in GENRES
    }
    can_measure = setup.weights.at_hand or all(query.stored() for query in queries.values())
    imported = None if can_measure else _from_another_python(setup, intervention, windows)
    rows = []
    for genre in steps("Measuring perplexity", GENRES):
        losses = imported[genre] if imported else (yield from queries[genre])
        before, after = (float(np.exp(loss.nats)) for loss in losses)
        rows.append((genre, before, after, after / before - 1))
    return pd.DataFrame(rows, columns=["text", "before", "after", "change"])
