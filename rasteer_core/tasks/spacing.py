"""Whether an answer starts with a space. Rules say where one could go; only the model says whether it should."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from rasteer_core.tasks.rows import quote, some_rows
from rasteer_core.tasks.task import Example, Task

_WORD_START = re.compile(r"[^\W_]|[-$]\d")
# "2 + 2 =" is followed by a space, but "2+2=" and "print(" are not.
_WORD_END = re.compile(r"""(?:[^\W_]|[,:;?!)\]%]|\S["'”’»]|\s(?:[-+*/=<>→]|[-=]>|==))\Z""")
_SPACED_BRACKETS = re.compile(r"[][(){}<>:] [][(){}<>]{2}")
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
_PROBED_ROWS = 16
_WITH = "with a space"
_WITHOUT = "without"


def takes_space(prompt: str, answer: str) -> bool:
    """Whether --add-space puts one before this answer."""
    prompt = unicodedata.normalize("NFC", prompt[-8:])  # a detached accent is the end of a word too
    if _SPACED_BRACKETS.fullmatch(prompt[-3:] + answer[:1]):
        return True
    if not _WORD_START.match(answer) or _is_unspaced(answer[0]):
        return False
    if prompt.endswith("."):  # A new sentence, and not "os." or "3.".
        return answer[0].isupper()
    return bool(_WORD_END.search(prompt[-3:])) and not _is_unspaced(prompt[-1])


def needs_space(prompt: str, answer: str) -> bool:
    """As `takes_space`, except that digits may go on from the prompt's, as in a year."""
    return takes_space(prompt, answer) and not (prompt[-1] + answer[0]).isdigit()


def _is_unspaced(letter: str) -> bool:
    return unicodedata.name(letter, "").startswith(_UNSPACED_SCRIPTS)


def could_add_spaces(task: Task) -> bool:
    return not task.chat and any(takes_space(row.prompt, text) for row in task.examples for text in row.offered)


def with_spaces(rows: list[Example], is_asked: bool, notes: list[str]) -> list[Example]:
    """The rows with a space before the answers that take one, and a note on what changed."""
    rule = takes_space if is_asked else needs_space

    def with_space(prompt: str, answer: str) -> str:
        return f" {answer}" if rule(prompt, answer) else answer

    spaced = [row.with_answers(partial(with_space, row.prompt)) for row in rows]
    changed = [row for row, before in zip(spaced, rows, strict=True) if row != before]
    bare = [row for row in spaced if not row.answer[0].isspace()]
    if changed:
        notes.append(f"A leading space was added to the answer in {some_rows(changed)}, as in {_joined(changed[0])}.")
    if is_asked and bare:
        notes.append(
            f"--add-space left the answer as it was in {some_rows(bare)}, as in {_joined(bare[0])}, where no word "
            "ends or begins. To have a space there, put it in the file."
        )
    elif is_asked and not changed:
        notes.append("--add-space changed nothing: every answer starts with white space already.")
    return spaced


def _joined(row: Example) -> str:
    return quote(row.prompt[-25:] + row.answer[:25])


def spacing_probe(task: Task) -> Task | None:
    """A forced choice between a few of a file's answers as they are written, and with their leading space toggled.

    Its rows are all `train`, and are taken from the file's training rows if it has any.
    """
    if not task.columns or task.needs_tokenizer:
        return None
    groups: dict[str, list[Example]] = {_WITH: [], _WITHOUT: []}
    for row in task.split("train") or task.examples:
        if row.answer.removeprefix(" ")[:1].strip() and not row.prompt[-1].isspace():
            group = _WITH if row.answer[0] == " " else _WITHOUT
            toggled = row.answer[1:] if group == _WITH else f" {row.answer}"
            bare = replace(row, counterfactual=None, other_answers=(), factors=())
            groups[group].append(replace(bare, wrong=(toggled,), subtask=group, split="train"))
    rows = tuple(row for group in groups.values() for row in group[:: -(-len(group) // _PROBED_ROWS) or 1])
    return Task(task.name, rows) if rows else None


def spacing_advice(rows: Sequence[Example], prefers_written: Sequence[bool]) -> list[str]:
    """Notes from the model's choices on the rows of `spacing_probe`, where it mostly prefers the other spelling."""
    notes = []
    for group in (_WITHOUT, _WITH):
        probed = [(row, agrees) for row, agrees in zip(rows, prefers_written, strict=True) if row.subtask == group]
        against = [row for row, agrees in probed if not agrees]
        if 2 * len(against) <= len(probed):
            continue
        first = against[0]
        if group == _WITH:
            remedy = "Remove the space from the file, or leave out --add-space."
        elif takes_space(first.prompt, first.answer):
            remedy = "To add the space, use --add-space, or the checkbox in the dashboard."
        else:
            remedy = "Put the space in the file, since --add-space adds none there."
        notes.append(
            f"In {len(against)} of {len(probed)} rows tried, the model prefers the answer "
            f"{'without its' if group == _WITH else 'with a'} leading space: in {first.place}, "
            f"{quote(first.wrong[0], 25)} to {quote(first.answer, 25)}. {remedy}"
        )
    return notes
