"""What the readers of every task file format share: the columns, and a row of text."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from rasteer_core.errors import RasteerError

REQUIRED = ("prompt", "answer")
COLUMNS = (*REQUIRED, "subtask", "split")
# How far down a file the header is looked for.
HEADER_ROWS = 100


class Row(NamedTuple):
    # Where the user finds it, such as "row 7".
    place: str
    prompt: str = ""
    answer: str = ""
    subtask: str = ""
    split: str = ""


def column_name(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).lower()


def is_header(cells: Sequence[str]) -> bool:
    return {column_name(cell) for cell in cells if cell}.issuperset(REQUIRED)


def find_columns(header: Sequence[str], where: str) -> dict[str, int]:
    """The position of each column that we read."""
    columns: dict[str, int] = {}
    for index, column in enumerate(map(column_name, header)):
        if column in columns:
            raise RasteerError(f"{where}: two columns are named {column}. Rename or remove one.")
        if column in COLUMNS:
            columns[column] = index
    return columns


def no_header(name: str, first: str) -> RasteerError:
    if not first:
        return RasteerError(f"{name} is empty. It needs a header row with prompt and answer, then the rows.")
    return RasteerError(
        f"{name} has no header with the columns prompt and answer in its first {HEADER_ROWS} rows; "
        f"it starts with {quote(first)}. Add that header, in a CSV, TSV or xlsx file, or use JSON Lines."
    )


def quote(text: str) -> str:
    """A user's text for a message: short, on one line, and with its spaces visible."""
    return json.dumps(text if len(text) <= 60 else text[:57] + "...", ensure_ascii=False)
