"""Which of a table's columns is the prompt, the answer and so on."""

import re
from collections.abc import Mapping

from rasteer_core.errors import RasteerError
from rasteer_core.tasks.paths import find_column, inventory
from rasteer_core.tasks.rows import Table, column_name, is_plain_header, quote
from rasteer_core.text.labels import listed

# The names that published files give each role. `label` is not one: it is as often a class or a threshold.
_USUAL = {
    "prompt": "clean clean_prefix clean_prompt one_prefix_prefix prefix input question",
    "messages": "",
    "answer": "answers clean_answer correct_answer right_answer one_prefix_word_good output target completion object",
    "answer_id": "answer_ids answer_idx answer_token_id correct_id correct_idx correct_token_id",
    "wrong": "wrong_answer wrong_answers patch_answer corrupt_answer "
    "incorrect_answer incorrect_answers one_prefix_word_bad",
    "wrong_id": "wrong_ids wrong_idx wrong_token_id incorrect_id incorrect_idx incorrect_token_id",
    "counterfactual": "corrupt corrupted corrupt_prompt corrupted_prompt counterfactual_prompt patch_prefix",
    "subtask": "case",
    "split": "",
}
ROLES = tuple(_USUAL)
# Beside our own prompt and answer, other columns are the user's own business unless they say what they are.
_BESIDE_PLAIN = {"wrong": "wrong_answer wrong_answers", "counterfactual": _USUAL["counterfactual"]}
# Roles that give the same thing in another form. Where a file has both, the first is used.
_FORMS = (("prompt", "messages"), ("answer", "answer_id"), ("wrong", "wrong_id"))
_SPOKEN = {
    "wrong": "wrong answer",
    "subtask": "sub-task",
    "messages": "conversation",
    "answer_id": "answer's token id",
    "wrong_id": "wrong answer's token id",
}
_ID_NAME = re.compile(r"(?i:(^|[\W_])(u?ids?|idx|index)\W*$|^\W*$|^unnamed)|[a-z]I[dD]x?$")


def parse_columns(given: Mapping[str, str] | str | None) -> dict[str, str]:
    """From a dict, or text such as prompt=clean,answer=answers. An empty name leaves a role unused."""
    if isinstance(given, str):
        parts = [part.partition("=") for part in given.split(",") if part.strip()]
        if not all(equals for _, equals, _ in parts) or len({role.strip() for role, _, _ in parts}) < len(parts):
            raise RasteerError(
                f"Give the columns as in prompt=clean,answer=answers, each role once, not {quote(given)}."
            )
        given = {role.strip(): name.strip() for role, _, name in parts}
    if not isinstance(given, Mapping | None):
        raise RasteerError('Give the columns as a dict, such as {"prompt": "clean"}.')
    for role in given or ():
        if role not in ROLES:
            raise RasteerError(f"{quote(str(role))} is not a role. Write ROLE=COLUMN, with one of {', '.join(ROLES)}.")
    return {role: "" if name is None else str(name) for role, name in (given or {}).items()}


def columns_text(columns: Mapping[str, str]) -> str:
    return ",".join(f"{role}={columns[role]}" for role in ROLES if role in columns)


def spoken(role: str) -> str:
    return _SPOKEN.get(role, role)


def is_named_as_id(name: str) -> bool:
    return _ID_NAME.search(name) is not None


def counts_rows(texts: list[str]) -> bool:
    """Whether these are row numbers: 0, 1, 2 or 1, 2, 3."""
    return any(texts == [str(number) for number in range(first, first + len(texts))] for first in (0, 1))


def recognised(table: Table) -> dict[str, list[str]]:
    """For each role, the columns that it could be. Its own name leaves no doubt."""
    usual = _BESIDE_PLAIN if is_plain_header(table.header) else _USUAL

    def named(names: str) -> list[str]:
        return [title for title in table.header if column_name(title) in map(column_name, names.split())]

    options = {role: named(role)[:1] or named(usual.get(role, "")) for role in ROLES}
    options["answer_id"] = [name for name in options["answer_id"] if _could_be_token_ids(table, name)]
    if options["answer"] or not options["answer_id"]:
        options["wrong_id"] = named("wrong_id")
    return options | {second: [] for first, second in _FORMS if options[first]}


def _could_be_token_ids(table: Table, name: str) -> bool:
    """Numbers under 100 throughout are more likely years, or the numbers of choices."""
    texts = [str(line.cell(table.header.index(name))).strip().removesuffix(".0") for line in table.lines]
    return not texts or (not counts_rows(texts) and max(map(len, texts)) > 2)


def settle_columns(table: Table, given: Mapping[str, str], has_template: bool) -> dict[str, str]:
    """The column of each role that has one: as given, or else known by its name. Nothing is guessed."""
    found = {role: find_column(table, name) for role, name in given.items() if name}
    chosen = {role: given[role] if column.steps else table.header[column.place] for role, column in found.items()}
    closed = {*given, *(role for forms in _FORMS if chosen.keys() & forms for role in forms)}
    options = {
        role: [name for name in names if name not in chosen.values()]
        for role, names in recognised(table).items()
        if role not in closed and not (has_template and role == "messages")
    }
    chosen |= {role: names[0] for role, names in options.items() if len(names) == 1}
    doubts = {role: names for role, names in options.items() if len(names) > 1}
    if has_template:
        doubts.pop("prompt", None)
    elif not chosen.keys() & {"prompt", "messages"}:
        doubts = {"prompt": []} | doubts
    if not (chosen | doubts).keys() & {"answer", "answer_id", "messages"}:
        doubts["answer"] = []
    if doubts:
        raise _unsettled(table, doubts)
    return {role: chosen[role] for role in ROLES if role in chosen}


def column_notes(columns: Mapping[str, str]) -> list[str]:
    """What was taken for what, unless every column has its role's name."""
    notes = []
    if any(column_name(name) != column_name(role) for role, name in columns.items()):
        notes.append(f"Columns: {listed([f'{quote(name)} is the {spoken(role)}' for role, name in columns.items()])}.")
    for role in ("answer", "wrong"):
        if role in columns and is_named_as_id(columns[role]):
            notes.append(f"{quote(columns[role])} is scored as text. If it holds token ids, give it as {role}_id.")
    return notes


def _unsettled(table: Table, doubts: dict[str, list[str]]) -> RasteerError:
    problems = [
        f"{' or '.join(names)} could be the {spoken(role)}" if names else f"no column is clearly the {spoken(role)}"
        for role, names in doubts.items()
    ]
    form = columns_text(dict.fromkeys(doubts, "COLUMN"))
    advice = f"Say which is which, as in --columns {form} (in Python, columns=)."
    usual_ids = map(column_name, f"answer_id {_USUAL['answer_id']}".split())
    if "answer" in doubts and set(usual_ids) & set(map(column_name, table.header)):
        advice += (
            " Small numbers and row numbers are not taken for token ids unasked, since they may be years or choices. "
            "Their role is answer if they are the text to write, and answer_id if they are ids."
        )
    return RasteerError(f"{table.name}: {listed(problems)}. {inventory(table)} {advice}")
