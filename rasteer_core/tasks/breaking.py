"""Two ways to break a model's count of open brackets: with decoys, and with distance.

Each drawn statement is written at every depth and every level of its factor, always with the same number of words and
signs. So a row differs from its twins in one thing, and never in length.
"""

import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rasteer_core.tasks.counting import NAMES
from rasteer_core.tasks.task import Example, Factors, Task, splits_in_order

_DEPTHS = (1, 2, 3)
_DECOYS = (0, 1, 2)
_DISTANCES = (0, 8, 16, 32)
_LETTERS = "abcfghkmnpq"
# Statements drawn for train, dev and test.
_SIZES = (12, 4, 8)


class Variant(NamedTuple):
    """What stands on the line before a statement, and what follows its last opener."""

    before: str
    arguments: str
    factors: Factors


def decoys_task(seed: int) -> Task:
    """A `(` in a comment or a string opens nothing. Where there is none, a `-` takes its place."""

    def variants(rng: random.Random) -> Iterator[Variant]:
        first, second, third = rng.sample(_LETTERS, 3)
        for decoys in _DECOYS:
            signs = rng.sample("(" * decoys + "-" * (2 - decoys), 2)
            text = first + signs[0] + second + signs[1] + third
            yield Variant(f"# see {text}\n", "", (("decoys", decoys), ("inside", "comment")))
            yield Variant("", f'"{text}", ', (("decoys", decoys), ("inside", "string")))

    return _task("decoys", seed, variants)


def distance_task(seed: int) -> Task:
    """Of 32 plain arguments, `distance` follow the last opener, and the rest stand on the line before."""

    def variants(rng: random.Random) -> Iterator[Variant]:
        arguments = [f"{letter}, " for letter in rng.choices(_LETTERS, k=max(_DISTANCES))]
        for distance in _DISTANCES:
            before = f"y = {''.join(arguments[distance:])}0\n"
            yield Variant(before, "".join(arguments[:distance]), (("distance", distance),))

    return _task("distance", seed, variants)


def _task(name: str, seed: int, variants: Callable[[random.Random], Iterator[Variant]]) -> Task:
    rng = random.Random(seed)
    splits = splits_in_order(_SIZES)
    examples = []
    # No two statements end in the same number, so none is in two splits.
    for split, number in zip(splits, rng.sample(range(10, 300), len(splits)), strict=True):
        names = [*rng.sample(_LETTERS, 2), rng.choice(NAMES)]
        for variant in variants(rng):
            for depth in _DEPTHS:
                other = depth - 1 or 2
                counterfactual = (_prompt(names, other, variant, number), ")" * other)
                factors = (("depth", depth), *variant.factors)
                prompt = _prompt(names, depth, variant, number)
                examples.append(Example(prompt, ")" * depth, f"{depth}-paren", split, counterfactual, factors=factors))
    return Task(name, tuple(examples), long_answers="refuse")


def _prompt(names: list[str], depth: int, variant: Variant, number: int) -> str:
    """Such as `x = a+f(max(175`. A `+` stands in for each opener that a deeper row has."""
    signs = ("(" * depth).rjust(len(names), "+")
    calls = "".join(name + sign for name, sign in zip(names, signs, strict=True))
    return f"{variant.before}x = {calls}{variant.arguments}{number}"
