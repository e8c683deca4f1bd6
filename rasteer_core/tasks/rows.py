"""What the readers of every format share: a table of cells, and how its header is found."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rasteer_core.errors import RasteerError
from rasteer_core.tasks.task import Example
from rasteer_core.text.labels import counted

# How far down a file the header is looked for.
HEADER_ROWS = 100
MOST_COLUMNS = 256
MAX_UNPACKED_BYTES = 100_000_000


class Unreadable(NamedTuple):
    """A cell with no clear text. It is an error only if its column is used."""

    # It follows "the answer", as in "is a date. Type it again."
    problem: str


Cell = str | list[Any] | dict[str, Any] | Unreadable


class Line(NamedTuple):
    # Where the user finds it, such as "row 7".
    place: str
    cells: Sequence[Cell]

    def cell(self, column: int) -> Cell:
        """A short row's other cells are empty."""
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    lines: list[Line]
    notes: list[str]


def limited(lines: Iterable[Line], name: str, max_rows: int) -> list[Line]:
    """The lines that hold anything. Reading stops well before a huge file fills memory."""
    kept = []
    for line in lines:
        if any(not isinstance(cell, str) or cell.strip() for cell in line.cells):
            kept.append(line)
        # Some lines will turn out to be notes or a repeated header, so the exact limit is applied later.
        if len(kept) > 2 * max_rows + HEADER_ROWS:
            raise too_many_rows(name, max_rows)
    return kept


def sheet_table(name: str, header: list[str], lines: Iterable[Line], notes: list[str], max_rows: int) -> Table:
    """The table of a format that has a header row. Such files repeat it if they were joined end to end."""
    kept: list[Line] = []
    repeats: list[Line] = []
    for line in limited(lines, name, max_rows):
        same = (column_name(str(line.cell(column))) == column_name(title) for column, title in enumerate(header))
        (repeats if all(same) else kept).append(line)
    if repeats:
        notes.append(f"Rows that repeat the header were left out: {some_rows(repeats)}.")
    return Table(name, header, kept, notes)


def some_rows(rows: Sequence[Line] | Sequence[Example]) -> str:
    return (rows[0].place or "one row") + (f" and {counted(len(rows) - 1, 'other row')}" if len(rows) > 1 else "")


def too_many_rows(name: str, max_rows: int) -> RasteerError:
    return RasteerError(f"{name} is over the limit of {max_rows:,} rows. Use a sample of them.")


def column_name(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).lower()


def usual_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Each label's commonest spelling, which takes "Plural" and "plural." for one."""
    usual: dict[str, str] = {}
    return {
        label: usual.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        for label, _ in Counter(labels).most_common()
    }


def is_plain_header(cells: Sequence[str]) -> bool:
    """Whether it has our own names, prompt and answer."""
    return {column_name(cell) for cell in cells if cell} >= {"prompt", "answer"}


class Header(NamedTuple):
    """Where a header is. Of two readings of a file, the greater is the likelier."""

    is_plain: bool
    # How many rows are as long as it is.
    fit: int
    above: int


def find_header(rows: Sequence[Sequence[str]]) -> Header | None:
    """The first row with our own names. Failing that, the first as full as most rows are, which a title is not."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    counts = Counter(count for count in filled if count > 1)
    usual = max(counts, key=lambda count: (counts[count], count), default=0)
    plain = [above for above, row in enumerate(rows) if is_plain_header(row)]
    # pandas leaves the index's name empty.
    full = [above for above, count in enumerate(filled) if count > 1 and count + (not rows[above][0].strip()) >= usual]
    for above in plain or full:
        return Header(bool(plain), sum(len(row) == len(rows[above]) for row in rows[above:]), above)
    return None


def no_header(name: str, first: str) -> RasteerError:
    if not first:
        return RasteerError(f"{name} is empty. It needs a header row with prompt and answer, then the rows.")
    return RasteerError(
        f"{name} has no header of two or more columns in its first {HEADER_ROWS} rows; it starts with "
        f"{quote(first)}. Add one, such as prompt,answer, in a CSV, TSV or xlsx file, or use JSON or Parquet."
    )


def quote(text: str, most: int = 60) -> str:
    """A user's text for a message: short, on one line, and with its spaces visible."""
    return json.dumps(text if len(text) <= most else text[: most - 3] + "...", ensure_ascii=False)


def unix_lines(text: str) -> str:
    # Python's csv module writes CR CR LF to a Windows file that was opened without newline="".
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
