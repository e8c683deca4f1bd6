"""When a fit is checked on dev, how its cost is held there, and when it ends."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.fit import passes
from rasteer_core.analyses.fit.cost import dev_cost
from rasteer_core.analyses.fit.figures import ACCURACY_OF
from rasteer_core.analyses.steer.controls import text_windows
from rasteer_core.analyses.steer.evaluation import outcomes
from rasteer_core.engine.progress import stage
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.recipe import Recipe
from rasteer_core.tasks.corpus import GENRES

# Before the first check, which comes later where heads have to be dropped; and between checks.
_ROUNDS = 12
_ROUNDS_WITH_LIMIT = 20
_MORE_ROUNDS = 4
# How long a check takes, for the progress bar.
_CHECK_IN_ROUNDS = 4
# A gain in mean accuracy that is worth more rounds.
_WORTHWHILE = 0.01
_DEV_PROMPTS = 200
_FEWEST_OF_A_SUBTASK = 20
_TRAIN_WINDOWS = 200


@dataclass(frozen=True)
class Check:
    """A plan with its dev accuracy by sub-task and rise in dev perplexity by genre."""

    step: int
    intervention: Intervention
    accuracy: dict[str, float]
    cost: dict[str, float]
    # The cost, and not the prompts, kept the scales from going further.
    held_back: bool

    @property
    def mean(self) -> float:
        return float(np.mean(list(self.accuracy.values())))

    @property
    def worst_cost(self) -> float:
        return max(self.cost.values())


class Search:
    def __init__(
        self, setup: Setup, recipe: Recipe, on_step: Callable[[Intervention, pd.DataFrame], None] = lambda *_: None
    ) -> None:
        self.setup = setup
        self.recipe = recipe
        self.on_step = on_step
        self.rows: list[dict[str, float]] = []
        # A row for each setting of the biases or the read-out.
        self.trials: list[dict[str, float]] = []
        # How many prompts and tokens went into it.
        self.used: dict[str, int] = {}
        self.dev_limit = max(_FEWEST_OF_A_SUBTASK, _DEV_PROMPTS // len(setup.task.subtasks))

    @property
    def curve(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows)

    @property
    def nothing(self) -> Check:
        return Check(0, UNSTEERED, {}, dict.fromkeys(GENRES, 0.0), False)

    def run(self, biases: Mapping[str, float] | None = None) -> Check:
        """The first check that reaches the target accuracy, or else the best one. The `biases` stay as they are."""
        setup = self.setup
        recipe = self.recipe
        planned = min(recipe.steps, _ROUNDS_WITH_LIMIT if recipe.max_heads else _ROUNDS)
        with stage("Fitting", planned + _CHECK_IN_ROUNDS) as self._progress:
            texts = [text_windows(setup, genre, "train", _TRAIN_WINDOWS) for genre in GENRES]
            fitter = passes.fitting.Fitter(
                setup.runner, setup.encoded.split("train"), texts, recipe, planned, setup.seed
            )
            fitter.biases = biases or {}
            checks = [self._advance(fitter, planned)]
            pursued = list(checks[0].accuracy)
            while min(checks[-1].accuracy.values()) < recipe.target_accuracy:
                if fitter.rounds == recipe.steps or not self._goes_on(fitter, checks, pursued):
                    unsteered = Check(
                        0, UNSTEERED, self._accuracy(UNSTEERED), dict.fromkeys(GENRES, 0.0), checks[-1].held_back
                    )
                    return max([*reversed(checks), unsteered], key=lambda check: round(check.mean, 12))
                more = min(_MORE_ROUNDS, recipe.steps - fitter.rounds)
                self._progress.total += more + _CHECK_IN_ROUNDS
                checks.append(self._advance(fitter, more))
            return checks[-1]

    def _goes_on(self, fitter: "passes.fitting.Fitter", checks: list[Check], pursued: list[str]) -> bool:
        """Where the cost cannot pay for every sub-task, half-way to all of them is worse than all the way to some.

        Biases have already brought every sub-task most of the way, so beside them none is given up.
        """
        *earlier, last = checks
        if earlier and last.mean < max(check.mean for check in earlier) + _WORTHWHILE:
            return False
        if last.held_back and len(pursued) > 1 and not fitter.biases:
            before = self._accuracy(UNSTEERED)
            hardest = min(pursued, key=lambda name: (before[name], last.accuracy[name]))
            if last.accuracy[hardest] - before[hardest] < sum(1 - last.accuracy[n] for n in pursued if n != hardest):
                pursued.remove(hardest)
                fitter.give_up(self.setup.task.subtasks.index(hardest))
        return True

    def _advance(self, fitter: "passes.fitting.Fitter", rounds: int) -> Check:
        names = self.setup.task.subtasks
        for _ in range(rounds):
            hinge, kl, accuracy = fitter.round()
            by_name = {ACCURACY_OF + names[subtask]: share for subtask, share in sorted(accuracy.items())}
            self.rows.append({"step": fitter.rounds, "hinge": hinge, "kl": kl, **by_name})
            self._progress.done += 1
            self.on_step(fitter.intervention, self.curve)
        allowed = self.recipe.allowed_cost
        self.used["scale_prompts"] = len(fitter.seen)
        with stage("checking on dev"):
            # The cost grows about as the square of the log-scales.
            while True:
                cost = dev_cost(self.setup, fitter.intervention)
                worst = np.max(list(cost.values()))
                if worst <= allowed or not fitter.intervention.scales:
                    break
                fitter.shrink(min(0.95, max(0.3, 0.97 * math.sqrt(allowed / worst))))
            check = Check(
                fitter.rounds, fitter.intervention, self._accuracy(fitter.intervention), cost, fitter.is_held_back
            )
        self._progress.done += _CHECK_IN_ROUNDS
        self.rows[-1] |= {"dev_accuracy": check.mean, "dev_cost": float(worst)}
        self.on_step(check.intervention, self.curve)
        return check

    def _accuracy(self, intervention: Intervention) -> dict[str, float]:
        return outcomes(self.setup, intervention, "dev", self.dev_limit).compute().accuracy
