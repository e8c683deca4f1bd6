"""Turn records into a table: JSON, Parquet, a DataFrame or a list of dicts."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from rasteer_core.errors import RasteerError
from rasteer_core.tasks.rows import (
    MOST_COLUMNS,
    Cell,
    Line,
    Table,
    Unreadable,
    column_name,
    is_plain_header,
    limited,
    quote,
)
from rasteer_core.tasks.task import SPLIT_NAMES

# What may lie between two objects. Brackets and commas let a plain JSON list through as well.
_JSON_GAP = re.compile(r"[\s\ufeff,\[\]]*")
_SURROGATE = re.compile(r"[\ud800-\udfff]")

Record = tuple[str, Iterable[tuple[Any, Any]]]


class _Object(tuple[tuple[str, Any], ...]):
    """A JSON object as its pairs, so that a repeated key is seen."""


def as_cell(value: object) -> Cell:
    if isinstance(value, Unreadable):
        return value
    if isinstance(value, str):
        is_broken = _SURROGATE.search(value)
        return Unreadable("has half of a \\u escape pair. Complete or remove it.") if is_broken else value
    if isinstance(value, _Object | Mapping):
        return {key: as_cell(item) for key, item in dict(value).items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [as_cell(item) for item in value]
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return json.dumps(bool(value))
    if isinstance(value, Real):
        # pandas makes 4 into 4.0 in a column with gaps.
        return str(value) if isinstance(value, Integral) else str(value).removesuffix(".0")
    return Unreadable(f"is of the type {type(value).__name__}. Give it as text.")


def records_table(name: str, records: Iterable[Record], notes: list[str], max_rows: int) -> Table:
    header: list[str] = []
    columns: dict[str, int] = {}

    def lines() -> Iterator[Line]:
        for place, pairs in records:
            cells: dict[int, Cell] = {}
            for key, value in pairs:
                if (column := columns.setdefault(column_name(str(key)), len(header))) == len(header):
                    header.append(str(key))
                cells[column] = Unreadable("is given twice. Keep one.") if column in cells else as_cell(value)
            yield Line(place, [cells.get(column, "") for column in range(min(len(header), MOST_COLUMNS))])

    try:
        kept = limited(lines(), name, max_rows)
    except RecursionError:
        raise RasteerError(f"{name} has a value that is nested too deeply. Keep only the task's columns.") from None
    return Table(name, header[:MOST_COLUMNS], kept, notes)


def python_table(rows: pd.DataFrame | Iterable[Mapping[str, Any]], max_rows: int) -> Table:
    if isinstance(rows, pd.DataFrame):
        lines = (
            (f"row {label}", zip(rows.columns, cells, strict=True)) for label, *cells in rows.itertuples(name=None)
        )
        return records_table("DataFrame", lines, [], max_rows)
    listed = list(rows) if isinstance(rows, Iterable) else [rows]
    if not all(isinstance(row, Mapping) for row in listed):
        raise RasteerError("A task is a name, a file, a DataFrame, or a list with a dict for each row.")
    return records_table("list", ((f"row {place}", row.items()) for place, row in enumerate(listed)), [], max_rows)


def json_records(text: str, name: str) -> Iterator[Record]:
    # Numbers keep their spelling.
    decoder = json.JSONDecoder(
        parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=_Object, strict=False
    )
    start = end = count = 0
    line = 1
    while (gap := _JSON_GAP.match(text, end)) and gap.end() < len(text):
        advance = text.count("\n", start, gap.end())
        start = gap.end()
        line += advance
        count += 1
        cause = ""
        try:
            pairs, end = decoder.raw_decode(text, start)
        except (json.JSONDecodeError, RecursionError) as error:
            pairs = None
            cause = f" ({error.msg}, column {error.colno})" if isinstance(error, json.JSONDecodeError) else ""
            line = getattr(error, "lineno", line) if text.startswith("{\n", start) else line
        if not isinstance(pairs, _Object):
            raise RasteerError(
                f"{name}, line {line}: this is not a valid JSON object{cause}. "
                'Write each record like {"prompt": "The keys", "answer": " are"}.'
            )
        if count == 1 and _JSON_GAP.fullmatch(text, end) and not _is_row(pairs):
            yield from _records_within(pairs, name)
        else:
            yield f"line {line}" if advance or count == 1 else f"record {count}", pairs


def _is_row(pairs: _Object) -> bool:
    keys = [key for key, _ in pairs]
    return is_plain_header(keys) or "messages" in keys


def _records_within(whole: _Object, name: str) -> Iterator[Record]:
    """A file that is one object: its records lie under one key, or under a key for each split."""
    lists = {
        key: value
        for key, value in whole
        if isinstance(value, list) and value and all(isinstance(each, _Object) for each in value)
    }
    by_split = len(lists) > 1 and all(key.lower() in SPLIT_NAMES for key in lists)
    if len(lists) > 1 and not by_split:
        raise RasteerError(f"{name} has records under {' and '.join(map(quote, lists))}. Keep one of these lists.")
    if not lists:
        yield "line 1", whole
    for key, records in lists.items():
        for number, record in enumerate(records, 1):
            split = [("split", key)] if by_split and "split" not in dict(record) else []
            yield f"record {number} of {quote(key)}", [*record, *split]
