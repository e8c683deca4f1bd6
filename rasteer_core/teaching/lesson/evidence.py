"""What several steps draw on: the lesson's own plan and board, and where and why a run fails."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rasteer_core.analyses.common.query import Derivation, derived
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.explain.board import Grid, board_view, drawable_rows, point_of, whole_board
from rasteer_core.analyses.explain.prediction import predict
from rasteer_core.analyses.mechanism.separation import DOES_NOT_SEPARATE, OUTWEIGHED, AnswerPair
from rasteer_core.analyses.scan.scan import scan
from rasteer_core.analyses.steer.evaluation import Outcomes, opening_example
from rasteer_core.engine.models.catalog import PAPER_MODELS, SMALL_MODELS
from rasteer_core.intervention import Intervention
from rasteer_core.method.steering import steer_top
from rasteer_core.method.verdict import LADDER
from rasteer_core.tasks.registry import DEFAULT_TASK, load_task
from rasteer_core.teaching.challenges import closers_in
from rasteer_core.text.labels import listed, quoted, short_name

TOP_K, SCALE = LADDER[0]
# The accuracy from which a model is "nearly always" right.
NEARLY_ALWAYS = 0.95


def is_lessons_task(setup: Setup) -> bool:
    return setup.task.identity == load_task(DEFAULT_TASK, setup.seed).identity


def model_title(setup: Setup) -> str:
    return (SMALL_MODELS | PAPER_MODELS).get(setup.name, short_name(setup.name)).partition(" · ")[0]


def opening_question(setup: Setup) -> str:
    return f"When does {model_title(setup)} close the wrong number of parentheses, and why?"


def lesson_plan(setup: Setup) -> Derivation[Intervention]:
    return steer_top((yield from scan(setup)).rank().of_kind("heads"), TOP_K, SCALE)


@derived
def lesson_board(setup: Setup) -> Derivation[dict[str, Any]]:
    """The opening prompt, unsteered, with every setting of the sliders. Token biases come later."""
    ask = Ask((yield from opening_example(setup)).prompt)
    grid = Grid(ask, (yield from scan(setup)).rank().of_kind("heads"))
    unsteered = yield from predict(setup, ask)
    rows = yield from whole_board(setup, grid)
    return {"view": board_view(setup, grid, unsteered, 0, SCALE, point_of(unsteered), {}), "rows": drawable_rows(rows)}


@dataclass(frozen=True)
class Failure:
    depth: int
    accuracy: float
    # What the model says most often when it is wrong there.
    usual_mistake: str
    # The place, among a survey's pairs, of the one that sets this depth against the neighbour on the mistake's side.
    pair: int


def failures(run: Outcomes) -> list[Failure]:
    """Each depth at which the run is not nearly always right, the shallowest first."""
    found = []
    for place, accuracy in enumerate(run.accuracy.values()):
        if accuracy < NEARLY_ALWAYS:
            mistakes = Counter(run.said[index] for index in np.flatnonzero((run.subtask_of == place) & ~run.correct))
            usual = mistakes.most_common(1)[0][0]
            pair = place if closers_in(usual) > place + 1 else place - 1
            found.append(Failure(place + 1, accuracy, usual, max(0, min(pair, len(run.accuracy) - 2))))
    return found


def why_it_fails(failure: Failure, pair: AnswerPair) -> str:
    """The prior is blamed only where it is against this depth, and taking it away would help."""
    start = f"At depth {failure.depth}"
    if not closers_in(failure.usual_mistake):
        return f"{start} its usual mistake is no miscount: it says {quoted(failure.usual_mistake)}."
    if pair.finding == DOES_NOT_SEPARATE:
        return f"{start} these prompts do not show that it can tell {quoted(pair.first)} from {quoted(pair.second)}."
    is_against = (pair.prior < 0) == (failure.depth == len(pair.first))
    if pair.finding != OUTWEIGHED or not is_against:
        return f"{start} its lean between {quoted(pair.first)} and {quoted(pair.second)} does not explain its mistakes."
    size = abs(pair.prior) / pair.separation
    strength = "outweighs" if size > 1.25 else "about cancels" if size > 0.8 else "cancels part of"
    return (
        f"{start} it fails because it leans towards {quoted(pair.first if pair.prior > 0 else pair.second)}: "
        f"a prior of {pair.prior:+.2f} {strength} a separation of {pair.separation:.2f}."
    )


def at_depths(depths: Sequence[int]) -> str:
    """A longer run is given by its ends, so that a sentence holds few numbers."""
    if len(depths) > 2 and len(depths) == depths[-1] - depths[0] + 1:
        return f"at depths {depths[0]} to {depths[-1]}"
    return f"at depth{'s' * (len(depths) > 1)} {listed([*map(str, depths)])}"


def what_is_left(run: Outcomes) -> str:
    depths = [failure.depth for failure in failures(run)]
    return f"still fails {at_depths(depths)}" if depths else "is nearly always right at every depth"


def varied(setup: Setup) -> Setup:
    """Lines whose length does not give their depth away, as the lesson's own do."""
    return setup.on_task(load_task("counting", setup.seed))
