"""The experiments by name, their cache, and how long each will take."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from rasteer_core.analysis.record import cached_scan
from rasteer_core.errors import RasteerError, require_choice
from rasteer_core.experiments import circuit, extensions, objections, rankings
from rasteer_core.experiments.trial import Finding, Trial
from rasteer_core.progress import stage
from rasteer_core.steering.search import Effort
from rasteer_core.workbench import Result, Workbench

PAPER, OBJECTIONS, EXTENSIONS = "The paper", "The reviewers' objections", "Our extensions"

# Rough costs for the estimate, counted in runs of one prompt of the task.
_SCAN, _FIT, _PATCH_ONE_HEAD, _CODE_PROMPT = 3000, 25_000, 3.5, 10
_TIMED_PROMPTS = 48


@dataclass(frozen=True)
class Experiment:
    title: str
    question: str
    group: str
    run: Callable[[Trial], Finding]
    # Its cost: curves over k, single points with a scale chosen on dev, runs over test, and other prompts.
    curves: float = 0
    points: float = 0
    tests: float = 0
    prompts: float = 0
    patched_positions: int = 0
    takes_plan: bool = False
    in_report: bool = True


EXPERIMENTS = {
    "top-k": Experiment(
        "Accuracy against k",
        "Do heads, neurons or both steer best? (Figure 3)",
        PAPER,
        rankings.kinds,
        curves=3,
    ),
    "metrics": Experiment(
        "Ranking metric", "Does F1 rank better than recall or precision?", PAPER, rankings.metrics, curves=3
    ),
    "tau": Experiment(
        "Promotion threshold τ",
        "Does the result depend on τ?",
        PAPER,
        rankings.promotion_thresholds,
        points=6,
    ),
    "threshold": Experiment(
        "Accuracy threshold",
        "Does it depend on what counts as reliable?",
        PAPER,
        rankings.accuracy_thresholds,
        points=5,
    ),
    "circuit": Experiment(
        "Circuit baseline",
        "Would the heads found by activation patching steer as well?",
        PAPER,
        circuit.circuit,
        curves=2,
        patched_positions=1,
    ),
    "circuit-by-position": Experiment(
        "Circuit baseline, by position",
        "The same, with each head patched at one position at a time. It is meant for a GPU.",
        PAPER,
        partial(circuit.circuit, each_position=True),
        curves=2,
        patched_positions=5,
        in_report=False,
    ),
    "arithmetic": Experiment(
        "Arithmetic",
        "Does the method carry over to +, −, × and ÷?",
        PAPER,
        rankings.arithmetic,
        points=4,
        prompts=4 * _SCAN,
    ),
    "controls": Experiment(
        "Random and bottom heads",
        "Would any components do?",
        OBJECTIONS,
        objections.any_components,
        curves=2.7,
    ),
    "random-network": Experiment(
        "A random network",
        "Does an untrained network have reliable components too?",
        OBJECTIONS,
        objections.random_network,
        points=2,
        prompts=_SCAN,
    ),
    "mean-output": Experiment(
        "Constant biases", "Is the gain just a constant push?", OBJECTIONS, objections.mean_output, curves=1.3
    ),
    "restricted": Experiment(
        "Restricted output",
        "Why not allow only the candidate tokens?",
        OBJECTIONS,
        objections.restricted_output,
        curves=1,
        takes_plan=True,
    ),
    "transfer": Experiment(
        "Other templates and real code",
        "Does it hold for one template only?",
        OBJECTIONS,
        objections.transfer,
        curves=1,
        tests=2 * (6 + _CODE_PROMPT),
        takes_plan=True,
    ),
    "guard": Experiment(
        "Guarded generation",
        "How many lines come out balanced if we steer only at a fault?",
        EXTENSIONS,
        extensions.guard,
        curves=1,
        tests=45,
        takes_plan=True,
        in_report=False,
    ),
    "few-heads": Experiment(
        "Fitted plans with few heads",
        "How few heads are enough?",
        EXTENSIONS,
        extensions.few_heads,
        prompts=3 * _FIT,
        in_report=False,
    ),
    "fitted-transfer": Experiment(
        "Fitted plans on unseen text",
        "How far does a plan fitted on a mix of templates and code carry?",
        EXTENSIONS,
        extensions.fitted_transfer,
        tests=3 * (6 + _CODE_PROMPT),
        prompts=3.5 * _FIT,
        in_report=False,
    ),
}


def run_cached(trial: Trial, name: str, options: dict[str, Any], compute: Callable[[], Finding]) -> Finding:
    def with_label() -> Finding:
        found = compute()
        return replace(found, notes=[trial.effort.label, *found.notes])

    settings = {
        "name": name,
        "effort": asdict(trial.effort),
        "scoring": asdict(trial.scoring),
        "plan": trial.given,
    }
    return trial.bench.cached("experiment", settings | options, Finding, with_label)


def find_experiment(name: str) -> Experiment:
    require_choice("The experiment", name, tuple(EXPERIMENTS))
    return EXPERIMENTS[name]


def run_experiment(trial: Trial, name: str) -> Finding:
    experiment = find_experiment(name)
    if trial.given is not None and not experiment.takes_plan:
        raise RasteerError(f"The experiment {name} chooses its own plans. Leave the plan out.")
    return run_cached(trial, name, {}, lambda: experiment.run(trial))


@dataclass(frozen=True)
class Pace(Result):
    seconds_per_prompt: float


def estimate_seconds(bench: Workbench, experiment: Experiment, effort: Effort) -> float:
    """The time with nothing cached but the scan, from the pace of a few prompts on this machine."""
    dev, test = (
        min(len(bench.task.split(split)), len(bench.task.subtasks) * (limit or 10**9))
        for split, limit in (("dev", effort.dev_limit), ("test", effort.test_limit))
    )
    points = experiment.points + experiment.curves * (len(effort.top_ks) - 1)
    patched = experiment.patched_positions * effort.patched_prompts * len(bench.task.subtasks)
    prompts = (
        points * (len(effort.scales) * dev + test)
        + experiment.tests * test
        + experiment.prompts
        + patched * bench.shape.layers * bench.shape.heads * _PATCH_ONE_HEAD
        + (0 if cached_scan(bench) else _SCAN)
    )
    return prompts * _pace(bench)


def _pace(bench: Workbench) -> float:
    def measure() -> Pace:
        from rasteer_core.backend.inference import over_trees

        model, prompts = bench.model, [item.prompt for item in bench.encoded.split("dev")[:_TIMED_PROMPTS]]

        def timed(batch: Any, _: list[int]) -> float:
            start = time.perf_counter()
            float(model.forward(batch).logits[0, 0])
            return time.perf_counter() - start

        with stage("Timing a few prompts"):
            return Pace(sum(seconds for _, seconds in over_trees(model, prompts, timed)) / len(prompts))

    return bench.cached("pace", {"device": bench.engine.device}, Pace, measure, on_disk=False).seconds_per_prompt
