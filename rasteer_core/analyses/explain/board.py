"""One prompt under every top-k and scale, from real forwards: what the steering board draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rasteer_core.analyses.common.query import Derivation, Query, derived
from rasteer_core.analyses.common.question import Ask, encode_ask
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.explain import migrations
from rasteer_core.analyses.explain.prediction import Prediction, predict, said_in, watched_in
from rasteer_core.components import Component
from rasteer_core.engine import lazy
from rasteer_core.engine.progress import steps
from rasteer_core.engine.store.cache import digest
from rasteer_core.intervention import Intervention, Readout
from rasteer_core.method.judge import Judgement
from rasteer_core.method.row import Row
from rasteer_core.method.steering import steer_top
from rasteer_core.text.labels import printable, short_name, visible

MAX_TOP_K = 60
BOARD_SCALES = tuple(round(1 + step / 20, 2) for step in range(1, 21))
_STRENGTHS = tuple(step / 20 for step in range(21))


@dataclass(frozen=True)
class Grid:
    """The plans of a board: the top k of `order` at each scale, with the scales set by hand and a read-out."""

    ask: Ask
    order: Sequence[Component]
    by_hand: Mapping[str, float] = field(default_factory=dict)
    readout: Readout = field(default_factory=dict)

    def intervention(self, k: int, scale: float) -> Intervention:
        scales = {**steer_top(self.order, k, scale).scales, **self.by_hand}
        changes = {name: float(factor) for name, factor in scales.items() if factor != 1}
        return Intervention(changes, readout=dict(self.readout))

    def settings(self, **more: Any) -> dict[str, Any]:
        order = [component.name for component in self.order[:MAX_TOP_K]]
        if self.readout:
            more["readout"] = self.intervention(0, 1).settings["readout"]
        return self.ask.settings(order=order, by_hand=dict(self.by_hand), **more)

    def name(self, setup: Setup) -> str:
        """By this the browser knows which board some rows belong to."""
        return digest([repr(setup), self.settings()])


class Point(NamedTuple):
    """`shares` are the probabilities of the unsteered prediction's candidates."""

    margin: float
    said: str | None
    right: bool | None
    shares: Sequence[float] | None
    # In a row, what the browser needs to add token biases with no forward. See `_contenders`.
    contenders: Sequence[Any] | None = None


@dataclass(frozen=True, eq=False)
class BoardRow(Result):
    """One scale with a point for every k from 0, or a point for every strength of a remedy."""

    points: list[Any]
    roles: list[str] = field(default_factory=list)

    @cached_property
    def drawable(self) -> list[Any]:
        """The roles follow the last point."""
        return [*map(drawable, self.points), self.roles]


def _point(margin: float, said: str, is_right: bool | None, candidates: list[list[Any]]) -> Point:
    # Significant digits, since both answers of a forced choice can be far below 1%.
    return Point(round(margin, 4), said, is_right, [float(f"{share:.3g}") for _, _, share in candidates])


def _contenders(setup: Setup, judgement: Judgement, unsteered: Prediction) -> list[Any] | None:
    """The candidates' log-probabilities, and then [log-probability, text, whether right] for the two best others.

    Under any biases on the candidates, these hold the token that is said and both tokens of the margin. A longer
    answer, or a right or wrong token that is no candidate, takes a forward.
    """
    row = judgement.row
    tokens = [token for token, _, _ in unsteered.candidates]
    if len(row.prefixes) > 1 or not {answer[0] for answer in (*row.right, *row.wrong, row.rival) if answer} <= {
        *tokens
    }:
        return None
    step = judgement.steps[()]
    logs = np.asarray(step.logits) - step.normaliser
    own = [round(float(logs[token]), 4) for token in tokens]
    logs[tokens] = -np.inf
    others = np.argpartition(-logs, 2)[:2].tolist()
    spelled = map(visible, setup.tokenizer.texts(others))
    return [
        own,
        *(
            [round(float(logs[token]), 4), text, int(row.accepts(token))]
            for token, text in zip(others, spelled, strict=True)
        ),
    ]


def _roles(row: Row, unsteered: Prediction) -> list[str]:
    """For each candidate, its letters: right, accepted if it is said, wrong, and the chosen rival."""
    sides = {"r": row.right, "w": row.wrong, "v": (row.rival[:1],)}
    return [
        "".join(letter for letter, answers in sides.items() if (token,) in answers)
        + ("a" if row.accepts(token) else "")
        for token, _, _ in unsteered.candidates
    ]


def share_of(biases: Mapping[str, float], share: float) -> dict[str, float]:
    return {text: bias if share == 1 else round(share * bias, 4) for text, bias in biases.items() if share}


