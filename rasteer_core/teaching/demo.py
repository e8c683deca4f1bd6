"""The lesson's story around the steering board, or the board for other prompts, as one HTML file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from rasteer_core.analyses.common.query import Derivation, derived
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.explain.board import MAX_TOP_K, Grid, board_view, drawable_rows, point_of, whole_board
from rasteer_core.analyses.explain.prediction import predict
from rasteer_core.analyses.explain.verdict import diagnose, ladder_heads
from rasteer_core.analyses.fit.fit import BIASES_ALONE, READOUT, fit
from rasteer_core.analyses.fit.rivals import token_biases
from rasteer_core.analyses.mechanism.contrasts import obstacle
from rasteer_core.analyses.mechanism.mechanism import mechanism
from rasteer_core.analyses.mechanism.separation import DOES_NOT_SEPARATE, OUTWEIGHED, SEPARATES
from rasteer_core.analyses.mechanism.survey import Survey
from rasteer_core.analyses.scan.ranking import Ranking, Scoring
from rasteer_core.analyses.scan.scan import scan
from rasteer_core.analyses.steer.controls import DRAWS, perplexity_cost, random_control
from rasteer_core.analyses.steer.evaluation import evaluate
from rasteer_core.analyses.trace.arcs import PHONE_WIDTH
from rasteer_core.analyses.trace.routes import Routes
from rasteer_core.drawing.style import head_grid
from rasteer_core.engine.progress import steps
from rasteer_core.errors import RasteerError
from rasteer_core.experiments.paper import CITATION
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.recipe import Recipe
from rasteer_core.method.steering import steer_top
from rasteer_core.method.verdict import UNSUPPORTED
from rasteer_core.teaching.challenges import line_routes
from rasteer_core.teaching.glossary import GLOSSARY
from rasteer_core.teaching.lesson import whole_lesson
from rasteer_core.teaching.lesson.evidence import SCALE, TOP_K, is_lessons_task
from rasteer_core.teaching.story import line_story, story_prompts
from rasteer_core.text.documents import render
from rasteer_core.text.labels import counted, printable, quoted, short_name, size_label, visible

MOST_PROMPTS = 8
_MOST_BYTES = 2_000_000
_MOST_SUBTASKS = 8
_TOP_LABEL = f"Top {TOP_K} heads × {SCALE}"


@derived
def demo_page(setup: Setup, scoring: Scoring, asks: Sequence[Ask] = ()) -> Derivation[str]:
    if len(asks) > MOST_PROMPTS:
        raise RasteerError(f"A demo holds at most {MOST_PROMPTS} prompts, not {len(asks)}. Leave some out.")
    for ask in asks:  # a bad one is refused before the long work
        yield from predict(setup, ask)
    ranking = (yield from scan(setup)).rank(scoring)
    tells_the_story = is_lessons_task(setup) and not asks and scoring == Scoring()
    lesson = (yield from setup.if_possible(whole_lesson(setup))) if tells_the_story else None
    acts = []
    traced = []
    for ask in steps("Writing the demo", list(dict.fromkeys(asks or map(Ask, (yield from story_prompts(setup)))))):
        acts.append((yield from _act(setup, ranking, ask)))
        found = None if lesson else (yield from setup.if_possible(line_routes(setup, ask)))
        traced.append(found if isinstance(found, Routes) else None)
    top = steer_top(ranking.of_kind("heads"), TOP_K, SCALE)
    plans = {_TOP_LABEL: top}
    if any(act["fitted"] for act in acts):
        plans["Fitted plan"] = (yield from fit(setup, Recipe())).intervention
    pairs = yield from _pairs(setup, top)
    for act in acts:
        act["pair"] = _pair_of(pairs, act["view"]["expected"])
    series = yield from _series(setup, plans)
    if lesson:
        readout = (yield from fit(setup, READOUT)).intervention
        steered = (yield from evaluate(setup, readout, "test")).steered
        series.append(_row("New read-out", "readout", steered.table, (yield from perplexity_cost(setup, readout))))
    table = ranking.table.set_index("name")
    accuracy = {
        name: head_grid(table[f"accuracy {name}"], setup.shape).round(2).tolist()
        for name in ranking.subtasks[:_MOST_SUBTASKS]
    }
    page = render(
        "demo",
        model=short_name(setup.name),
        task=setup.task.name,
        data={"acts": acts, "accuracy": list(accuracy.items()), "pairs": pairs},
        lesson=lesson,
        traced=traced,
        phone=PHONE_WIDTH,
        series=series,
        measure=setup.task.measure,
        draws=DRAWS["test"],
        glossary=GLOSSARY,
        citation=CITATION,
    )
    if len(page.encode()) > _MOST_BYTES:
        raise RasteerError(f"The demo would be over {size_label(_MOST_BYTES)}. Give fewer prompts.")
    return page


def _row(label: str, kind: str, table: pd.DataFrame, cost: pd.DataFrame | None = None) -> dict[str, Any]:
    rows = table.head(_MOST_SUBTASKS).to_dict("records")
    return {"label": label, "kind": kind, "rows": rows, "cost": None if cost is None else [*cost["change"]]}


def _series(setup: Setup, plans: Mapping[str, Intervention]) -> Derivation[list[dict[str, Any]]]:
    """The table's rows: each plan with its cost, beside its controls."""
    series = [_row("Unsteered", "unsteered", (yield from evaluate(setup, UNSTEERED, "test")).steered.table)]
    for label, plan in plans.items():
        steered = (yield from evaluate(setup, plan, "test")).steered
        cost = yield from setup.if_possible(perplexity_cost(setup, plan))
        series.append(_row(label, "steered", steered.table, cost))
        random = yield from random_control(setup, plan, "test", DRAWS["test"])
        series.append(_row(f"{counted(len(plan.scales), 'random head')}, same scales", "control", random))
    if biased := (yield from setup.if_possible(token_biases(setup, "test"))):
        biases = (yield from fit(setup, BIASES_ALONE)).intervention
        cost = yield from setup.if_possible(perplexity_cost(setup, biases))
        series.append(_row("Token biases alone", "control", biased.steered.table, cost))
    return series


