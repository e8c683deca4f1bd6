"""Turn a user's table of prompts and answers into a task."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from rasteer_core.errors import RasteerError
from rasteer_core.tasks.cells import RowReader, looks_like_list
from rasteer_core.tasks.columns import column_notes, parse_columns, settle_columns
from rasteer_core.tasks.factors import read_factors
from rasteer_core.tasks.prompting import Template, with_shots
from rasteer_core.tasks.rows import (
    Table,
    column_name,
    is_plain_header,
    quote,
    some_rows,
    too_many_rows,
    usual_spellings,
)
from rasteer_core.tasks.spacing import with_spaces
from rasteer_core.tasks.splitting import assign_splits
from rasteer_core.tasks.tables import MAX_ROWS
from rasteer_core.tasks.task import MAX_CANDIDATES, MAX_SUBTASKS, ONLY_SUBTASK, Example, Task

# Published columns that hold a bare word, which is meant to follow its prompt after a space.
_BARE_WORDS = (
    "object attribute one_prefix_word_good two_prefix_word metadata.indirect_object requested_rewrite.target_true.str"
)
_INVISIBLE = re.compile(r"[\x00\x1b\xa0\xad\u0300-\u036f\u200b\u202f\ufeff]")


def task_from(
    table: Table,
    *,
    seed: int = 0,
    add_space: bool = False,
    columns: Mapping[str, str] | str | None = None,
    template: str | None = None,
    shots: int = 0,
    chat: bool = False,
    own_shots: bool = False,
    max_rows: int = MAX_ROWS,
) -> Task:
    """Whatever is wrong with the table is a RasteerError."""
    given = parse_columns(columns)
    form = None if template is None else Template.parse(template)
    roles = settle_columns(table, given, form is not None)
    notes = [*table.notes, *column_notes(roles)]
    # In a file with just our own prompt and answer, an answer that looks like a list may well be code.
    text_lists = not is_plain_header(table.header) or "answer" in given or "wrong" in roles
    rows = _merge_spellings(_rows(RowReader(table, roles, form, text_lists), max_rows, notes), notes)
    is_chat = bool(chat) or "messages" in roles
    answer_column = column_name(roles.get("answer", ""))
    is_bare = answer_column in map(column_name, _BARE_WORDS.split()) or bool(form and form.ends_in_text)
    notes += _stray_characters(rows)
    if not is_chat and (add_space or is_bare):
        rows = with_spaces(rows, add_space, notes)
    elif add_space:
        notes.append("--add-space changed nothing: in a chat, the answer starts the reply.")
    # BLiMP sets one word after two prefixes, and a prefix comes again with other words.
    rows = _drop_repeats(rows, table.name, notes, answers_may_differ=answer_column == "twoprefixword")
    _check_limits(rows, table.name, roles)
    notes += _advice(rows, text_lists, has_context=bool(form or shots or is_chat))
    splits = assign_splits(rows, table.name, seed, notes)
    task = Task(
        table.name,
        _dealt(rows, splits),
        notes=tuple(notes),
        columns=roles,
        is_drawn=False,
        has_unasked_ids="answer_id" in roles and "answer_id" not in given,
        chat=is_chat,
        options={name: value for name, value in {"add_space": bool(add_space), "template": template}.items() if value},
    )
    as_released = cache(partial(_as_released, task, rows, shots, seed))
    return replace(with_shots(task, shots, seed, own_shots), as_released=as_released)


def _dealt(rows: list[Example], splits: Mapping[str, str]) -> tuple[Example, ...]:
    return tuple(replace(row, split=splits[row.prompt]) for row in rows)


def _as_released(task: Task, rows: list[Example], shots: int, seed: int) -> list[Task]:
    """Earlier releases split mirrors apart, and chose for themselves whether a sub-task had its own shots."""
    tasks = []
    with suppress(RasteerError):
        splits = assign_splits([replace(row, counterfactual=None) for row in rows], task.name, seed, [])
        for own in (False, True):
            tasks.append(with_shots(replace(task, examples=_dealt(rows, splits)), shots, seed, own))
    return tasks


def _rows(reader: RowReader, max_rows: int, notes: list[str]) -> list[Example]:
    name = reader.table.name
    lines = reader.lines
    if not lines:
        raise RasteerError(f"{name} has no examples. Add rows with a prompt and an answer.")
    if len(lines) > max_rows:
        raise too_many_rows(name, max_rows)
    rows = list(map(reader.row, lines))
    for role in ("subtask", "split"):
        blank = [row for row in rows if not getattr(row, role)]
        if 0 < len(blank) < len(rows):
            raise RasteerError(
                f"{name}, {blank[0].place}: the {role} is empty, but other rows have one. "
                "Fill it in on every row, or remove the column."
            )
    # A template's only column is the prompt itself. Several are what the prompts vary by.
    used = {
        column.place for what, column in reader.columns.items() if what not in reader.fields or len(reader.fields) == 1
    }
    factors = read_factors(reader.table, lines, used, notes)
    if any(what.startswith("subject") for what in reader.columns):
        notes.append("Every prompt has {}, so its row's subject was put there.")
    return [
        replace(row, subtask=row.subtask or ONLY_SUBTASK, factors=levels)
        for row, levels in zip(rows, factors, strict=True)
    ]


def _check_limits(rows: list[Example], name: str, roles: Mapping[str, str]) -> None:
    if (count := len({row.subtask for row in rows})) > MAX_SUBTASKS:
        raise RasteerError(
            f"{name}: the column {quote(roles['subtask'])} makes {count:,} sub-tasks, over the limit of "
            f"{MAX_SUBTASKS}. If it holds ids, remove it, or leave it out with --columns subtask="
        )
    if (count := len({answer for row in rows for answer in row.offered})) > MAX_CANDIDATES:
        named = " with ".join(quote(roles[role]) for role in roles if role.startswith(("answer", "wrong", "messages")))
        raise RasteerError(
            f"{name}: the column {named} has {count:,} different answers, over the limit of {MAX_CANDIDATES:,}. "
            "Check that it is the right column, or use a sample of the rows."
        )


def _advice(rows: list[Example], text_lists: bool, has_context: bool) -> list[str]:
    notes = []
    open_rows = [row for row in rows if not row.wrong]
    if len({answer for row in rows for answer in row.offered}) < 2:
        notes.append(
            f"Every answer is {quote(rows[0].answer)}, so the task cannot be scanned. A plan can be evaluated on it."
        )
    if 0 < len(open_rows) < len(rows):
        notes.append(f"There is no wrong answer in {some_rows(open_rows)}. Such a row is judged by its top-1 answer.")
    if not text_lists and (listing := [row for row in rows if looks_like_list(row.answer)]):
        notes.append(
            f"The answer looks like a list in {some_rows(listing)}, and was kept as one text. To read it as several "
            "right answers, name the column answers, or give --columns answer=answer."
        )
    if column_name(rows[-1].prompt) in ("total", "totals"):
        notes.append(f"The prompt in {rows[-1].place} reads like a spreadsheet's total. If it is one, remove the row.")
    if not has_context and all(row.prompt.isalpha() and row.prompt.isascii() for row in rows):
        notes.append(
            "Each prompt is one bare word, which does not show the model the task. Try --template and --shots."
        )
    return notes


def _merge_spellings(rows: list[Example], notes: list[str]) -> list[Example]:
    names = usual_spellings(row.subtask for row in rows)
    if odd := [row for row in rows if names[row.subtask] != row.subtask]:
        label = odd[0].subtask
        notes.append(
            f"Sub-task names that differ only in spelling were merged in {some_rows(odd)}: "
            f"{quote(label)} was read as {quote(names[label])}. Rename them to keep them apart."
        )
        return [replace(row, subtask=names[row.subtask]) for row in rows]
    return rows


def _stray_characters(rows: list[Example]) -> list[str]:
    odd = {
        "The prompt ends with a space in {}. Most models expect that space at the start of the answer, so move it "
        "there": [row for row in rows if row.prompt.endswith(" ") and row.prompt.rstrip(" ")[-1] != "\n"],
        "The answer starts with two spaces in {}. That counts as part of the answer, so make it one": [
            row for row in rows if any(re.match(r"  \S", answer) for answer in row.offered)
        ],
        "There is a no-break space, a detached accent or an invisible character in {}. It changes the tokens, so type "
        "the text again": [
            row for row in rows if _INVISIBLE.search("".join((row.prompt, *row.offered, *(row.counterfactual or ()))))
        ],
    }
    return [f"{note.format(some_rows(cases))} unless you mean it." for note, cases in odd.items() if cases]


def _drop_repeats(rows: list[Example], name: str, notes: list[str], answers_may_differ: bool) -> list[Example]:
    """The same prompt with another forced choice is another row. Any other difference is a contradiction."""
    kept: dict[object, Example] = {}
    first_with: dict[str, Example] = {}
    repeats = []

    def require_same(what: str, first: Example, row: Example, one: str, other: str) -> None:
        if one != other:
            advice = ", or give both answers in one, as a list" if what == "answer" else ""
            raise RasteerError(
                f"{name}, {first.place} and {row.place}: the prompt {quote(row.prompt)} has two "
                f"{what}s, {quote(one)} and {quote(other)}. Keep one of these rows{advice}."
            )

    for row in rows:
        first = first_with.setdefault(row.prompt, row)
        require_same("split", first, row, first.split, row.split)
        choice = (frozenset(row.right), frozenset(row.wrong)) if row.wrong or answers_may_differ else None
        first = kept.setdefault((row.prompt, choice), row)
        if first is not row:
            require_same("answer", first, row, "|".join(sorted(first.right)), "|".join(sorted(row.right)))
            require_same("subtask", first, row, first.subtask, row.subtask)
            repeats.append(row)
    if repeats:
        notes.append(f"Repeats of an earlier row were left out: {some_rows(repeats)}.")
    return list(kept.values())
