"""How far a computation has got, how urgent it is, and whether anyone still wants it.

It travels in a context variable, so that the functions in between need no argument for it.
"""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tqdm import tqdm

from rasteer_core.errors import CancelledError
from rasteer_core.text.labels import printable

T = TypeVar("T")
_QUIET_SECONDS = 1


@dataclass
class Stage:
    label: str
    total: float
    done: float = 0
    # How much of the total the work in hand stands for.
    weight: float = 1

    def advance(self, weight: float) -> None:
        """Count the work in hand as done, and start on work of this weight."""
        self.done = self.done + self.weight
        self.weight = weight


@dataclass
class Progress:
    interactive: bool = True
    wanted: Callable[[], bool] = lambda: True
    stages: list[Stage] = field(default_factory=list)
    # The result so far, for work that is worth watching.
    partial: Any = None
    # Above 0, it runs only in time that nothing else wants, the lowest first.
    idle: int = 0
    # Where a word to the person who waits can go, such as how long the work will take.
    tell: Callable[[str], None] | None = None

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


_current: ContextVar[Progress | None] = ContextVar("progress", default=None)


def current_progress() -> Progress:
    return _current.get() or Progress()


def publish(partial: Any) -> None:
    current_progress().partial = partial


@contextmanager
def reporting_to(progress: Progress) -> Iterator[Progress]:
    token = _current.set(progress)
    try:
        yield progress
    finally:
        _current.reset(token)


@contextmanager
def stage(label: str, total: float = 1) -> Iterator[Stage]:
    stages = current_progress().stages
    entry = Stage(label, total)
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


@contextmanager
def watched_by(watch: Callable[[Progress, threading.Event], None]) -> Iterator[None]:
    """Run `watch` on a thread of its own, with the work's progress and an event that is set when the work ends."""
    progress = Progress()
    finished = threading.Event()
    watcher = threading.Thread(target=watch, args=(progress, finished), daemon=True)
    watcher.start()
    try:
        with reporting_to(progress):
            yield
    finally:
        finished.set()
        watcher.join()


@contextmanager
def notebook_progress() -> Iterator[None]:
    """In a Jupyter kernel, work of over a second gets a bar under its cell. A script prints nothing."""

    def draw(progress: Progress, finished: threading.Event) -> None:
        if finished.wait(_QUIET_SECONDS):
            return
        with tqdm(total=1, file=sys.stdout, leave=False, ncols=100, bar_format="{l_bar}{bar}| {elapsed}") as bar:
            while not finished.wait(0.3):
                label, bar.n = progress.status()
                bar.set_description(printable(label))

    in_kernel = "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
    with watched_by(draw) if in_kernel and _current.get() is None else nullcontext():
        yield
