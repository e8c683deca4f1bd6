"""`12 * 3 =` and its answer, for each of the four operations."""

import numpy as np

from rasteer_core.tasks.task import Example, Task, splits_in_order

OPERATIONS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_LARGEST = 500
_QUOTA = (750, 350, 350)
# Twice the quota is drawn, so that it can be met after a tokenizer's split answers are dropped.
_SPARE = 2


def arithmetic_task(name: str, seed: int) -> Task:
    a, b = (grid.ravel() for grid in np.indices((_LARGEST + 1, _LARGEST + 1)))
    quotient = np.where((b > 0) & (a % np.maximum(b, 1) == 0), a // np.maximum(b, 1), -1)
    answer = {"add": a + b, "subtract": a - b, "multiply": a * b, "divide": quotient}[name]
    problems = np.random.RandomState(seed).permutation(np.flatnonzero((answer >= 0) & (answer <= _LARGEST)))
    splits = splits_in_order(size * _SPARE for size in _QUOTA)
    examples = tuple(
        Example(f"{a[i]} {OPERATIONS[name]} {b[i]} =", f" {answer[i]}", name, split)
        for i, split in zip(problems, splits, strict=False)
    )
    return Task(name, examples, long_answers="drop", quota=_QUOTA, usual_top_k=30)
