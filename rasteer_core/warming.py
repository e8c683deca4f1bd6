"""Compute ahead of time what the dashboard shows first, and keep the list of models that are ready."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from rasteer_core.analysis.explanation import explain
from rasteer_core.analysis.inspection import activity
from rasteer_core.analysis.prediction import predict
from rasteer_core.analysis.record import scan
from rasteer_core.analysis.scores import Scoring
from rasteer_core.errors import RasteerError
from rasteer_core.experiments.registry import REPORTED, run_experiment
from rasteer_core.experiments.trial import Trial
from rasteer_core.progress import steps
from rasteer_core.steering.controls import DRAWS, perplexity_cost, random_control
from rasteer_core.steering.evaluation import evaluate, opening_example
from rasteer_core.steering.search import QUICK, margin_map
from rasteer_core.store.results import Store, model_prefix
from rasteer_core.tasks.registry import DEFAULT_TASK
from rasteer_core.teaching.worksheet import whole_lesson
from rasteer_core.workbench import Workbench

GRID_TOP_KS = (2, 5, 20, 60)
GRID_SCALES = (1.2, 1.5, 2.0)
_MARK = "warmed"


@dataclass(frozen=True)
class Warmed:
    model: str
    dtype: str
    bos: bool


def nearest_on_grid(top_k: int, scale: float) -> tuple[int, float]:
    """The nearest k is judged by ratio, since the grid is."""
    return (
        min(GRID_TOP_KS, key=lambda k: max(k / top_k, top_k / k)),
        min(GRID_SCALES, key=lambda each: abs(each - scale)),
    )


def warm(bench: Workbench, *, experiments: bool = False) -> None:
    disk, failures = bench.store.disk, bench.store.disk.failures
    bench.engine.may_download = True
    bench.engine.folder()
    ranking, prompt = scan(bench).rank(), opening_example(bench).prompt

    def grid_point(k: int, scale: float) -> None:
        scales = ranking.top(k, scale).changes
        predict(bench, prompt, scales)
        explain(bench, prompt, scales)
        evaluate(bench, scales, "dev")
        random_control(bench, scales, "dev", DRAWS["dev"])
        perplexity_cost(bench, scales)

    def experiment(name: str) -> None:
        with suppress(RasteerError):  # not every experiment suits every task; its page says why
            run_experiment(Trial(bench, QUICK, Scoring()), name)

    work: list[Callable[[], object]] = [
        partial(explain, bench, prompt, {}),
        partial(evaluate, bench, {}, "test"),
        partial(activity, bench),
        partial(margin_map, bench, prompt, None, ranking.of_kind("heads"), {}),
        *(partial(grid_point, k, scale) for k in GRID_TOP_KS for scale in GRID_SCALES),
        *([partial(whole_lesson, bench)] if bench.task.name == DEFAULT_TASK else []),
        *(partial(experiment, name) for name in REPORTED if experiments),
    ]
    for piece in steps(f"Warming {bench.name}", work):
        piece()
    if disk.failures > failures:
        raise RasteerError(disk.problem or "Some results could not be stored. Run `rasteer warm` again.")
    bench.store.put(model_prefix(bench.name) + _MARK, Warmed(bench.name, bench.engine.dtype, bench.bos))


def warmed_models(store: Store) -> dict[str, Warmed]:
    found = (store.get(key, Warmed) for key in sorted(store.disk.keys()) if key.endswith(f'"/{_MARK}'))
    return {each.model: each for each in found if each}
