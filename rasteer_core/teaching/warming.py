"""Compute ahead of time what the dashboard shows first, and keep the list of models that are ready."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

from rasteer_core.analyses.circuit.circuit import circuit
from rasteer_core.analyses.circuit.edge_scores import CIRCUIT_TASKS
from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.explain.board import Grid, whole_board
from rasteer_core.analyses.explain.layer_lens import layer_lens
from rasteer_core.analyses.explain.prediction import predict
from rasteer_core.analyses.explain.verdict import diagnose, ladder_heads
from rasteer_core.analyses.fit.fit import fit
from rasteer_core.analyses.fit.rivals import closes_brackets, early_closes, token_biases
from rasteer_core.analyses.inspect.attention import head_types, patterns
from rasteer_core.analyses.inspect.examples import firing
from rasteer_core.analyses.mechanism.contrasts import obstacle
from rasteer_core.analyses.mechanism.mechanism import mechanism, top_heads
from rasteer_core.analyses.probe.probe import probe
from rasteer_core.analyses.scan.activity import activity
from rasteer_core.analyses.scan.ranking import Scoring
from rasteer_core.analyses.scan.scan import scan
from rasteer_core.analyses.steer.controls import DRAWS, perplexity_cost, random_control
from rasteer_core.analyses.steer.evaluation import evaluate, opening_example
from rasteer_core.analyses.steer.search import QUICK
from rasteer_core.analyses.trace.trace import answer, routes
from rasteer_core.engine import lazy
from rasteer_core.engine.progress import steps
from rasteer_core.engine.store.cache import Store, model_prefix
from rasteer_core.errors import RasteerError
from rasteer_core.experiments.registry import REPORTED, run_experiment
from rasteer_core.experiments.trial import Trial
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.recipe import Recipe
from rasteer_core.method.steering import steer_top
from rasteer_core.tasks.registry import DEFAULT_TASK, load_task
from rasteer_core.teaching.demo import demo_page
from rasteer_core.teaching.lesson import whole_lesson
from rasteer_core.teaching.lesson.evidence import is_lessons_task, lesson_board
from rasteer_core.teaching.story import broken_prompts, story_prompts

GRID_TOP_KS = (2, 5, 20, 60)
GRID_SCALES = (1.2, 1.5, 2.0)
SECONDS_BETWEEN_MOVES = 5
# What Streamlit adds to a move on a slow core, as `make bench-class` shows. The model waits meanwhile, for the GIL.
_DRAWING_SECONDS = 0.04
# A server that is always busy has a long queue.
_USABLE_SHARE = 0.75
_MARK = "warmed"


@dataclass(frozen=True)
class Warmed:
    model: str
    dtype: str
    bos: bool
    base: str | None = None


def nearest_on_grid(top_k: int, scale: float) -> tuple[int, float]:
    """The nearest k is judged by ratio, since the grid is."""
    return (
        min(GRID_TOP_KS, key=lambda k: max(k / top_k, top_k / k)),
        min(GRID_SCALES, key=lambda each: abs(each - scale)),
    )


def warm(setup: Setup, *, experiments: bool = False) -> None:
    disk = setup.store.disk
    failures = disk.failures
    setup.weights.may_download = True
    setup.weights.folder()
    ranking = scan(setup).compute().rank()
    opening = Ask(opening_example(setup).compute().prompt)

    heads = ranking.of_kind("heads")

    def prompt_views(ask: Ask) -> list[Query[Any]]:
        diagnosis = diagnose(setup, ask, UNSTEERED, ladder_heads(ranking))
        return [predict(setup, ask), diagnosis, layer_lens(setup, ask), whole_board(setup, Grid(ask, heads))]

    def plan_views(ask: Ask, plan: Intervention) -> list[Query[Any]]:
        return [
            predict(setup, ask, plan),
            diagnose(setup, ask, plan, ladder_heads(ranking)),
            evaluate(setup, plan, "dev"),
            random_control(setup, plan, "dev", DRAWS["dev"]),
            perplexity_cost(setup, plan),
            *([early_closes(setup, plan)] if closes_brackets(setup.task) else []),
        ]

    queries: list[Query[Any]] = [evaluate(setup, UNSTEERED, "test"), activity(setup), token_biases(setup, "dev")]
    queries += [head_types(setup), firing(setup), patterns(setup, opening)]
    if obstacle(setup.task) is None:
        # Under a plan it includes the unsteered one. This plan is the paper's.
        queries.append(mechanism(setup, steer_top(heads, 5, 1.5), None, top_heads(ranking)))
    for prompt in story_prompts(setup).compute():
        queries += prompt_views(Ask(prompt))
    for k, scale in product(GRID_TOP_KS, GRID_SCALES):
        queries += plan_views(opening, steer_top(heads, k, scale))
    if is_lessons_task(setup):
        queries += [whole_lesson(setup), lesson_board(setup)]
    for prompt in broken_prompts(setup).compute():
        queries += plan_views(Ask(prompt), fit(setup, Recipe()).compute().intervention)
    for query in steps(f"Warming {setup.name}", queries):
        query.compute()
    with suppress(RasteerError):  # a task may have too few rows; its page says so
        probe(setup).compute()
    with suppress(RasteerError):  # not every task has a demo; `rasteer demo` says why
        demo_page(setup, Scoring()).compute()
    for ask in [opening, *map(Ask, story_prompts(setup).compute())]:
        with suppress(RasteerError):  # not every prompt has a counterfactual; its page says why
            answer(setup, routes(setup, ask).compute()).compute()
    for name in steps("Running the experiments", REPORTED if experiments else []):
        with suppress(RasteerError):  # not every experiment suits every task; its page says why
            run_experiment(Trial(setup, QUICK, Scoring()), name).compute()
    tasks = [load_task(name, setup.seed) for name in CIRCUIT_TASKS] if setup.task.name == DEFAULT_TASK else []
    for task in steps("Finding circuits", [setup.task, *tasks]):
        with suppress(RasteerError):  # not every model or task has one; its page says why
            circuit(setup.on_task(task)).compute()
    if disk.failures > failures:
        raise RasteerError(disk.problem or "Some results could not be stored. Run `rasteer warm` again.")
    warmed = Warmed(setup.name, setup.weights.dtype, setup.bos, setup.weights.source.other_base)
    setup.store.put(model_prefix(setup.name) + _MARK, warmed)


def warmed_models(store: Store) -> dict[str, Warmed]:
    found = (store.get(key, Warmed) for key in sorted(store.disk.keys()) if key.endswith(f'"/{_MARK}'))
    return {each.model: each for each in found if each}


def visitors_held(setup: Setup) -> int:
    """About how many visitors, each with a prompt of their own, can move a slider every few seconds."""
    tokens = setup.tokenizer.prompt(opening_example(setup).compute().prompt, bos=setup.bos)
    moves = range(max(1, setup.runner.chunk_tokens // len(tokens)))
    timings = [lazy.predicting.seconds_per_prompt(setup.runner, [tokens] * len(moves), moves) for _ in range(3)]
    per_move = min(timings) + _DRAWING_SECONDS
    return int(SECONDS_BETWEEN_MOVES * _USABLE_SHARE / per_move)
