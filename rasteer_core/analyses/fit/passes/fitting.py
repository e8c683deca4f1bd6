"""The rounds of a fit: `gauss_newton` applied to a running model."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice

import numpy as np

from rasteer_core.analyses.fit.gauss_newton import (
    Hinges,
    TextCost,
    Vector,
    heads_allowed,
    minimise,
    most_telling,
    prune,
)
from rasteer_core.analyses.fit.passes.fit_gradients import kl_gradient, loss_gradients, margin_gradients, scaled_by
from rasteer_core.engine.judging import judge_rows
from rasteer_core.engine.runner import Runner
from rasteer_core.intervention import Intervention
from rasteer_core.method.recipe import Recipe
from rasteer_core.method.row import Row, Tokens

# In the first rounds most prompts are far off, and a few show the way as well as many.
_OPENING_ROUNDS = 3
_OPENING_PROMPTS = 12
_PROMPTS = 60
# Gradients a round, and how many earlier prompts compete with the new ones for them.
_GRADIENTS = 7
_REVISITED = 4
# Windows of each genre for the Fisher matrix, and the rounds from one more of each to the next.
_FISHER_WINDOWS = 3
_CORRECT_EVERY = 3
_LOG_LIMITS = (math.log(0.05), math.log(3))
# A head whose scale is within about 1% of 1 is left out of the plan.
_NEGLIGIBLE = 0.01


class Fitter:
    def __init__(
        self, runner: Runner, rows: list[Row], texts: list[list[Tokens]], recipe: Recipe, planned: int, seed: int
    ) -> None:
        """`texts` has the training windows of each genre. The moves shorten towards the end of the `planned` rounds."""
        self.runner = runner
        self.rows = rows
        self.recipe = recipe
        self.planned = planned
        self.heads = runner.model.shape.all_heads()
        self.random = np.random.RandomState(seed)
        self.positions = [position for row in rows for position in row.positions]
        self.row_of = np.repeat(np.arange(len(rows)), [len(row.positions) for row in rows])
        self.stream = _in_turn(rows, self.random)
        self.texts = [cycle([windows[index] for index in self.random.permutation(len(windows))]) for windows in texts]
        by_genre = [loss_gradients(runner, list(islice(text, _FISHER_WINDOWS)), self.random) for text in self.texts]
        self.cost = TextCost(by_genre, recipe.ridge)
        self.x = np.zeros(len(self.heads))
        self.free = np.ones(len(self.heads), dtype=bool)
        self.hinges = Hinges.none(len(self.heads))
        self.set_aside = np.zeros(0, dtype=int)
        self.budget = math.log1p(recipe.max_cost)
        self.is_held_back = False
        self.rounds = 0
        self.seen: set[int] = set()
        # Token biases that the scales are fitted beside.
        self.biases: Mapping[str, float] = {}
        self._prompts_seen = 0.0

    @property
    def intervention(self) -> Intervention:
        logs = zip(self.heads, self.x.tolist(), strict=True)
        scales = {head.name: round(math.exp(log), 3) for head, log in logs if abs(log) >= _NEGLIGIBLE}
        return Intervention(scales, biases=self.biases)

    def round(self) -> tuple[float, float, dict[int, float]]:
        """Move once. From before the move: the mean hinge on new prompts, the estimated KL, and sub-tasks' accuracy."""
        chosen = sorted(set(islice(self.stream, _OPENING_PROMPTS if self._is_opening else _PROMPTS)))
        self.seen.update(chosen)
        plan = scaled_by(self.runner.model, self.x).with_biases(self.biases)
        judged = judge_rows(self.runner, [self.rows[index] for index in chosen], plan)
        margins = []
        right = defaultdict(list)
        for judgement in judged:
            row = judgement.row
            right[row.subtask].append(bool(judgement.is_right))
            margins += [judgement.between(tokens[len(row.prompt) :], *sides).margin for tokens, *sides in row.positions]
        if (self.rounds + 1) % _CORRECT_EVERY == 0 and self.x.any():
            self.cost.correct(self.x, kl_gradient(self.runner, list(map(next, self.texts)), self.x))
        shortfalls = self.recipe.margin - np.array(margins)
        kl = self.cost.kl(self.x)
        self._linearise(np.flatnonzero(np.isin(self.row_of, chosen)), shortfalls)
        self.rounds += 1
        self._move()
        return float(shortfalls.clip(0).mean()), kl, {subtask: float(np.mean(right[subtask])) for subtask in right}

    def shrink(self, factor: float) -> None:
        """Bring the scales nearer to 1, and keep later rounds to the KL that is left."""
        self.x = factor * self.x
        self.budget = min(self.budget, self.cost.kl(self.x))
        self.is_held_back = True

    def give_up(self, subtask: int) -> None:
        subtask_of = np.array([row.subtask for row in self.rows])[self.row_of]
        self.set_aside = np.union1d(self.set_aside, np.flatnonzero(subtask_of == subtask))
        self.hinges = self.hinges.without(self.set_aside)

    @property
    def _is_opening(self) -> bool:
        return self.rounds < _OPENING_ROUNDS

    def _linearise(self, new: np.ndarray, shortfalls: np.ndarray) -> None:
        """Gradients cost six times what margins do, so only the prompts that may bind get one."""
        fading = (self.rounds / (self.rounds + 1)) ** 2
        self._prompts_seen = fading * self._prompts_seen + len(new)
        wanted = ~np.isin(new, self.set_aside)
        earlier = self.hinges.without(new)
        predicted = earlier.shortfalls(self.x)
        worst = np.argsort(-predicted)[: 0 if self._is_opening else _REVISITED]
        offered = np.concatenate([new[wanted], earlier.prompts[worst]])
        chosen = offered[most_telling(np.concatenate([shortfalls[wanted], predicted[worst]]), _GRADIENTS, self.random)]
        measured = Hinges.none(len(self.x))
        if len(chosen):
            positions = [self.positions[index] for index in chosen]
            margins, gradients = margin_gradients(self.runner, positions, self.x, self.biases)
            measured = Hinges.at(self.x, chosen, self.recipe.margin - margins, gradients)
        self.hinges = self.hinges.renewed(measured, fading)

    def _move(self) -> None:
        hinges = self.hinges
        done = self.rounds / self.planned
        penalty = self.recipe.penalty / self._prompts_seen

        def solve() -> tuple[Vector, float]:
            return minimise(self.cost, self.cost.descent(self.x, self.free), hinges, penalty, self.budget, self.free)

        goal, used = solve()
        allowed = heads_allowed(len(goal), self.recipe.max_heads or len(goal), done)
        if allowed < self.free.sum():
            weights = used * hinges.weights * (hinges.shortfalls(goal) > 0)
            curvature = self.cost.curvature + hinges.gradients.T * weights @ hinges.gradients
            self.free = prune(curvature, goal, self.free, allowed)
            goal, used = solve()
        share = 0.4 if self.rounds == 1 else float(np.interp(done, [0.75, 1], [0.6, 0.35]))
        self.x = np.where(self.free, self.x + share * (goal - self.x), 0).clip(*_LOG_LIMITS)
        self.is_held_back = used < penalty


def _in_turn(rows: Sequence[Row], random: np.random.RandomState) -> Iterator[int]:
    """The rows' indices, with sub-tasks taking turns. They stay in step, so a round's prompts share their prefixes."""
    by_subtask = defaultdict(list)
    for index, row in enumerate(rows):
        by_subtask[row.subtask].append(index)
    turns = cycle(random.permutation(max(map(len, by_subtask.values()))))
    return (indices[turn % len(indices)] for turn in turns for indices in by_subtask.values())
