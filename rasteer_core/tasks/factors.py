"""A file's extra columns become factors: what its rows can be grouped by."""

import re
import unicodedata
from collections.abc import Collection

from rasteer_core.tasks.cells import looks_like_list
from rasteer_core.tasks.columns import counts_rows, is_named_as_id
from rasteer_core.tasks.levels import SUBTASK
from rasteer_core.tasks.rows import Cell, Line, Table, column_name, quote, usual_spellings
from rasteer_core.tasks.task import Factors, Level
from rasteer_core.text.labels import listed

MAX_LEVELS = 50
# With a leading zero, as in 007, digits are a label.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_MISSING = re.compile(r"(nan|n/?a|null|#.*[!?a])?", re.IGNORECASE)


def read_factors(table: Table, lines: list[Line], used: Collection[int], notes: list[str]) -> list[Factors]:
    """Each line's factors, from the columns that have no role. An empty cell gives its line no level."""
    factors: dict[str, list[Level]] = {}
    left_out = []
    for column, title in enumerate(table.header):
        name = SUBTASK if column_name(title) == SUBTASK else title.strip()
        cells = [line.cell(column) for line in lines]
        if column in used or not name or all(cell == "" for cell in cells):
            continue
        levels = _levels(cells)
        fault = "a repeated name" if name in factors else _fault(name, levels)
        if fault:
            left_out.append(f"{quote(name)} ({fault})")
        else:
            factors[name] = levels
    if factors:
        kept = [f"{quote(name)} ({_kind(levels)})" for name, levels in factors.items()]
        notes.append(f"Other columns kept as factors: {listed(kept)}.")
    if left_out:
        notes.append(f"Other columns left out: {listed(left_out)}.")
    return [
        tuple((name, levels[row]) for name, levels in factors.items() if levels[row] != "") for row in range(len(lines))
    ]


def _levels(cells: list[Cell]) -> list[Level]:
    """Numbers if every filled cell is one, and otherwise texts. Nothing if a cell is not one value."""
    texts = [unicodedata.normalize("NFKC", " ".join(cell.split())) for cell in cells if isinstance(cell, str)]
    if len(texts) < len(cells) or any(map(looks_like_list, texts)):
        return []
    numbers = {text: float(text) for text in texts if _NUMBER.fullmatch(text)}
    if not numbers or not all(text in numbers or _MISSING.fullmatch(text) for text in texts):
        # Short labels, such as "a" and "A", may differ on purpose.
        spellings = usual_spellings(text for text in texts if len(text) > 2)
        return [spellings.get(text, text) for text in texts]
    kind = int if all(number.is_integer() for number in numbers.values()) else float
    return [kind(numbers[text]) if text in numbers else "" for text in texts]


def _kind(levels: list[Level]) -> str:
    """Texts come with one that is no plain number, since "1,5" may have been meant as one."""
    texts = [level for level in levels if isinstance(level, str) and level and not _NUMBER.fullmatch(level)]
    return f"texts, such as {quote(texts[0], 20)}" if texts else "numbers"


def _fault(name: str, levels: list[Level]) -> str | None:
    distinct = set(levels) - {""}
    is_text = any(isinstance(level, str) for level in distinct)
    if not levels:
        return "not one short text or number a row"
    if len(distinct) < 2:
        return "one value throughout"
    if len(distinct) == len(levels) - levels.count("") and (
        is_named_as_id(name) or counts_rows(list(map(str, levels)))
    ):
        return "an id"
    if is_text and (len(distinct) > MAX_LEVELS or len(distinct) == len(levels)):
        return f"{len(distinct):,} different texts"
    return None
