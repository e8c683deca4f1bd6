"""Every way of fixing a task that `baselines` compares. Each is chosen on dev, within the fit's limit on cost."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from rasteer_core.analyses.fit.cost import dev_cost, dev_text, unsteered_loss
from rasteer_core.analyses.fit.fit import fit
from rasteer_core.analyses.steer.controls import text_windows
from rasteer_core.analyses.steer.evaluation import accuracy_table, outcomes
from rasteer_core.analyses.steer.words import changed
from rasteer_core.engine import lazy
from rasteer_core.engine.models.source import find_source
from rasteer_core.engine.progress import steps
from rasteer_core.engine.weights import Weights, shared_weights
from rasteer_core.errors import RasteerError
from rasteer_core.experiments import passes
from rasteer_core.experiments.series import BASELINE, BIASES, RASTEER
from rasteer_core.experiments.trial import Trial, top_plan_words
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.recipe import Recipe
from rasteer_core.method.steering import steer_top
from rasteer_core.tasks.corpus import GENRES
from rasteer_core.tasks.prompting import with_shots
from rasteer_core.tasks.task import Task
from rasteer_core.text.labels import counted

UNCHANGED = "nothing that was tried did better on dev within the cost"
_LORA_STEPS_A_CHECK = 10
_LORA_WINDOWS = 100


@dataclass(frozen=True)
class Choices:
    shots: tuple[int, ...]
    # How many layers are tried for the steering vector, and at which multiples of it.
    layers: int
    strengths: tuple[float, ...]
    learning_rates: tuple[float, ...]
    lora_checks: int


QUICK_GRID = Choices((2, 4), 3, (0.1, 0.25, 0.5, 1.0), (3e-3,), 3)
FULL_GRID = Choices((2, 4, 8), 6, (0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0, 2.0), (3e-4, 1e-3, 3e-3), 15)


@dataclass(frozen=True)
class Fix:
    """What a method chose. `numbers` is how many it learned."""

    setting: str
    numbers: int = 0
    intervention: Intervention = UNSTEERED
    prompting: Callable[[Task], Task] = lambda task: task
    weights: Weights | None = None


def grid_of(trial: Trial) -> Choices:
    return QUICK_GRID if trial.effort.dev_limit else FULL_GRID


def _dev_accuracy(trial: Trial, fix: Fix, limit: int | None) -> float:
    setup = trial.setup.on_task(fix.prompting(trial.setup.task))
    return round(outcomes(setup, fix.intervention, "dev", limit).compute().mean, 12)


def _best_within_cost(trial: Trial, fixes: list[Fix]) -> Fix:
    """All of dev decides between those that lead on its sample. A tie goes to the earlier, and no change is first."""
    by_accuracy = defaultdict(list)
    for fix in steps("Choosing on dev", [Fix(UNCHANGED), *fixes]):
        by_accuracy[_dev_accuracy(trial, fix, trial.effort.dev_limit)].append(fix)

    def is_affordable(fix: Fix) -> bool:
        return max(dev_cost(trial.setup, fix.intervention).values()) <= Recipe().allowed_cost

    affordable = (list(filter(is_affordable, by_accuracy[accuracy])) for accuracy in sorted(by_accuracy, reverse=True))
    leaders = next(filter(None, affordable))
    return max(leaders, key=lambda fix: _dev_accuracy(trial, fix, None)) if len(leaders) > 1 else leaders[0]


def _fitted(learn: str, trial: Trial, _: Path) -> Fix:
    plan = fit(trial.setup, Recipe(learn=learn)).compute().intervention
    numbers = len(plan.scales) + len(plan.biases) + sum(map(len, plan.readout.values()))
    return Fix(changed(plan) if plan else UNCHANGED, numbers, plan)


def _few_shot(trial: Trial, _: Path) -> Fix:
    setup = trial.setup

    def after_shots(count: int, task: Task) -> Task:
        """Another task's prompts get this one's shots."""
        examples = (*setup.task.split("train"), *(row for row in task.examples if row.split != "train"))
        return with_shots(replace(task, examples=examples), count, setup.seed)

    counts = grid_of(trial).shots
    return _best_within_cost(
        trial, [Fix(counted(n, "solved example"), prompting=partial(after_shots, n)) for n in counts]
    )


def _steering_vector(trial: Trial, _: Path) -> Fix:
    setup = trial.setup
    grid = grid_of(trial)
    rows = setup.encoded.split("train", trial.effort.test_limit)
    accuracy = list(outcomes(setup, UNSTEERED, "train", trial.effort.test_limit).compute().accuracy.values())
    is_failed = np.array(accuracy) < np.mean(accuracy) - 1e-9
    sides = [[row.prompt for row in rows if is_failed[row.subtask] == failed] for failed in (True, False)]
    if not is_failed.any():
        sides = [
            [row.prompt for row in rows if row.counterfactual],
            [row.counterfactual for row in rows if row.counterfactual],
        ]
    if not sides[0]:
        raise RasteerError("It needs counterfactuals, or sub-tasks that differ in accuracy.")
    vectors = np.subtract(*(lazy.means.mean_activations(setup.runner, prompts).stream[0] for prompts in sides))
    layers = sorted({setup.shape.layers * place // grid.layers - 1 for place in range(1, grid.layers + 1)} - {-1})
    fixes = [
        Fix(
            f"added after layer {layer}, at strength {strength:g}",
            vectors.shape[1],
            Intervention(vectors={layer: tuple((strength * vectors[layer]).tolist())}),
        )
        for strength, layer in product(grid.strengths, layers)
    ]
    return _best_within_cost(trial, fixes)


def _rasteer(trial: Trial, _: Path) -> Fix:
    order = trial.order()
    plans = [steer_top(order, k, scale) for k, scale in product(trial.effort.top_ks[1:], trial.effort.scales)]
    return _best_within_cost(trial, [Fix(top_plan_words(plan), 2, plan) for plan in plans])


def _lora(trial: Trial, scratch: Path) -> Fix:
    """One further copy of the model is held at a time: first the one that is trained, and then the merged one."""
    setup = trial.setup
    weights = setup.weights
    if weights.dtype != "float32" or weights.source.merged:
        raise RasteerError("It needs a model in float32 that is not an adapter itself.")
    with passes.adapting.adapted(setup.runner, weights.source, weights.folder()) as lora:
        best = _train(trial, lora, scratch / "lora")
    if not best.numbers:
        return best
    source = find_source(scratch / "lora", setup.store, setup.name)
    return replace(best, weights=shared_weights(source, weights.device, weights.dtype, setup.store))


def _train(trial: Trial, lora: "passes.adapting.Lora", folder: Path) -> Fix:
    """The best adapter on dev is saved to `folder`."""
    setup = trial.setup
    grid = grid_of(trial)
    windows = [text for genre in GENRES for text in text_windows(setup, genre, "train", _LORA_WINDOWS)]
    dev = setup.encoded.split("dev", trial.effort.dev_limit)
    best = Fix(UNCHANGED)
    most = _dev_accuracy(trial, best, trial.effort.dev_limit)
    for rate in grid.learning_rates:
        lora.restart(rate, setup.seed)
        for check in steps("Training a LoRA", range(1, grid.lora_checks + 1)):
            for _ in range(_LORA_STEPS_A_CHECK):
                lora.step(setup.encoded.split("train"), windows)
            correct = np.array([judgement.is_right for judgement in lora.judge(dev)])
            table = accuracy_table(correct, np.array([row.subtask for row in dev]), setup.task.subtasks)
            rises = (lora.mean_loss(text) - unsteered_loss(setup)[genre] for genre, text in dev_text(setup).items())
            accuracy = round(table["accuracy"].mean(), 12)
            if accuracy > most and np.expm1(max(rises)) <= Recipe().allowed_cost:
                most = accuracy
                setting = f"rank {passes.adapting.RANK}, {check * _LORA_STEPS_A_CHECK} steps at learning rate {rate:g}"
                best = Fix(setting, lora.size)
                lora.save(folder)
    return best


# Each is given a trial and a scratch folder.
METHODS: dict[str, Callable[[Trial, Path], Fix]] = {
    BASELINE: lambda *_: Fix(""),
    BIASES: partial(_fitted, "biases"),
    "few-shot": _few_shot,
    "steering vector": _steering_vector,
    RASTEER: _rasteer,
    "fitted scales": partial(_fitted, "scales"),
    "scales and biases": partial(_fitted, "both"),
    "read-out": partial(_fitted, "readout"),
    "LoRA": _lora,
}
# Those that RaSTEER is asked to beat. They take no scan, and learn few numbers or none by gradient.
SIMPLE_FIXES = (BIASES, "few-shot", "steering vector")
# The others draw nothing at random, so another seed would give the same.
SEEDED = ("few-shot", "fitted scales", "scales and biases", "LoRA")
