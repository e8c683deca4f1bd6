"""The steering board on a page: the sliders and what they change, drawn in the browser from a grid of forwards."""

from typing import Any

import streamlit as st

from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.explain.board import (
    MAX_TOP_K,
    Grid,
    Point,
    board_row,
    board_view,
    drawable,
    drawable_rows,
    nearest_first,
    point_of,
    share_of,
    stored_point,
    stored_rows,
    strength_row,
)
from rasteer_core.analyses.explain.prediction import Prediction, predict
from rasteer_core.analyses.scan.scan import can_be_scanned
from rasteer_core.dashboard.panels.fitted_remedies import FITTED, fit_if_missing, why_missing
from rasteer_core.dashboard.panels.widgets import component, note
from rasteer_core.dashboard.state.crowd import CROWD
from rasteer_core.dashboard.state.job_pool import Job
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.engine.progress import current_progress
from rasteer_core.intervention import Intervention
from rasteer_core.method.ranking import tied_ranks
from rasteer_core.text.documents import asset
from rasteer_core.text.labels import plain_markdown
from rasteer_core.text.methods import download_name

# A longer prompt's grid takes minutes, which nobody should get unasked.
_LONG_PROMPT_TOKENS = 48


def steering_board(visit: Visit, ask: Ask) -> tuple[Prediction, Point] | None:
    """Draws the board, and gives the unsteered prediction and the point that the sliders are at."""
    setup = visit.setup
    view = visit.view
    grid = _grid(visit, ask)
    with st.container():
        if (unsteered := visit.now(predict(setup, ask))) is None:
            return None
        biases = visit.whole_biases
        plan = grid.intervention(view.k, view.scale).with_biases(share_of(biases, view.bias))
        current = None if plan.biases else stored_point(setup, grid, view.k, view.scale)
        if current is None or current.said is None:
            steered = visit.now(predict(setup, ask, plan))
            current = point_of(steered) if steered else current
    with st.container(key="unseen-strengths"):
        strengths = _strengths(visit, ask, plan)
    drawn = board_view(setup, grid, unsteered, view.k, view.scale, current, biases, view.bias)
    board = component(
        "board", "board.js", "board-mount.js", html=asset("board.html"), css=asset("chips.css", "board.css")
    )
    drawn |= {"origin": view.origin, "ties": _ties(visit), "unranked": "" if grid.order else _why_unranked(visit)}
    provenance = setup.provenance("board", grid.settings(biases=dict(plan.biases)))
    drawn |= {"provenance": provenance, "file": download_name("margin-map", provenance)}
    drawn |= {"remedy": view.remedy, "readout": view.readout, "strengths": strengths}
    drawn["remedies"] = {name: why_missing(visit, name) for name in FITTED}
    board(key="board", data=drawn | {"lastMove": st.session_state.get("last move", 0)}, on_move_change=lambda: None)
    return None if current is None else (unsteered, current)


def _grid(visit: Visit, ask: Ask) -> Grid:
    return Grid(ask, visit.order, visit.view.hand, visit.plan.readout)


def _strengths(visit: Visit, ask: Ask, plan: Intervention) -> list[Any] | None:
    """The points along the open remedy's slider, with the rest of the plan as it is."""
    remedy = visit.view.remedy
    if remedy not in FITTED or why_missing(visit, remedy):
        return None
    whole = plan.with_biases(visit.whole_biases) if remedy == "biases" else plan.with_readout(visit.whole_readout)
    query = strength_row(visit.setup, ask, whole, remedy)
    row = visit.later("Computing each strength", query, button=None, essential=True)
    return [drawable(point[:4]) for point in row.points] if row else None


def _ties(visit: Visit) -> list[tuple[int, int]]:
    ranking = visit.ranking if visit.view.rank == "reliability" else None
    if ranking is None:
        return []
    places = [ranking.places[component] for component in ranking.of_kind(visit.view.kind)]
    metric = ranking.metrics[str(ranking.scoring.metric)]
    runs = tied_ranks(ranking.accuracy[places], metric[places], ranking.scoring.accuracy_threshold)
    return [(first, last) for first, last in runs if first <= MAX_TOP_K]


def _why_unranked(visit: Visit) -> str:
    if visit.ranking or visit.view.rank != "reliability":
        return "The sliders have no ranking of that kind yet."
    if not can_be_scanned(visit.setup.task):
        return "A task with one answer has no ranking, so click heads."
    if not visit.setup.weights.available:
        return "The sliders need a scan, and that needs the weights."
    return f"The sliders need the scan, which {'the sidebar can start' if visit.policy.restricted else 'is under way'}."


def fill_board(visit: Visit, ask: Ask) -> None:
    """Send the board the rows that are there, and more as a job computes them."""
    setup = visit.setup
    view = visit.view
    scale = view.scale
    grid = _grid(visit, ask)
    with st.container():
        # The plan's strip fits one that is turned on.
        if view.remedy in FITTED and not getattr(view, FITTED[view.remedy].strength):
            fit_if_missing(visit, view.remedy)
    if not grid.order or (unsteered := predict(setup, ask).stored()) is None:
        return
    rows = stored_rows(setup, grid, nearest_first(scale))
    name = grid.name(setup)
    # Each strength of a read-out has a map of its own, which is computed only once it is looked at.
    missing = [each for each in nearest_first(scale) if each not in rows and view.remedy != "readout"]
    with st.container():
        job = _filling(visit, grid, name, missing, len(unsteered.tokens)) if missing else None

    redraw = visit.jobs.redrawing.from_here()

    @st.fragment(run_every=visit.policy.poll_seconds if job and not job.done.is_set() else None)
    def send_rows() -> None:
        if not in_page_run and CROWD.is_large:
            return  # the browser keeps the rows that it has
        if not in_page_run and job and job.done.is_set():
            redraw()  # to stop the polling
        found = rows if in_page_run else stored_rows(setup, grid, nearest_first(scale))
        component("board_rows", "board-rows.js")(key="board rows", data={"grid": name, "rows": drawable_rows(found)})

    in_page_run = True
    with st.container(key="unseen-rows"):
        send_rows()
    in_page_run = False


def _filling(visit: Visit, grid: Grid, name: str, missing: list[float], tokens: int) -> Job | None:
    """The job that computes the missing rows, the sliders' own first."""
    setup = visit.setup
    is_long = tokens > _LONG_PROMPT_TOKENS
    scale = visit.view.scale
    restricted = visit.policy.restricted
    if not setup.weights.loaded:
        return None
    if is_long and st.session_state.get("long board") != name:
        note("This prompt is long, so each setting is computed when a slider is let go.")
        if not restricted:
            st.button("Compute every setting", on_click=st.session_state.update, args=({"long board": name},))
        return None

    def fill() -> bool:
        progress = current_progress()
        for each in missing:
            # In a classroom even the first row waits for time that no visitor wants.
            progress.interactive = each == scale and not (restricted or is_long)
            progress.idle = 0 if progress.interactive else 1 if each == scale else 2
            board_row(setup, grid, each).compute()
        return True

    key = f"board {name} {scale}"
    job = visit.jobs.job(key) or visit.jobs.start(key, "Computing the board", fill, essential=True)
    if job.error:
        st.error(plain_markdown(job.error))
    return job
