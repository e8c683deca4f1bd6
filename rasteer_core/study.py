"""The public API: one model, one task, cached results."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from rasteer_core.analysis.explanation import Explanation, explain
from rasteer_core.analysis.record import Scan, cached_scan, scan
from rasteer_core.analysis.scores import Scoring
from rasteer_core.analysis.verdict import count_votes
from rasteer_core.backend.catalog import DEFAULT_MODEL
from rasteer_core.backend.engine import engine_for
from rasteer_core.backend.source import resolve
from rasteer_core.errors import require_range
from rasteer_core.experiments.estimates import estimate_seconds
from rasteer_core.experiments.registry import find_experiment, run_experiment
from rasteer_core.experiments.sweep import sweep
from rasteer_core.experiments.trial import Finding, Trial
from rasteer_core.humaneval.results import HumanEval
from rasteer_core.plan import Plan
from rasteer_core.steering.controls import WINDOWS, perplexity_cost, random_control
from rasteer_core.steering.evaluation import Evaluation, evaluate
from rasteer_core.steering.export import export
from rasteer_core.steering.fitting import Fit, Recipe, fit
from rasteer_core.steering.generation import Generation, generate
from rasteer_core.steering.search import best_setting, effort_of
from rasteer_core.store.results import open_store
from rasteer_core.tasks.registry import DEFAULT_TASK, load_task
from rasteer_core.tasks.task import Task
from rasteer_core.workbench import Workbench


class Study:
    """A model and a task. Weights load on first need, so a cached result takes no weights and no network.

    `model` is a hub id or a folder, and `task` a built-in task's name or a file. Bad input raises RasteerError.
    """

    def __init__(
        self,
        model: str | Path = DEFAULT_MODEL,
        task: str | Path = DEFAULT_TASK,
        *,
        device: str = "auto",
        dtype: str = "auto",
        bos: bool = True,
        seed: int = 0,
        add_space: bool = False,
    ) -> None:
        store = open_store()
        loaded = task if isinstance(task, Task) else load_task(task, seed, add_space=add_space)
        self._bench = Workbench(engine_for(resolve(model, store), device, dtype, store), loaded, store, bos, seed)

    def __repr__(self) -> str:
        return f"Study({self._bench.name!r}, {self._bench.task.name!r})"

    def scan(self) -> Scan:
        """Measure every component on the training split. `.rank().top(k, scale)` gives a plan."""
        return scan(self._bench)

    def evaluate(self, plan: Plan | None = None, *, split: str = "test") -> Evaluation:
        """Accuracy on each sub-task, before and after steering."""
        return evaluate(self._bench, self._bench.scales_of(plan), split)

    def random_control(self, plan: Plan, *, split: str = "test", draws: int = 3) -> pd.DataFrame:
        """Accuracy with the plan's scales given to random components instead."""
        require_range("The number of draws", draws, 1, 1000)
        return random_control(self._bench, self._bench.scales_of(plan), split, draws)

    def perplexity(self, plan: Plan, *, passages: int = WINDOWS) -> pd.DataFrame:
        """The plan's cost on held-out prose and code, over this many passages of each."""
        require_range("The number of passages", passages, 1, 10_000)
        return perplexity_cost(self._bench, self._bench.scales_of(plan), passages)

    def explain(
        self, prompt: str, plan: Plan | None = None, *, expect: str | None = None, scoring: Scoring | None = None
    ) -> Explanation:
        """Split one prompt's margin into parts. The verdict uses a cached scan, and never starts one."""
        found = explain(self._bench, prompt, self._bench.scales_of(plan), expect)
        verdict, sentence = count_votes(found, self._bench.task, cached_scan(self._bench), scoring).verdict()
        return replace(found, verdict=verdict, sentence=sentence)

    def best_plan(self, *, kind: str = "heads", quick: bool = False, scoring: Scoring | None = None) -> Plan:
        """The top-k plan whose k and scale do best on dev."""
        ranking = self.scan().rank(scoring)
        return ranking.top(*best_setting(self._bench, ranking.of_kind(kind), effort_of(quick)), kind)

    def fit(self, *, steps: int = Recipe.steps, max_heads: int | None = None) -> Fit:
        """Learn a scale for each head; `.plan` is the result. This is our extension, not RaSTEER."""
        return fit(self._bench, Recipe(steps, max_heads))

    def generate(
        self,
        prompt: str,
        plan: Plan | None = None,
        *,
        max_new_tokens: int = 32,
        guard: bool = False,
        on_step: Callable[[Generation], None] | None = None,
    ) -> Generation:
        """A greedy continuation. With `guard`, the plan applies only where a bracket check finds a fault."""
        return generate(self._bench, prompt, self._bench.scales_of(plan), max_new_tokens, guard, on_step)

    def sweep(
        self,
        ranking: str | None = None,
        *,
        top_k: Sequence[int] | None = None,
        scale: float | None = None,
        kind: str = "heads",
        quick: bool = False,
        scoring: Scoring | None = None,
    ) -> Finding:
        """Test accuracy against k, ranked by f1, recall, precision, circuit, random or bottom."""
        return sweep(self._trial(quick, scoring), ranking, top_k, scale, kind)

    def experiment(
        self, name: str, plan: Plan | None = None, *, quick: bool = False, scoring: Scoring | None = None
    ) -> Finding:
        return run_experiment(self._trial(quick, scoring, plan), name)

    def estimate(self, name: str, *, quick: bool = False) -> float:
        """About how many seconds an experiment takes here, if none of it is cached."""
        return estimate_seconds(self._bench, find_experiment(name).cost, effort_of(quick))

    def humaneval(
        self,
        plan: Plan | None = None,
        *,
        problems: str | Path | None = None,
        limit: int | None = None,
        max_new_tokens: int = 256,
        save_samples: str | Path | None = None,
    ) -> HumanEval:
        """Pass@1, unsteered and with the plan. Generated code runs only in a bubblewrap sandbox."""
        # Imported here, so that the web server never loads the module that runs code.
        from rasteer_core.humaneval.benchmark import first_problems, run_humaneval

        scales = self._bench.scales_of(plan)
        return run_humaneval(self._bench, first_problems(problems, limit), scales, max_new_tokens, save_samples)

    def report(self, out: str | Path, *, quick: bool = False, scoring: Scoring | None = None) -> Path:
        """Run the paper's experiments and the controls, and write one HTML page and the CSVs."""
        from rasteer_core.report import write_report

        return write_report(self._trial(quick, scoring), out)

    def export(self, plan: Plan, out: str | Path) -> Path:
        """Write the model with the plan baked in, as a standard Hugging Face folder."""
        return export(self._bench, plan, out)

    def _trial(self, quick: bool, scoring: Scoring | None, plan: Plan | None = None) -> Trial:
        given = None if plan is None else self._bench.scales_of(plan)
        return Trial(self._bench, effort_of(quick), scoring or Scoring(), given)


def workbench_of(study: Study) -> Workbench:
    """For the dashboard and the command line, which show more than the public API promises."""
    return study._bench
