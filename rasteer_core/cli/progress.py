"""A command's progress, on stderr."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as ProgressBar

from rasteer_core.engine.progress import Progress, current_progress, watched_by
from rasteer_core.text.labels import printable

_LOG_EVERY = 10.0


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr)


def _draw(progress: Progress, finished: threading.Event) -> None:
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with ProgressBar(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1, visible=False)
        while not finished.wait(0.2):
            label, share = progress.status()
            bar.update(task, description=printable(label), completed=share, visible=bool(label))


def _log(progress: Progress, finished: threading.Event) -> None:
    pause = 1.0
    while not finished.wait(pause):
        label, share = progress.status()
        if label:
            tell(f"{label}: {share:.0%}")
            pause = _LOG_EVERY


@contextmanager
def showing_progress() -> Iterator[None]:
    """A bar on a terminal, and a line now and then in a log."""
    with watched_by(_draw if sys.stderr.isatty() else _log):
        current_progress().tell = tell
        yield
