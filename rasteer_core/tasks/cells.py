"""Read each line of a table as a row of a task, once its columns are settled."""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

from rasteer_core.errors import RasteerError
from rasteer_core.tasks.columns import spoken
from rasteer_core.tasks.paths import find_column, literal
from rasteer_core.tasks.prompting import Template
from rasteer_core.tasks.rows import Cell, Line, Table, Unreadable, quote, unix_lines
from rasteer_core.tasks.task import SPLIT_NAMES, TOKEN_ID, Example, Message

_QUOTED = r"""(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
# A list as JSON, Python or NumPy writes it. NumPy leaves out the commas.
_LIST = re.compile(rf"\[\s*(?:{_QUOTED}\s*(?:,\s*)?)*\]")
_EMPTY = "is empty. Fill it in or remove the row."
# CausalGym's prompts begin with GPT-2's BOS. Each model is given its own.
_BOS = "<|endoftext|>"
_SPEAKERS = ("system", "user", "assistant")


def looks_like_list(text: str) -> bool:
    return len(text) > 2 and _LIST.fullmatch(text) is not None


def _joined_spans(cell: Cell) -> Cell:
    """CausalGym gives a text as a list of spans, of which each later one brings its own space."""
    spans = literal(cell) if isinstance(cell, str) and _BOS in cell[:20] and looks_like_list(cell) else cell
    if not isinstance(spans, list) or len(spans) < 2 or not all(isinstance(span, str) for span in spans):
        return cell
    if spans[0] != _BOS and any(span[:1].isalnum() for span in spans[1:]):
        return cell
    return "".join(spans).removeprefix(_BOS)


class RowReader:
    def __init__(self, table: Table, columns: Mapping[str, str], template: Template | None, text_lists: bool) -> None:
        """With `text_lists`, an answer such as ["a", "b"] is several answers even where the format has no lists."""
        self.table = table
        self.template = template
        self.text_lists = text_lists
        # By role, and a template's by their names in braces.
        self.fields = {f"{{{name}}}": name for name in template.fields} if template else {}
        names = {**columns, **self.fields}
        self.columns = {what: find_column(table, name) for what, name in names.items()}
        if self.columns.get("answer") in [self.columns[field] for field in self.fields]:
            raise RasteerError(f"The template holds the answer, {columns['answer']}. End it where the answer begins.")
        self.lines = [line for line in table.lines if any(str(each.of(line)).strip() for each in self.columns.values())]
        # In CounterFact, every prompt has {} where the subject beside it goes.
        for what in names.keys() & {"prompt", *self.fields}:
            if all("{}" in str(self.columns[what].of(line)) for line in self.lines):
                with suppress(RasteerError):
                    subject = ".".join([*names[what].split(".")[:-1], "subject"])
                    self.columns[f"subject of the {what}"] = find_column(table, subject)

    def row(self, line: Line) -> Example:
        """Its sub-task and split are empty if the line gives none."""
        counterfactual = self._text(line, "counterfactual")
        right = self._answers(line, "answer") + self._token_ids(line, "answer_id")
        messages: tuple[Message, ...] = ()
        own_texts: tuple[str, ...] = ()
        if "messages" in self.columns:
            messages = self._messages(line)
            if not right and messages[-1][0] == "assistant" and not self._has_begun_replies:
                right = (messages[-1][1],)
                messages = messages[:-1]
            prompt = messages[0][1] if len(messages) == 1 else "\n".join(map(": ".join, messages))
        elif self.template:
            cells = {name: self._filled(line, field) for field, name in self.fields.items()}
            prompt = self.template.fill(cells)
            # The counterfactual stands in for the prompt's column, or for the only one.
            main = [
                name for name in cells if self.columns[f"{{{name}}}"] == self.columns.get("prompt") or len(cells) == 1
            ]
            own_texts = tuple(cells[name] for name in main[:1])
            if main and counterfactual.strip():
                counterfactual = self.template.fill(cells | {main[0]: counterfactual})
        else:
            prompt = self._filled(line, "prompt")
        if not right or not right[0]:
            raise self._error(line, "answer", _EMPTY)
        split = self._label(line, "split")
        if split and split.lower() not in SPLIT_NAMES:
            raise RasteerError(
                f"{self.table.name}, {line.place}: {quote(split)} is not a split. Use train, dev or test."
            )
        return Example(
            prompt,
            right[0],
            self._label(line, "subtask"),
            SPLIT_NAMES.get(split.lower(), ""),
            counterfactual=(counterfactual, "") if counterfactual.strip() else None,
            other_answers=right[1:],
            wrong=self._answers(line, "wrong") + self._token_ids(line, "wrong_id"),
            place=line.place,
            own_texts=own_texts,
            messages=messages,
        )

    @cached_property
    def _has_begun_replies(self) -> bool:
        """If so, a row like the others but with no answer has lost it."""
        return any(self._answers(line, "answer") and self._messages(line)[-1][0] == "assistant" for line in self.lines)

    def _error(self, line: Line, what: str, problem: str) -> RasteerError:
        return RasteerError(f"{self.table.name}, {line.place}: the {spoken(what)} {problem}")

    def _cell(self, line: Line, what: str) -> Cell:
        cell = self.columns[what].of(line) if what in self.columns else ""
        if isinstance(cell, Unreadable):
            raise self._error(line, what, cell.problem)
        return cell

    def _text(self, line: Line, what: str) -> str:
        cell = _joined_spans(self._cell(line, what))
        if not isinstance(cell, str):
            kind = "a list" if isinstance(cell, list) else "an object"
            step = next(iter(cell), "KEY") if isinstance(cell, dict) else 0
            raise self._error(line, what, f"is {kind}. Give one text, or a path to one, as in COLUMN.{step}")
        return unix_lines(cell)

    def _filled(self, line: Line, what: str) -> str:
        text = self._text(line, what)
        if not text.strip():
            raise self._error(line, what, _EMPTY)
        subject = f"subject of the {what}"
        return text.replace("{}", self._filled(line, subject)) if subject in self.columns else text

    def _label(self, line: Line, role: str) -> str:
        return " ".join(unicodedata.normalize("NFC", self._text(line, role)).split())

    def _answers(self, line: Line, role: str) -> tuple[str, ...]:
        cell = self._cell(line, role)
        if not isinstance(cell, list):
            text = self._text(line, role)
            is_list = self.text_lists and (looks_like_list(text.strip()) or (role, text) == ("wrong", "[]"))
            cell = [literal(item) for item in re.findall(_QUOTED, text)] if is_list else [text]
        if not all(isinstance(text, str) for text in cell):
            raise self._error(line, role, "is a list with a broken escape, or of more than texts. Write it as JSON.")
        # A line break or a tab is a fair answer in code, but spaces alone are an empty cell.
        return tuple(dict.fromkeys(unix_lines(text) for text in cell if text.strip(" ")))

    def _token_ids(self, line: Line, role: str) -> tuple[str, ...]:
        cell = str(self._cell(line, role))
        ids = [item.removesuffix(".0") for item in re.findall(r"[^][\s',]+", cell)]
        # Outside a list, "5,506" is one number as a spreadsheet shows it, and must not become two.
        if not all(re.fullmatch("[0-9]{1,9}", item) for item in ids) or (len(ids) > 1 and "[" not in cell):
            raise self._error(line, role, f"is {quote(cell)}. Give a plain whole number, or a list of them.")
        return tuple(dict.fromkeys(TOKEN_ID.format(int(item)) for item in ids))

    def _messages(self, line: Line) -> tuple[Message, ...]:
        cell = self._cell(line, "messages")
        turns = literal(cell) if isinstance(cell, str) else cell
        objects = [turn if isinstance(turn, dict) else {} for turn in turns] if isinstance(turns, list) else []
        said = [(str(turn.get("role")).strip().lower(), turn.get("content")) for turn in objects]
        messages = [(role, unix_lines(words)) for role, words in said if role in _SPEAKERS and isinstance(words, str)]
        if len(messages) < len(said) or not any(role == "user" and words.strip() for role, words in messages):
            example = '[{"role": "user", "content": "Hi"}]'
            raise self._error(
                line, "messages", f"must be like {example}, with a user's words and no role but {', '.join(_SPEAKERS)}."
            )
        return tuple(messages)
