"""What a gain must be set against: random components at the same scales, and the cost on general text."""

from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from rasteer_core.backend.packing import Tokens
from rasteer_core.components import Component, Shape
from rasteer_core.progress import steps
from rasteer_core.steering.evaluation import Outcomes, accuracy_table, outcomes
from rasteer_core.steering.intervals import wilson
from rasteer_core.store.results import digest
from rasteer_core.tasks.corpus import GENRES, passages
from rasteer_core.workbench import Result, Workbench

WINDOW_TOKENS = 64
WINDOWS = 16
# Random draws beside an accuracy. Dev follows the sliders, so it gets one.
DRAWS = {"dev": 1, "test": 3}


def random_scales(shape: Shape, scales: dict[str, float], seed: int) -> dict[str, float]:
    """The same scales on as many heads and neurons, drawn from all that the model has."""
    drawn = {}
    for kind in ("head", "neuron"):
        own = [scale for name, scale in scales.items() if Component.parse(name).kind == kind]
        width = shape.width(kind)
        order = np.random.RandomState(seed).permutation(shape.layers * width) if own else np.array([])
        for place, scale in zip(order.tolist(), sorted(own), strict=False):
            drawn[Component(place // width, kind, place % width).name] = scale
    return drawn


def random_control(
    bench: Workbench, scales: dict[str, float], split: str, draws: int, limit: int | None = None
) -> pd.DataFrame:
    """Accuracy averaged over the draws, with its interval and the lowest and highest draw."""
    tables = [
        outcomes(bench, random_scales(bench.shape, scales, seed), split, limit).table
        for seed in steps("Steering random components", range(draws))
    ]
    accuracy = np.stack([table["accuracy"] for table in tables])
    low, high = zip(*map(wilson, accuracy.mean(0), tables[0]["n"]), strict=True)
    return tables[0].assign(
        accuracy=accuracy.mean(0), low=low, high=high, lowest_draw=accuracy.min(0), highest_draw=accuracy.max(0)
    )


def most_common_answer(bench: Workbench, run: Outcomes) -> pd.DataFrame:
    """Accuracy on the run's prompts of always giving the training split's most common answer."""
    usual = Counter(example.answer for example in bench.task.split("train")).most_common(1)[0][0]
    correct = np.array([bench.task.examples[index].answer == usual for index in run.example])
    return accuracy_table(correct, run.subtask_of, run.subtasks)


def text_windows(bench: Workbench, genre: str, split: str, count: int, length: int) -> list[Tokens]:
    tokenizer = bench.model.tokenizer
    length = min(length, tokenizer.context_length)
    return [tokenizer.encode(text, bos=bench.bos)[:length] for text in passages(genre, split)[:count]]


@dataclass(frozen=True)
class Loss(Result):
    nats: float


@cache
def _text_fingerprint(genre: str) -> str:
    """The text comes with Python, and so differs from one version to the next."""
    return digest(passages(genre, "test"))


def _loss(bench: Workbench, scales: dict[str, float], genre: str, windows: int) -> float:
    def compute() -> Loss:
        from rasteer_core.backend.inference import mean_loss

        return Loss(mean_loss(bench.model, text_windows(bench, genre, "test", windows, WINDOW_TOKENS), scales))

    settings = {"scales": scales, "text": _text_fingerprint(genre), "windows": [windows, WINDOW_TOKENS]}
    return bench.cached("loss", settings, Loss, compute).nats


def perplexity_cost(bench: Workbench, scales: dict[str, float], windows: int = WINDOWS) -> pd.DataFrame:
    """Perplexity on held-out prose and code, before and after, and its relative change."""
    rows = []
    for genre in steps("Measuring perplexity", GENRES):
        before, after = (float(np.exp(_loss(bench, each, genre, windows))) for each in ({}, scales))
        rows.append((genre, before, after, after / before - 1))
    return pd.DataFrame(rows, columns=["text", "before", "after", "change"])
