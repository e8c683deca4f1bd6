"""How a page gets a result: from the cache, at once, or from a job whose progress it shows meanwhile."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import streamlit as st

from rasteer_core.analyses.common.query import Query
from rasteer_core.dashboard.remedies import with_page_remedies
from rasteer_core.dashboard.state.job_pool import Job, JobPool, Owner
from rasteer_core.dashboard.state.person import Person, current_session, is_connected
from rasteer_core.dashboard.state.policy import server_policy
from rasteer_core.dashboard.state.redrawing import Redrawing
from rasteer_core.dashboard.state.view import View
from rasteer_core.engine.progress import Progress, reporting_to
from rasteer_core.engine.store.cache import digest, model_prefix
from rasteer_core.errors import CancelledError, RasteerError
from rasteer_core.text.labels import plain_markdown

T = TypeVar("T")


@cache
def _pool() -> JobPool:
    return JobPool(server_policy().jobs_at_once, server_policy().jobs_each)


def progress_text(label: str, doing: str) -> str:
    """A job's label, and then the stages that it does not already name."""
    stages = " · ".join(stage for stage in doing.split(" · ") if stage != label)
    return f"{label}: {stages}" if stages else label


class Jobs:
    """One tab's jobs. A job that a run of the page no longer asks for is let go, unless it is kept for the person."""

    def __init__(self, person: Person) -> None:
        self._tab = Owner(person.name, partial(is_connected, current_session()))
        self._person = person.owner
        self._own: dict[str, Job] = {}
        self._kept = person.jobs
        self._asked: set[str] = set()
        self._running: list[Job] = []
        self._run = 0
        self.redrawing = Redrawing()

    def begin_run(self) -> None:
        self._asked = set()
        self._running = [job for job in self._own.values() if not job.done.is_set()]
        self._run += 1
        self.redrawing.begin_run()

    def catch_up(self) -> None:
        """Draw the page once more if a job ended during this run, since what was drawn before then lacks its result."""
        if ended := next((job for job in self._running if job.done.is_set()), None):
            self.watch(ended)

    def end_run(self) -> None:
        for key in self._own.keys() - self._asked:
            self.let_go(key)

    def let_go(self, key: str) -> None:
        for jobs, owner in ((self._own, self._tab), (self._kept, self._person)):
            if job := jobs.pop(key, None):
                _pool().release(owner, job)

    def let_go_of_model(self, name: str) -> None:
        for key in [key for key in self._kept if model_prefix(name) in key]:
            self.let_go(key)

    @property
    def failures(self) -> list[str]:
        return [key for key, job in (self._own | self._kept).items() if job.error and key in self._asked]

    def forget_failures(self) -> None:
        for key in self.failures:
            self.let_go(key)

    def elsewhere(self) -> list[Job]:
        """Kept jobs that the current page does not show, finished or not."""
        keys = [key for key in list(self._kept) if key not in self._asked]
        return [job for key in keys if (job := self._find(key))]

    def note_place(self, page: str, view: View) -> None:
        """Record where the kept jobs of this run are shown, so that a notice elsewhere can lead back."""
        for key, job in list(self._kept.items()):
            if key in self._asked:
                job.shown_at[self._tab.person] = page, view

    def mark_seen(self, key: str) -> None:
        """No other page need announce this job. It stays only while this tab asks for it."""
        if job := self._kept.pop(key, None):
            self._own[key] = job

    def at_once(self, compute: Callable[[], T]) -> T:
        """Run an interactive computation, unless a later move of this tab replaces it while it waits."""
        run = self._run
        try:
            with reporting_to(Progress(wanted=lambda: self._run == run)):
                return compute()
        except CancelledError:
            st.stop()

    def job(self, key: str) -> Job | None:
        self._asked.add(key)
        return self._find(key)

    def _find(self, key: str) -> Job | None:
        job = self._own.get(key) or self._kept.get(key)
        if job and job.done.is_set() and job.value is None and job.error is None:
            self.let_go(key)  # it was dropped while the visitor was away
            return None
        return job

    def start(
        self, key: str, label: str, compute: Callable[[], Any], *, essential: bool = False, keep: bool = False
    ) -> Job:
        self._asked.add(key)
        jobs, owner = (self._kept, self._person) if keep else (self._own, self._tab)
        try:
            jobs[key] = _pool().request(owner, key, label, compute, essential)
        except RasteerError:  # the limit may be taken up by jobs that this run replaces
            self.end_run()
            jobs[key] = _pool().request(owner, key, label, compute, essential)
        return jobs[key]

    def essential(self, key: str, label: str, compute: Callable[[], T]) -> T | None:
        """The result, or None while its progress is shown. A failure is raised."""
        job = self.job(key) or self.start(key, label, compute, essential=True)
        if not job.done.wait(0.02):
            self.watch(job)
            return None
        if job.error:
            raise RasteerError(job.error)
        return job.value

    def result(
        self,
        label: str,
        query: Query[T],
        *,
        button: str | None = None,
        keep: bool = False,
        live: Callable[[Any], None] | None = None,
        action: bool = False,
        essential: bool = False,
    ) -> T | None:
        """The result, or None while a button, progress or an error stands in its place.

        An `action` always waits for its button, even if its result is cached, and gives that result once.
        """
        if (job := self.job(key := query.key)) is None:
            if not action and (found := query.stored()) is not None:
                return found
            slot = st.empty()
            if button and not slot.button(button, key=f"start {label}", type="secondary" if action else "primary"):
                return None
            slot.empty()
            job = self.start(key, label, query.compute, keep=keep, essential=essential)
        if not job.done.is_set():
            self.watch(job, live, cancel=bool(button))
            return None
        self.mark_seen(key)
        if job.error:
            st.error(plain_markdown(with_page_remedies(job.error)))
            st.button("Try again", key=f"retry {label}", on_click=self.forget_failures)
        elif action:
            self.let_go(key)
        return job.value

    def watch(self, job: Job, live: Callable[[Any], None] | None = None, cancel: bool = False) -> None:
        """Show a job's progress, and draw again what waits for it when it ends."""
        redraw = self.redrawing.from_here()
        in_page_run = True

        @st.fragment(run_every=server_policy().poll_seconds)
        def progress() -> None:
            # A rerun from the middle of the page's own run would lose the widgets below this point.
            if not in_page_run and job.done.is_set():
                redraw()
            doing, share = job.progress.status()
            place = _pool().place(job)
            text = progress_text(job.label, f"you are number {place} in the queue" if place else doing)
            st.progress(share, text=plain_markdown(text))
            if live and job.progress.partial is not None:
                live(job.progress.partial)

        progress()
        in_page_run = False
        if cancel:
            st.button("Cancel", key=f"cancel {digest(job.key)}", on_click=self.let_go, args=(job.key,), type="tertiary")