def point_of(prediction: Prediction) -> Point:
    return _point(prediction.margin, prediction.said, prediction.is_right, prediction.candidates)


def _points(setup: Setup, ask: Ask, interventions: Sequence[Intervention]) -> list[Point]:
    unsteered = predict(setup, ask).compute()
    points = []
    for judgement in lazy.judging.judge_under_each(setup.runner, encode_ask(setup, ask).row, interventions):
        said = setup.tokenizer.spell(said_in(judgement))
        point = _point(judgement.deciding.margin, said, judgement.is_right, watched_in(judgement, unsteered))
        points.append(point._replace(contenders=_contenders(setup, judgement, unsteered)))
    return points


def strength_row(setup: Setup, ask: Ask, plan: Intervention, remedy: str) -> Query[BoardRow]:
    """The plan with its "biases" or its "readout" at every strength, from none to all."""

    def weakened(share: float) -> Intervention:
        if remedy == "biases":
            return plan.with_biases(share_of(plan.biases, share))
        return plan.with_readout(plan.readout, share)

    def run() -> BoardRow:
        return BoardRow(_points(setup, ask, list(map(weakened, _STRENGTHS))))

    return setup.query("strength-row", ask.settings(learn=remedy, **plan.settings), BoardRow, run)


def board_row(setup: Setup, grid: Grid, scale: float) -> Query[BoardRow]:
    def run() -> BoardRow:
        unsteered = predict(setup, grid.ask).compute()
        ks = range(min(MAX_TOP_K, len(grid.order)) + 1)
        points = _points(setup, grid.ask, [grid.intervention(k, scale) for k in ks])
        # Past the last component that is ranked, a larger k is the same plan.
        roles = _roles(encode_ask(setup, grid.ask).row, unsteered)
        return BoardRow(points + points[-1:] * (MAX_TOP_K + 1 - len(points)), roles)

    return setup.query("board-row", grid.settings(scale=scale), BoardRow, run)


def nearest_first(scale: float) -> list[float]:
    """At a scale of 1 nothing is steered, so that row takes no forward."""
    return sorted({*BOARD_SCALES, scale} - {1}, key=lambda other: abs(other - scale))


@derived
def whole_board(setup: Setup, grid: Grid) -> Derivation[dict[float, BoardRow]]:
    rows = {}
    for scale in steps("Computing the board", BOARD_SCALES):
        rows[scale] = yield from board_row(setup, grid, scale)
    return rows


def stored_rows(setup: Setup, grid: Grid, scales: Sequence[float]) -> dict[float, BoardRow]:
    rows = {scale: row for scale in sorted(scales) if (row := board_row(setup, grid, scale).stored())}
    released = {} if rows else migrations.released_board(setup, grid.settings(), MAX_TOP_K + 1)
    return rows | {scale: BoardRow(points) for scale, points in released.items()}


def stored_point(setup: Setup, grid: Grid, k: int, scale: float) -> Point | None:
    row = stored_rows(setup, grid, [scale]).get(scale)
    return Point(*row.points[k]) if row and row.points[k] else None


def board_view(
    setup: Setup,
    grid: Grid,
    unsteered: Prediction,
    k: int,
    scale: float,
    current: Point | None,
    biases: Mapping[str, float],
    bias: float = 0.0,
) -> dict[str, Any]:
    """All that `board.js` draws, apart from the rows. The share `bias` of the `biases` is on."""
    texts = [text for _, text, _ in unsteered.candidates]
    return {
        "grid": grid.name(setup),
        "model": short_name(setup.name),
        "prompt": printable(grid.ask.prompt[-160:]),
        "candidates": list(map(visible, texts)),
        "remedies": {"biases": ""} if biases else {},
        "biases": [biases.get(text, 0) for text in texts] if set(biases) <= set(texts) else None,
        "bias": bias,
        "expected": unsteered.expected and visible(unsteered.expected),
        "answer": visible(unsteered.answer or ""),
        "unsteered": drawable(point_of(unsteered)),
        "forced": unsteered.forced,
        "layers": setup.shape.layers,
        "heads": setup.shape.heads,
        "order": [component.name for component in grid.order[:MAX_TOP_K]],
        "hand": dict(grid.by_hand),
        "k": k,
        "scale": scale,
        "current": drawable(current),
    }


def drawable(point: Sequence[Any] | None) -> list[Any] | None:
    return None if point is None else [point[0], None if point[1] is None else visible(point[1]), *point[2:]]


def drawable_rows(rows: Mapping[float, BoardRow]) -> dict[str, list[Any]]:
    return {f"{scale:.4f}": row.drawable for scale, row in rows.items()}
