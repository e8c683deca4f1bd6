"""Make prompts: from a template and a row's cells, and with solved rows in front."""

import re
import string
from collections.abc import Mapping
from dataclasses import dataclass, replace

from rasteer_core.errors import RasteerError, require_count
from rasteer_core.tasks.rows import quote
from rasteer_core.tasks.sampling import in_turn, seeded_order
from rasteer_core.tasks.task import Example, Message, Task
from rasteer_core.text.labels import counted

MAX_SHOTS = 100
# A shell and a one-line box cannot easily hold a line break.
_ESCAPES = {r"\n": "\n", r"\t": "\t", "\\\\": "\\"}


@dataclass(frozen=True)
class Template:
    """Text with columns' names or paths in braces. A name is only ever looked up, so a template can run nothing."""

    pieces: list[tuple[str, str | None]]

    @classmethod
    def parse(cls, text: str) -> "Template":
        advice = "Put a column's name in braces, as in 'The capital of {subject} is', and write {{ for a brace."
        try:
            parsed = list(string.Formatter().parse(re.sub(r"\\[nt\\]", lambda found: _ESCAPES[found[0]], text)))
        except ValueError as error:
            raise RasteerError(f"The template has an unmatched brace. {advice}") from error
        for _, name, form, conversion in parsed:
            if name == "" or form or conversion or "[" in (name or ""):
                raise RasteerError(f"The template {quote(text)} has a field that is not a plain name or path. {advice}")
        template = cls([(literal, name) for literal, name, _, _ in parsed])
        if not template.fields:
            raise RasteerError(f"The template names no column, so every prompt would be the same. {advice}")
        return template

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys(name for _, name in self.pieces if name is not None))

    @property
    def ends_in_text(self) -> bool:
        return self.pieces[-1][1] is None

    def fill(self, cells: Mapping[str, str]) -> str:
        return "".join(literal + ("" if name is None else cells[name]) for literal, name in self.pieces)


def with_shots(task: Task, shots: int, seed: int, own: bool = False) -> Task:
    """Put solved training rows before each prompt, but never one with that prompt.

    All rows get the same shots, from the sub-tasks in turn. So the shots say nothing about a row's answer, and make a
    prefix that is computed once. With `own`, each sub-task has its own, which tell the model which one a row is in.
    """
    require_count("The number of shots", shots, 0, MAX_SHOTS)
    if own and not shots:
        raise RasteerError("--own-shots says where shots come from, and there are none. Add --shots N.")
    if not shots:
        return task
    drawn = sorted(task.split("train"), key=lambda row: (seeded_order(seed, f"shot {row.prompt}"), row.answer))
    drawn.sort(key=lambda row: seeded_order(seed, row.subtask))
    pools = dict.fromkeys(task.subtasks, _pool(in_turn(drawn, lambda row: row.subtask), shots, task.name))
    for name in task.subtasks if own else ():
        rows = [row for row in drawn if row.subtask == name]
        pools[name] = _pool(rows, shots, f"The sub-task {quote(name)} of {task.name}")
    gap = "\n\n" if any("\n" in row.prompt for row in task.examples) else "\n"

    def led(row: Example) -> Example:
        solved = [shot for shot in pools[row.subtask] if shot.prompt != row.prompt][:shots]
        if task.chat:
            return replace(row, messages=_with_earlier_turns(row, solved))
        lead = "".join(shot.prompt + shot.answer + gap for shot in solved)
        other = row.counterfactual and (lead + row.counterfactual[0], row.counterfactual[1])
        return replace(row, prompt=lead + row.prompt, counterfactual=other, own_texts=(row.prompt, *row.own_texts))

    note = f"Each prompt follows {counted(shots, 'solved training row')}, chosen by seed"
    if len(task.subtasks) > 1:
        note += " from its own sub-task, which may give its answer away" if own else " from the sub-tasks in turn"
    options = task.options | {"shots": int(shots)} | ({"own_shots": True} if own else {})
    examples = tuple(map(led, task.examples))
    return replace(task, examples=examples, notes=(*task.notes, f"{note}."), options=options, as_released=list)


def _pool(rows: list[Example], shots: int, what: str) -> list[Example]:
    """The first rows with different prompts: one more than the shots, as a spare for a row that is itself a shot."""
    pool: dict[str, Example] = {}
    for row in rows:
        pool.setdefault(row.prompt, row)
        if len(pool) > shots:
            return list(pool.values())
    raise RasteerError(
        f"{what} has {counted(len(pool), 'training prompt')}, and needs one more than the {counted(shots, 'shot')}. "
        "Use fewer, or add rows."
    )


def _with_earlier_turns(row: Example, solved: list[Example]) -> tuple[Message, ...]:
    """The row's system message stays first, and each shot's answer is a whole reply."""
    messages = [message for message in row.conversation() if message[0] == "system"]
    for shot in solved:
        turns = [message for message in shot.conversation() if message[0] != "system"]
        begun = turns.pop()[1] if turns[-1][0] == "assistant" else ""
        messages += [*turns, ("assistant", (begun + shot.answer).lstrip(" "))]
    return (*messages, *(message for message in row.conversation() if message[0] != "system"))
