"""The one thread that runs models. Work arrives as short requests, and interactive ones go first.

Hooks belong to a model, not to a thread, so two forwards must never overlap. A background request may be preempted
in the middle of a forward and run again, so it must change nothing until its forwards have ended.
"""

import atexit
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rasteer_core.engine.progress import current_progress
from rasteer_core.errors import CancelledError

T = TypeVar("T")
R = TypeVar("R")

_MOST_MERGED = 16
# After an interactive request the cores are left free for this long, to send its result and draw it.
_DRAWING_SECONDS = 0.25
# But not once background work has been held up for this long.
_PATIENCE_SECONDS = 1.0


class _PreemptedError(Exception):
    pass


@dataclass
class _Request:
    interactive: bool
    arrival: int
    run_many: Callable[[list[Any]], list[Any]]
    item: Any
    group: Hashable | None
    idle: int = 0
    wanted: Callable[[], bool] = lambda: True
    outcome: Future[Any] = field(default_factory=Future)
    # Only once, so that a stream of sliders cannot keep a request from ever finishing.
    was_preempted: bool = False


class Scheduler:
    def __init__(self) -> None:
        self._start_empty()
        # Leaving Python while torch is in the middle of a request would abort the process.
        atexit.register(lambda: self._running.acquire(timeout=30))

    def _start_empty(self) -> None:
        self._waiting: list[_Request] = []
        self._changed = threading.Condition()
        self._arrivals = itertools.count()
        self._worker: threading.Thread | None = None
        # Re-entrant, because a request may itself fork.
        self._running = threading.RLock()
        self._current: _Request | None = None

    def survive_forks(self) -> None:
        """A forked child has no worker, so it starts again. A fork waits, so as not to copy a model in mid-forward."""
        os.register_at_fork(
            before=lambda: self._running.acquire(),
            after_in_parent=lambda: self._running.release(),
            after_in_child=self._start_empty,
        )

    def run(self, work: Callable[[], R]) -> R:
        return self.run_merged(None, None, lambda _: [work()])

    def run_merged(self, group: Hashable | None, item: T, run_many: Callable[[list[T]], list[R]]) -> R:
        """Waiting items of one group run as a single batch, which is how a crowd stays fast."""
        if threading.current_thread() is self._worker:
            return run_many([item])[0]
        progress = current_progress()
        progress.check()
        request = _Request(
            progress.interactive, next(self._arrivals), run_many, item, group, progress.idle, progress.wanted
        )
        with self._changed:
            if self._worker is None:
                self._worker = threading.Thread(target=self._work, name="scheduler", daemon=True)
                self._worker.start()
            self._waiting.append(request)
            self._changed.notify()
        return request.outcome.result()

    def preempt(self) -> None:
        """Call this between layers. If an interactive request waits, a background one stops here and starts again.

        An idle one gives way to any other, every time.
        """
        request = self._current if threading.current_thread() is self._worker else None
        if request and request.idle:
            with self._changed:
                if any(not other.idle for other in self._waiting):
                    raise _PreemptedError
        elif request and not (request.interactive or request.was_preempted) and self._is_awaited():
            request.was_preempted = True
            raise _PreemptedError

    def _is_awaited(self) -> bool:
        return self.interactive_waiting() > 0

    def interactive_waiting(self) -> int:
        with self._changed:
            return sum(request.interactive for request in self._waiting)

    def __len__(self) -> int:
        return len(self._waiting)

    def _work(self) -> None:
        patient_until = 0.0
        while True:
            if not (requests := self._still_wanted(self._take())):
                continue
            with self._running:
                self._run(requests)
            was_interactive = requests[0].interactive
            was_idle = requests[0].idle
            del requests  # they hold the model, which may be waiting to be freed
            if was_interactive:
                with self._changed:
                    self._changed.wait_for(self._is_awaited, min(_DRAWING_SECONDS, patient_until - time.monotonic()))
            elif not was_idle:
                patient_until = time.monotonic() + _PATIENCE_SECONDS

    @staticmethod
    def _still_wanted(requests: list[_Request]) -> list[_Request]:
        for request in requests:
            if not request.wanted():
                request.outcome.set_exception(CancelledError())
        return [request for request in requests if not request.outcome.done()]

    def _take(self) -> list[_Request]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            first, *others = sorted(self._waiting, key=lambda each: (not each.interactive, each.idle, each.arrival))
            alike = [request for request in others if first.group is not None and request.group == first.group]
            taken = [first, *alike][:_MOST_MERGED]
            self._waiting = [request for request in others if all(request is not each for each in taken)]
            return taken

    def _run(self, requests: list[_Request]) -> None:
        self._current = requests[0]
        try:
            results = requests[0].run_many([request.item for request in requests])
        except _PreemptedError:
            with self._changed:
                self._waiting += requests
        except BaseException as error:
            for request in requests:
                request.outcome.set_exception(error)
        else:
            for request, result in zip(requests, results, strict=True):
                request.outcome.set_result(result)
        finally:
            self._current = None


SCHEDULER = Scheduler()
if sys.platform != "win32":
    SCHEDULER.survive_forks()
