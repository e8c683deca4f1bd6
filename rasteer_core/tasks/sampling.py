"""The one way to take part of a split: a seeded draw, balanced by sub-task and answer.

A file may be sorted by anything, so its rows are drawn in an order that does not depend on where they stand.
A built-in task's rows are already in a drawn order.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import chain, zip_longest
from typing import TypeVar

from rasteer_core.tasks.task import Task

T = TypeVar("T")


def seeded_order(seed: int, text: str) -> bytes:
    """Ordering by hash is independent of row order and of Python's version."""
    return hashlib.sha256(f"{seed} {text}".encode()).digest()


def in_turn(items: Iterable[T], group_of: Callable[[T], Hashable]) -> list[T]:
    """The groups take turns, in the order of their first items."""
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[group_of(item)].append(item)
    return [item for item in chain.from_iterable(zip_longest(*groups.values())) if item is not None]


def drawing_order(task: Task, seed: int) -> list[int]:
    """The places of the task's rows. Within a split and a sub-task, any first few are a sample."""
    examples = task.examples
    if task.is_drawn:
        numbers = {name: number for number, name in enumerate(task.subtasks)}
        return sorted(range(len(examples)), key=lambda place: numbers[examples[place].subtask])
    strata: dict[tuple[str, str], list[int]] = defaultdict(list)
    texts = [repr((example.own_texts or example.prompt, example.offered)) for example in examples]
    for place in sorted(range(len(examples)), key=lambda place: seeded_order(seed, texts[place])):
        strata[examples[place].split, examples[place].subtask].append(place)
    return [place for places in strata.values() for place in in_turn(places, lambda place: examples[place].answer)]
