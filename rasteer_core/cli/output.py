"""What a command prints: progress on stderr, and a table or one JSON object on stdout."""

import json
import math
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from rasteer_core.display import printable
from rasteer_core.documents import readable
from rasteer_core.progress import Ticket, holding

_LOG_EVERY = 10.0


@dataclass
class Output:
    fields: dict[str, Any]  # for --json
    shown: list[str | pd.DataFrame] = field(default_factory=list)  # for a person
    warnings: list[str] = field(default_factory=list)


def records(table: pd.DataFrame) -> list[Any]:
    return table.to_dict("records")


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr)


def emit(output: Output, as_json: bool) -> None:
    for warning in output.warnings:
        tell(f"Note: {warning}")
    if as_json:
        print(json.dumps(_finite(output.fields)))
        return
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200)
    for item in output.shown:
        console.print(_table(item)) if isinstance(item, pd.DataFrame) else console.print(
            printable(item), soft_wrap=True
        )


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _table(frame: pd.DataFrame) -> Table:
    frame, table = readable(frame), Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for column in frame:
        table.add_column(Text(printable(str(column))), justify="right", overflow="fold")
    for row in frame.itertuples(index=False):
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    return table


@contextmanager
def showing_progress() -> Iterator[None]:
    """A bar on a terminal, and a line now and then in a log."""
    ticket, finished = Ticket(), threading.Event()

    def draw() -> None:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
        )
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("", total=1, visible=False)
            while not finished.wait(0.2):
                label, share = ticket.status()
                bar.update(task, description=printable(label), completed=share, visible=bool(label))

    def log() -> None:
        pause = 1.0
        while not finished.wait(pause):
            label, share = ticket.status()
            if label:
                tell(f"{label}: {share:.0%}")
                pause = _LOG_EVERY

    reporter = threading.Thread(target=draw if sys.stderr.isatty() else log, daemon=True)
    reporter.start()
    try:
        with holding(ticket):
            yield
    finally:
        finished.set()
        reporter.join()
