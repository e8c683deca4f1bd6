"""Turn the bytes of a task file into a table."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

from rasteer_core.errors import RasteerError
from rasteer_core.tasks.parquet import parquet_table
from rasteer_core.tasks.records import json_records, records_table
from rasteer_core.tasks.rows import HEADER_ROWS, Line, Table, find_header, no_header, quote, sheet_table, unix_lines
from rasteer_core.text.reading import decode_text, require_size

MAX_BYTES = 20_000_000
MAX_ROWS = 100_000
_DELIMITERS = "\t,;|"
_JSON_START = re.compile(r'[\s\[]*\{\s*"')
_JSON_LINE = re.compile(r'^[ \t\[]*\{\s*["\']', re.MULTILINE)
# Text copied from a chat or a README keeps its code fence.
_FENCED = re.compile(r"\s*```\w*(\n.*\n)```", re.DOTALL)


def read_table(data: bytes, name: str, max_rows: int = MAX_ROWS) -> Table:
    """CSV, TSV, JSON, JSON Lines, Parquet or xlsx. Content decides the format."""
    require_size(len(data), MAX_BYTES, name)
    if data.startswith(b"PK\x03\x04"):
        from rasteer_core.tasks.workbooks import workbook_table  # openpyxl is slow to import.

        return workbook_table(data, name, max_rows)
    if data.startswith(b"PAR1\x15"):
        return parquet_table(data, name, max_rows)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise RasteerError(
            f"{name} is an old or password-protected Office file. Save it as CSV, or xlsx with no password."
        )
    notes: list[str] = []
    text = unix_lines(decode_text(data, name, notes.append))
    if text.lstrip().startswith("```") and (fenced := _FENCED.fullmatch(text.rstrip())):
        text = fenced[1]
    top = [line[:100_000] for line in islice(io.StringIO(text), HEADER_ROWS)]
    readings = {mark: find_header([next(csv.reader([line], delimiter=mark)) for line in top]) for mark in _DELIMITERS}
    headers = {mark: header for mark, header in readings.items() if header}
    is_json = name.lower().endswith((".jsonl", ".ndjson", ".json")) or text.lstrip().startswith("{")
    if is_json and _JSON_LINE.search(text, 0, 10_000):  # JSON under a comment has commas too
        headers = {mark: header for mark, header in headers.items() if header.is_plain}
    if _JSON_START.match(text) or (is_json and text.strip() and not headers):
        return records_table(name, json_records(text, name), notes, max_rows)
    if not headers:
        raise no_header(name, text.lstrip().partition("\n")[0])
    delimiter = max(headers, key=lambda mark: (headers[mark].is_plain, headers[mark].fit))
    above = headers[delimiter].above
    lines = _delimited_lines(text.split("\n", above)[-1], name, delimiter, above, notes)
    return sheet_table(name, list(map(str, next(lines).cells)), lines, notes, max_rows)


def _delimited_lines(text: str, name: str, delimiter: str, above: int, notes: list[str]) -> Iterator[Line]:
    """The header, and then the rows."""
    literal = delimiter == "\t" and _has_bare_quotes(text)
    if literal:
        notes.append("The file does not follow CSV's rules for quotation marks, so they were kept as text.")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, quotechar=None if literal else '"', strict=True)
    number = line = above + 1
    try:
        header = next(reader)
        yield Line(f"row {number}", header)
        spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
        if spaced:
            notes.append(
                f"The header has a space after each {quote(delimiter)}. If the rows do too, "
                "those spaces count as part of the prompts and answers, so check them."
            )
        while True:
            number += 1
            line = above + reader.line_num + 1
            if (cells := next(reader, None)) is None:
                return
            if not "".join(cells).strip():
                continue
            place = _place(number, line)
            if spaced and any(cell.startswith(' "') for cell in cells[1:]):
                raise RasteerError(
                    f"{name}, {place}: a space comes before an opening quotation mark, so it is unclear "
                    f"where the cell starts. Remove the spaces after each {quote(delimiter)}."
                )
            if "".join(cells[len(header) :]).strip():
                raise RasteerError(
                    f"{name}, {place}: there are {len(cells)} cells, but the header has {len(header)}. "
                    f"Put quotation marks around a cell that contains {quote(delimiter)}."
                )
            yield Line(place, cells)
    except csv.Error as error:
        if "field limit" in str(error):
            problem = f"a cell is over {csv.field_size_limit():,} characters. Shorten it, or close its quote."
        else:
            problem = 'a quoted cell is not closed properly. End it with ", and write "" for one inside it.'
        raise RasteerError(f"{name}, {_place(number, line)}: {problem}") from None


def _place(row: int, line: int) -> str:
    # After a cell of several lines, a spreadsheet and a text editor count differently.
    return f"row {row}" if row == line else f"row {row} (line {line})"


def _has_bare_quotes(text: str) -> bool:
    """Spreadsheets quote TSV cells as in CSV, but scripts often just join them with tabs."""
    if '"' not in text:
        return False
    try:
        for _ in csv.reader(io.StringIO(text), delimiter="\t", strict=True):
            pass
    except csv.Error:
        return len({line.count("\t") for line in io.StringIO(text) if line.strip()}) == 1
    return False
