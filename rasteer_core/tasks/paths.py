"""Find a table's column by its name, or by a path into its nested records, such as target.str or choices.0."""

import ast
import json
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from rasteer_core.errors import RasteerError
from rasteer_core.tasks.records import as_cell
from rasteer_core.tasks.rows import Cell, Line, Table, Unreadable, column_name, quote
from rasteer_core.text.labels import some_of

_MOST_LISTED = 40
_DEEPEST = 6


class Column(NamedTuple):
    # Its place in the header, and the keys that lead on from there.
    place: int
    steps: tuple[str, ...] = ()

    def of(self, line: Line) -> Cell:
        """It is empty where the path leads nowhere."""
        cell = line.cell(self.place)
        for step in self.steps:
            if not isinstance(cell, Unreadable):
                cell = {key.strip().casefold(): item for key, item in _inside(cell).items()}.get(step, "")
        return cell


def literal(text: str) -> object:
    """A value as JSON or Python writes it, or None."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    # Python warns of escapes that mean nothing.
    with (
        suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        return ast.literal_eval(text)
    return None


def _inside(cell: Cell) -> dict[str, Cell]:
    """A record's items by key, or a list's by number. A CSV file holds either as text."""
    if isinstance(cell, str) and cell.lstrip().startswith(("{", "[")):
        with suppress(RecursionError):
            cell = as_cell(literal(cell.strip()))
    items = enumerate(cell) if isinstance(cell, list) else cell.items() if isinstance(cell, dict) else ()
    return {str(key): item for key, item in items}


def find_column(table: Table, name: str) -> Column:
    """Case does not count, nor do spaces and punctuation in the header's own names."""

    def places(title: str) -> list[int]:
        return [place for place, each in enumerate(table.header) if column_name(each) == column_name(title)]

    first, *steps = (step.strip().casefold() for step in name.split("."))
    paths = [Column(place, tuple(steps)) for place in places(first) if steps and name not in table.header]
    found = [path for path in paths if any(path.of(line) for line in table.lines)] or list(map(Column, places(name)))
    if not found:
        raise RasteerError(f"{table.name} has no column {quote(name)}. {inventory(table)}")
    if len(found) > 1:
        raise RasteerError(f"{table.name}: two columns are named {column_name(name)}. Rename or remove one.")
    return found[0]


def first_values(table: Table) -> dict[str, str]:
    """Each column's value in the first row. A nested record is given by the paths into it."""

    def leaves(name: str, cell: Cell) -> Iterator[tuple[str, str]]:
        inside = _inside(cell)
        is_texts = "0" in inside and isinstance(inside["0"], str)
        if not inside or is_texts or name.count(".") >= _DEEPEST:
            yield name, "" if isinstance(cell, Unreadable) else str(cell)
            return
        for key, item in inside.items():
            yield from leaves(f"{name}.{key}", item)

    first = table.lines[0] if table.lines else Line("", [])
    return dict(leaf for place, name in enumerate(table.header) if name for leaf in leaves(name, first.cell(place)))


def inventory(table: Table) -> str:
    shown = [f"{name} ({quote(text, 30)})" if text else name for name, text in first_values(table).items()]
    return f"Its columns are {some_of(shown, _MOST_LISTED) or 'none'}."
