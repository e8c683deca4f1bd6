"""The steering board on a page: the sliders and what they change, drawn in the browser from a grid of forwards."""

import streamlit as st

from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.explain.board import (
    MAX_TOP_K,
    Grid,
    Point,
    board_row,
    board_view,
    drawable_rows,
    nearest_first,
    point_of,
    share_of,
    stored_point,
    stored_rows,
)
from rasteer_core.analyses.explain.prediction import Prediction, predict
from rasteer_core.analyses.scan.scan import can_be_scanned
from rasteer_core.dashboard.panels.widgets import component, note
from rasteer_core.dashboard.state.crowd import CROWD
from rasteer_core.dashboard.state.job_pool import Job
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.engine.progress import current_progress
from rasteer_core.method.ranking import tied_ranks
from rasteer_core.text.documents import asset
from rasteer_core.text.labels import plain_markdown

# A longer prompt's grid takes minutes, which nobody should get unasked.
_LONG_PROMPT_TOKENS = 48


def steering_board(visit: Visit, ask: Ask) -> tuple[Prediction, Point] | None:
    """Draws the board, and gives the unsteered prediction and the point that the sliders are at."""
    setup, view, grid = visit.setup, visit.view, Grid(ask, visit.order, visit.view.hand)
    with st.container():
        if (unsteered := visit.now(predict(setup, ask))) is None:
            return None
        biases = visit.whole_biases
        plan = grid.intervention(view.k, view.scale).with_biases(share_of(biases, view.bias))
        current = None if plan.biases else stored_point(setup, grid, view.k, view.scale)
        if current is None or current.said is None:
            steered = visit.now(predict(setup, ask, plan))
            current = point_of(steered) if steered else current
    drawn = board_view(setup, grid, unsteered, view.k, view.scale, current, biases, view.bias)
    board = component(
        "board", "board.js", "board-mount.js", html=asset("board.html"), css=asset("chips.css", "board.css")
    )
    drawn |= {"origin": view.origin, "ties": _ties(visit), "unranked": "" if grid.order else _why_unranked(visit)}
    board(key="board", data=drawn | {"lastMove": st.session_state.get("last move", 0)}, on_move_change=lambda: None)
    return None if current is None else (unsteered, current)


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
    setup, scale, grid = visit.setup, visit.view.scale, Grid(ask, visit.order, visit.view.hand)
    if not grid.order or (unsteered := predict(setup, ask).stored()) is None:
        return
    rows, name = stored_rows(setup, grid, nearest_first(scale)), grid.name(setup)
    missing = [each for each in nearest_first(scale) if each not in rows]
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
    setup, is_long = visit.setup, tokens > _LONG_PROMPT_TOKENS
    scale, restricted = visit.view.scale, visit.policy.restricted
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
