"""Group a task's rows by a factor. The sub-task is always one."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from rasteer_core.tasks.task import Example, Level, Task

SUBTASK = "subtask"
_MOST_LEVELS = 12


class Levels(NamedTuple):
    names: list[str]
    # For each row, its level's place among the names.
    of_row: Int[np.ndarray, " row"]
    is_ordered: bool


def factors_of(task: Task) -> list[str]:
    return list(dict.fromkeys([*task.factors, SUBTASK]))


def means_subtasks(examples: Sequence[Example], factor: str) -> bool:
    """A column named subtask that was left without that role is a factor, and comes before the sub-tasks."""
    return factor == SUBTASK and not any(SUBTASK in dict(example.factors) for example in examples)


def levels_by(examples: Sequence[Example], factor: str) -> Levels:
    if means_subtasks(examples, factor):
        return levels_of([example.subtask for example in examples])
    return levels_of([dict(example.factors).get(factor, "") for example in examples])


def levels_of(values: Sequence[Level]) -> Levels:
    """Numbers go in order, and into ranges if there are many. Of many texts, the rarest are put together."""
    counts = Counter(values)
    numbers = sorted(value for value in values if not isinstance(value, str))
    are_many = len(counts) > _MOST_LEVELS
    labels = _ranges(numbers) if are_many else {number: f"{number:.12g}" for number in numbers}
    common = {value for value, _ in counts.most_common(_MOST_LEVELS - are_many)}
    labels |= {value: value if value in common else "(others)" for value in counts if isinstance(value, str)}
    names = list(dict.fromkeys(labels.values()))
    of_row = np.array([names.index(labels[value]) for value in values])
    return Levels([name or "(none)" for name in names], of_row, len(numbers) == len(values))


def _ranges(numbers: list[float]) -> dict[Level, str]:
    """About as many rows in each, with equal numbers always together."""
    groups: dict[int, list[float]] = {}
    for number, first in zip(*np.unique(numbers, return_index=True), strict=True):
        groups.setdefault(first * _MOST_LEVELS // len(numbers), []).append(float(number))
    return {
        number: " to ".join(dict.fromkeys([f"{group[0]:.12g}", f"{group[-1]:.12g}"]))
        for group in groups.values()
        for number in group
    }
