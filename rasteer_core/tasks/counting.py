"""Open calls among finished ones, so that the depth, the length and the number of `(` vary apart.

A model that counts open brackets follows `depth` alone. One that counts every `(` follows `closed` as much, and one
that goes by length follows `plain` too.
"""

import random
from itertools import product

from rasteer_core.tasks.parentheses import DEPTHS
from rasteer_core.tasks.task import Example, Task, splits_in_order

NAMES = ("max", "min", "abs", "str", "int", "len", "sum", "round", "float", "list")
_ARGUMENTS = (0, 1, 2)
# Train, dev and test rows for each combination of the factors.
_SIZES = (12, 4, 8)


def counting_task(seed: int) -> Task:
    rng = random.Random(seed)
    examples: dict[str, Example] = {}
    for split, closed, plain, depth in product(splits_in_order(_SIZES), _ARGUMENTS, _ARGUMENTS, DEPTHS):
        example = _draw(rng, depth, closed, plain, split)
        while example.prompt in examples:
            example = _draw(rng, depth, closed, plain, split)
        examples[example.prompt] = example
    return Task("counting", tuple(examples.values()), long_answers="refuse")


def _draw(rng: random.Random, depth: int, closed: int, plain: int, split: str) -> Example:
    """Such as `x = max(abs(292), str(17, int(175`, where `abs(292)` is closed and `17` is plain."""
    finished = [f"{rng.choice(NAMES)}({_number(rng)}), " for _ in range(closed)]
    finished += [f"{_number(rng)}, " for _ in range(plain)]
    rng.shuffle(finished)
    names = rng.choices(NAMES, k=depth)
    arguments = [""] * depth
    for argument in finished:
        arguments[rng.randrange(depth)] += argument
    last = _number(rng)

    def written(openers: list[str]) -> str:
        return "x = " + "".join(map("".join, zip(names, openers, arguments, strict=True))) + str(last)

    one_fewer = rng.sample(["+", *"(" * (depth - 1)], depth)
    counterfactual = (written(one_fewer), ")" * (depth - 1)) if depth > 1 else None
    factors = (("depth", depth), ("closed", closed), ("plain", plain))
    return Example(written(["("] * depth), ")" * depth, f"{depth}-paren", split, counterfactual, factors=factors)


def _number(rng: random.Random) -> int:
    return rng.randrange(10, 300)
