"""What several steps draw on: the lesson's own plan and board, and the depth at which a run does worst."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rasteer_core.analyses.common.query import Derivation, derived
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.explain.board import Grid, board_view, drawable_rows, point_of, whole_board
from rasteer_core.analyses.explain.prediction import predict
from rasteer_core.analyses.mechanism.figures import two_distributions
from rasteer_core.analyses.mechanism.separation import AnswerPair
from rasteer_core.analyses.mechanism.survey import Survey
from rasteer_core.analyses.scan.scan import scan
from rasteer_core.analyses.steer.evaluation import Outcomes, opening_example
from rasteer_core.engine.models.catalog import PAPER_MODELS, SMALL_MODELS
from rasteer_core.intervention import Intervention
from rasteer_core.method.intervals import is_significant
from rasteer_core.method.steering import steer_top
from rasteer_core.method.verdict import LADDER
from rasteer_core.teaching.lesson.figures import separation_against_prior
from rasteer_core.teaching.lesson.step import Figure
from rasteer_core.text.labels import listed, quoted, short_name, token_label

TOP_K, SCALE = LADDER[0]
# The accuracy from which a model is "nearly always" right.
NEARLY_ALWAYS = 0.95


def model_title(setup: Setup) -> str:
    return (SMALL_MODELS | PAPER_MODELS).get(setup.name, short_name(setup.name)).partition(" · ")[0]


def opening_question(setup: Setup) -> str:
    return f"When does {model_title(setup)} close the wrong number of parentheses, and why?"


def lesson_plan(setup: Setup) -> Derivation[Intervention]:
    return steer_top((yield from scan(setup)).rank().of_kind("heads"), TOP_K, SCALE)


@derived
def lesson_board(setup: Setup) -> Derivation[dict[str, Any]]:
    """The opening prompt, unsteered, with every setting of the sliders. Token biases come a step later."""
    ask = Ask((yield from opening_example(setup)).prompt)
    grid = Grid(ask, (yield from scan(setup)).rank().of_kind("heads"))
    unsteered = yield from predict(setup, ask)
    rows = yield from whole_board(setup, grid)
    return {"view": board_view(setup, grid, unsteered, 0, SCALE, point_of(unsteered), {}), "rows": drawable_rows(rows)}


@dataclass(frozen=True)
class WorstDepth:
    depth: int
    accuracy: float
    # What the model says most often when it is wrong there.
    usual_mistake: str | None
    # The place, among a survey's pairs, of the one that sets this depth against the neighbour on the mistake's side.
    pair: int

    @property
    def miscounts(self) -> bool:
        return set(self.usual_mistake or "") == {")"}


def worst_depth(run: Outcomes) -> WorstDepth:
    """Of depths that tie, the deepest."""
    accuracy = list(run.accuracy.values())
    place = min(reversed(range(len(accuracy))), key=accuracy.__getitem__)
    mistakes = Counter(run.said[index] for index in np.flatnonzero((run.subtask_of == place) & ~run.correct))
    usual = max(mistakes, key=mistakes.__getitem__, default=None)
    closes_too_many = (usual or "").startswith(")" * (place + 2))
    pair = place if closes_too_many else place - 1
    return WorstDepth(place + 1, accuracy[place], usual, max(0, min(pair, len(accuracy) - 2)))


def depths_of(pair: AnswerPair) -> str:
    return f"depth {len(pair.first)} from depth {len(pair.second)}"


def favoured(pair: AnswerPair) -> str:
    return quoted(pair.first if pair.prior > 0 else pair.second)


def by_depth(accuracy: Iterable[float]) -> str:
    return listed([f"{share:.0%} at depth {depth}" for depth, share in enumerate(accuracy, 1)])


def comparison(run: Outcomes, other: Outcomes) -> int:
    """1 if the run is right more often than the other, -1 if less, and 0 if a sign test cannot tell."""
    wins = int((run.correct & ~other.correct).sum())
    losses = int((other.correct & ~run.correct).sum())
    return int(np.sign(wins - losses)) if is_significant(wins, losses) else 0


def heaps_figure(surveyed: Survey, number: int, side: str = "Unsteered") -> Figure:
    pair = surveyed.pairs[number]
    answers = [token_label(pair.first), token_label(pair.second)]
    kinds = [f"Depth {len(pair.first)}", f"Depth {len(pair.second)}"]
    runs = {side: (pair, surveyed.held_out[2 * number : 2 * number + 2])}
    return Figure(
        f"{side}. Each bar counts test prompts by their margin. Right of the grey line the model picks "
        f"{quoted(pair.first)}, and left of it {quoted(pair.second)}. The share that is right is over both depths, so "
        "always giving one answer scores 50%. The slider takes the prior away, which moves both heaps alike.",
        partial(two_distributions, runs, answers, kinds),
    )


def balance_figure(surveyed: Survey) -> Figure:
    pairs = {f"Depth {len(pair.first)}<br>against {len(pair.second)}": pair for pair in surveyed.pairs}
    return Figure(
        "Unsteered, at every depth. Up is towards more parentheses, and down towards fewer. The two bars add up to "
        "the average margin on the deeper prompts. Where they cancel, the model gets about half of those right.",
        partial(separation_against_prior, pairs),
    )
