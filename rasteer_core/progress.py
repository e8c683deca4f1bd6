"""The ticket that a computation carries: its urgency, its progress, and whether anyone still wants it.

It travels in a context variable, so that the mathematics needs no arguments for it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")


class CancelledError(Exception):
    """Nobody waits for this result any more."""


class NotCachedError(Exception):
    """The ticket allows only cached results, and this one would have to be computed."""


@dataclass
class Stage:
    label: str
    total: float
    done: float = 0
    # How much of the total the work in hand stands for.
    weight: float = 1

    def advance(self, weight: float) -> None:
        """Count the work in hand as done, and start on work of this weight."""
        self.done, self.weight = self.done + self.weight, weight


@dataclass
class Ticket:
    interactive: bool = True
    cached_only: bool = False
    wanted: Callable[[], bool] = lambda: True
    stages: list[Stage] = field(default_factory=list)
    # The result so far, for work that is worth watching.
    partial: Any = None

    def check(self) -> None:
        if not self.wanted():
            raise CancelledError

    def status(self) -> tuple[str, float]:
        """What is being done, and the share of it that is finished."""
        stages = list(self.stages)
        share = 0.0
        for inner in reversed(stages):
            share = (inner.done + share * inner.weight) / max(inner.total, 1)
        labels = dict.fromkeys(each.label for each in stages[:1] + stages[-1:])
        return " · ".join(labels), min(share, 1.0)


_current: ContextVar[Ticket | None] = ContextVar("ticket", default=None)


def current_ticket() -> Ticket:
    return _current.get() or Ticket()


def publish(partial: Any) -> None:
    current_ticket().partial = partial


@contextmanager
def holding(ticket: Ticket) -> Iterator[Ticket]:
    token = _current.set(ticket)
    try:
        yield ticket
    finally:
        _current.reset(token)


@contextmanager
def stage(label: str, total: float = 1) -> Iterator[Stage]:
    stages, entry = current_ticket().stages, Stage(label, total)
    stages.append(entry)
    try:
        yield entry
    finally:
        stages[:] = [other for other in stages if other is not entry]


def steps(label: str, items: Sequence[T]) -> Iterator[T]:
    """Iterate, reporting progress."""
    with stage(label, len(items)) as entry:
        for item in items:
            yield item
            entry.done += 1


def if_cached(compute: Callable[[], T]) -> T | None:
    """The result, if it can be had with no model and no network."""
    try:
        with holding(Ticket(cached_only=True)):
            return compute()
    except NotCachedError:
        return None
