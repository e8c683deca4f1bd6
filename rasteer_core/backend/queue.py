"""The one thread that runs models. Work arrives in small pieces, and interactive pieces go first.

Hooks belong to a model, not to a thread, so two forwards must never overlap. A background piece may be
abandoned in the middle of a forward and run again, so it must change nothing until its forwards have ended.
"""

import atexit
import itertools
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rasteer_core.progress import current_ticket

T = TypeVar("T")
R = TypeVar("R")

_MOST_MERGED = 16
# After an interactive piece the cores are left free for this long, to send its result and draw it.
_DRAWING_SECONDS = 0.25
# But not once background work has been held up for this long.
_PATIENCE_SECONDS = 1.0


class _GaveWayError(Exception):
    pass


@dataclass
class _Piece:
    interactive: bool
    arrival: int
    run_many: Callable[[list[Any]], list[Any]]
    item: Any
    group: Hashable | None
    outcome: Future[Any] = field(default_factory=Future)
    # Only once, so that a stream of sliders cannot keep a piece from ever finishing.
    has_given_way: bool = False


class ModelQueue:
    def __init__(self) -> None:
        self._waiting: list[_Piece] = []
        self._changed = threading.Condition()
        self._arrivals = itertools.count()
        self._worker: threading.Thread | None = None
        self._running = threading.Lock()
        self._current: _Piece | None = None
        # Leaving Python while torch is in the middle of a piece would abort the process.
        atexit.register(self._running.acquire, timeout=30)

    def run(self, piece: Callable[[], R]) -> R:
        return self.run_merged(None, None, lambda _: [piece()])

    def run_merged(self, group: Hashable | None, item: T, run_many: Callable[[list[T]], list[R]]) -> R:
        """Waiting items of one group run as a single batch, which is how a crowd stays fast."""
        if threading.current_thread() is self._worker:
            return run_many([item])[0]
        ticket = current_ticket()
        ticket.check()
        piece = _Piece(ticket.interactive, next(self._arrivals), run_many, item, group)
        with self._changed:
            if self._worker is None:
                self._worker = threading.Thread(target=self._work, name="model queue", daemon=True)
                self._worker.start()
            self._waiting.append(piece)
            self._changed.notify()
        return piece.outcome.result()

    def give_way(self) -> None:
        """Call this between layers. If an interactive piece waits, a background one stops here and starts again."""
        piece = self._current if threading.current_thread() is self._worker else None
        if piece and not (piece.interactive or piece.has_given_way) and self._is_awaited():
            piece.has_given_way = True
            raise _GaveWayError

    def _is_awaited(self) -> bool:
        with self._changed:
            return any(piece.interactive for piece in self._waiting)

    def __len__(self) -> int:
        return len(self._waiting)

    def _work(self) -> None:
        patient_until = 0.0
        while True:
            pieces = self._take()
            with self._running:
                self._run(pieces)
            was_interactive = pieces[0].interactive
            del pieces  # they hold the model, which may be waiting to be freed
            if was_interactive:
                with self._changed:
                    self._changed.wait_for(self._is_awaited, min(_DRAWING_SECONDS, patient_until - time.monotonic()))
            else:
                patient_until = time.monotonic() + _PATIENCE_SECONDS

    def _take(self) -> list[_Piece]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            first, *others = sorted(self._waiting, key=lambda piece: (not piece.interactive, piece.arrival))
            alike = [piece for piece in others if first.group is not None and piece.group == first.group]
            taken = [first, *alike][:_MOST_MERGED]
            self._waiting = [piece for piece in others if all(piece is not each for each in taken)]
            return taken

    def _run(self, pieces: list[_Piece]) -> None:
        self._current = pieces[0]
        try:
            results = pieces[0].run_many([piece.item for piece in pieces])
        except _GaveWayError:
            with self._changed:
                self._waiting += pieces
        except BaseException as error:
            for piece in pieces:
                piece.outcome.set_exception(error)
        else:
            for piece, result in zip(pieces, results, strict=True):
                piece.outcome.set_result(result)
        finally:
            self._current = None


QUEUE = ModelQueue()