def _pairs(setup: Setup, plan: Intervention) -> Derivation[list[dict[str, Any]]]:
    """The two heaps of margins, unsteered and steered. A task with no two answers to compare does without."""
    try:
        steered = None if obstacle(setup.task) else (yield from setup.if_possible(mechanism(setup, plan)))
    except RasteerError:
        return []
    if steered is None or steered.before is None:
        return []
    runs = {"Unsteered": steered.before.survey, _TOP_LABEL: steered.survey}
    pairs = []
    for number, pair in enumerate(steered.pairs):
        kinds = [f"Prompts that need {quoted(answer)}" for answer in (pair.first, pair.second)]
        by_counterfactual = steered.survey.is_by_counterfactual
        pairs.append(
            {
                "answers": [pair.first, pair.second] if by_counterfactual else [*map(visible, pair[:2])],
                "kinds": ["Prompts", "Twins with the other answer"] if by_counterfactual else kinds,
                "runs": [_heaps(label, surveyed, number) for label, surveyed in runs.items()],
            }
        )
    return pairs


def _heaps(label: str, surveyed: Survey, number: int) -> dict[str, Any]:
    pair = surveyed.pairs[number]
    picks = f"It picks the right one of the two {pair.accuracy:.0%} of the time"
    sentences = {
        DOES_NOT_SEPARATE: "These prompts do not show that the model tells the two kinds apart.",
        SEPARATES: f"The model tells the two kinds apart, and its prior does not clearly get in the way. {picks}.",
        OUTWEIGHED: f"The model can tell the two kinds apart, but its prior gets in the way. {picks}, and without "
        f"the prior it would be {pair.accuracy_without_prior:.0%}.",
    }
    return {
        "label": label,
        "separation": pair.separation,
        "prior": pair.prior,
        "sentence": sentences[pair.finding],
        "margins": [values.astype(float).round(4).tolist() for values in surveyed.heaps(number)],
    }


def _pair_of(pairs: Sequence[Mapping[str, Any]], expected: str | None) -> int | None:
    """The place of a pair with this answer, as its first if there is one."""
    places = [place for side in (0, 1) for place, pair in enumerate(pairs) if pair["answers"][side] == expected]
    return places[0] if places else None


def _act(setup: Setup, ranking: Ranking, ask: Ask) -> Derivation[dict[str, Any]]:
    grid = Grid(ask, ranking.of_kind("heads")[:MAX_TOP_K])
    unsteered = yield from predict(setup, ask)
    found = yield from diagnose(setup, ask, UNSTEERED, ladder_heads(ranking))
    rows = yield from whole_board(setup, grid)
    biased = yield from setup.if_possible(fit(setup, BIASES_ALONE))
    biases = biased.biases if biased else {}
    fitted = None
    if found.verdict == UNSUPPORTED:
        plan = (yield from fit(setup, Recipe())).intervention
        steered = yield from diagnose(setup, ask, plan, None)
        view = board_view(
            setup,
            replace(grid, by_hand=plan.scales),
            unsteered,
            0,
            SCALE,
            point_of((yield from predict(setup, ask, plan))),
            biases,
        )
        ending = "" if steered.line is None else f" It goes on {steered.line.ending}."
        fitted = {
            "view": view | {"origin": "fitted"},
            "sentence": (f"The fitted plan changes {counted(len(plan.scales), 'head')}. {steered.outcome}.{ending}"),
        }
    maps = {"Direct effect": found.heads} | ({} if found.gradient is None else {"Sensitivity": found.gradient.heads})
    return {
        "title": printable(ask.prompt.rstrip().rsplit("\n", 1)[-1][-30:]),
        "sentence": found.sentence,
        "story": line_story(found, found.line),
        "view": board_view(setup, grid, unsteered, 0, SCALE, point_of(unsteered), biases),
        "rows": drawable_rows(rows),
        "maps": [(title, values.astype(float).round(3).tolist()) for title, values in maps.items()],
        "fitted": fitted,
    }
