"""Long computations behind the pages. Visitors who ask for the same thing share one job."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rasteer_core.dashboard.state.view import View
from rasteer_core.engine.progress import Progress, reporting_to
from rasteer_core.errors import CancelledError, RasteerError

UNEXPECTED = "Something unexpected went wrong. The server's log has the details; reload the page to go on."
# Long enough for a page to draw first, and for a slider on the move to replace the job unstarted.
_SETTLE_SECONDS = 0.4
# A reload or a blip in the network must not cost a visitor their job.
_ABSENCE_SECONDS = 15.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Owner:
    """A tab or a person that waits for jobs. Limits are counted by `person`."""

    person: str
    is_present: Callable[[], bool]


@dataclass(eq=False)
class Job:
    key: str
    label: str
    # Opening, loading and the like: they skip the line, and do not count against a visitor.
    essential: bool
    progress: Progress = field(default_factory=lambda: Progress(interactive=False))
    owners: dict[Owner, float] = field(default_factory=dict)  # and when each was last seen
    # By person, the page and the view that last showed it.
    shown_at: dict[str, tuple[str, View]] = field(default_factory=dict)
    done: threading.Event = field(default_factory=threading.Event)
    value: Any = None
    error: str | None = None


class JobPool:
    def __init__(self, at_once: int, each: int) -> None:
        self._at_once = at_once
        self._each = each
        self._open: dict[str, Job] = {}
        self._lock = threading.RLock()

    def request(self, visitor: Owner, key: str, label: str, compute: Callable[[], Any], essential: bool = False) -> Job:
        with self._lock:
            others = [job for job in self._open.values() if not job.essential and job.key != key]
            own = sum(any(owner.person == visitor.person for owner in job.owners) for job in others)
            if not essential and own >= self._each:
                raise RasteerError(
                    f"You have {own} jobs waiting, which is the limit here. Let one finish, or cancel it."
                )
            if (job := self._open.get(key)) is None:
                job = self._open[key] = Job(key, label, essential)
                threading.Thread(target=self._run, args=(job, compute), name=label, daemon=True).start()
            job.owners[visitor] = time.monotonic()
            return job

    def release(self, visitor: Owner, job: Job) -> None:
        with self._lock:
            job.owners.pop(visitor, None)

    def place(self, job: Job) -> int:
        """The job's place in the queue, from 1, or 0 if it is not held up by others."""
        with self._lock:
            line = [each for each in self._open.values() if not each.essential]
            return max(0, line.index(job) + 1 - self._at_once) if job in line else 0

    def _is_wanted(self, job: Job) -> bool:
        with self._lock:
            now = time.monotonic()
            seen = {visitor: now if visitor.is_present() else last for visitor, last in job.owners.items()}
            job.owners = {visitor: last for visitor, last in seen.items() if now - last <= _ABSENCE_SECONDS}
            if not job.owners:
                self._close(job)
            return bool(job.owners)

    def _close(self, job: Job) -> None:
        with self._lock:
            if self._open.get(job.key) is job:
                del self._open[job.key]

    def _run(self, job: Job, compute: Callable[[], Any]) -> None:
        job.progress.wanted = lambda: self._is_wanted(job)
        try:
            time.sleep(0 if job.essential else _SETTLE_SECONDS)
            while self.place(job):
                job.progress.check()
                time.sleep(0.2)
            job.progress.check()
            with reporting_to(job.progress):
                job.value = compute()
        except CancelledError:
            pass
        except RasteerError as error:
            job.error = str(error)
        except Exception:
            _log.exception("%s failed", job.label)
            job.error = UNEXPECTED
        finally:
            job.progress.wanted = lambda: False  # no cycle, so the value is freed with the job
            self._close(job)
            job.done.set()
