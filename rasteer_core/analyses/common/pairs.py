"""The one place that chooses a task's counterfactual pairs, for `effects`, `ablate`, `circuit` and the baseline.

1. A pair *lines up* if the model's tokenizer gives both prompts as many tokens. It is then patched at every position.
2. A row takes its own counterfactual. A built-in bracket task's doubles the first `(`. Where that does not line up,
   one open `(` becomes `+` instead, drawn from those that keep the length.
3. Edges need a counterfactual that the model follows, so for them `+` comes first. It also serves a task of closing
   brackets that has no counterfactuals. A prompt with one open bracket has no such pair.
4. Pairs that do not line up are left out. Where hardly any does, those are the ones that are used, at their last token.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

from rasteer_core.analyses.common.setup import Setup
from rasteer_core.engine.models.tokenizer import Tokenizer
from rasteer_core.errors import RasteerError
from rasteer_core.method.row import Row, Tokens, can_be_told_apart, shared_start
from rasteer_core.tasks.brackets import read_brackets
from rasteer_core.tasks.sampling import seeded_order
from rasteer_core.tasks.task import ALL, Example, Task
from rasteer_core.text.labels import listed, quoted, some_of

AT_LAST = "The prompts and their counterfactuals differ in length, so only the last token is patched."
# Step 4: fewer pairs than this share could not stand for the task. It is judged on a sample.
_HARDLY_ANY = 0.25
_JUDGED_ROWS = 200
_SHOWN_TOKENS = 12


class UnsuitableTaskError(RasteerError):
    """The task has no counterfactuals that can be patched in, or none that move this model."""


class Pairs(NamedTuple):
    # Each has its counterfactual, and as its rival the answer that patching moves to, if that is known.
    rows: list[Row]
    notes: list[str]

    @property
    def at_last(self) -> bool:
        return not all(map(lines_up, self.rows))


def lines_up(row: Row) -> bool:
    return len(row.counterfactual or ()) == len(row.prompt)


def open_parentheses(text: str) -> list[int]:
    """The index of each `(` that is still open, outermost first."""
    return [index for index in read_brackets(text).open if text[index] == "("]


def without_opener(text: str, index: int, encode: Callable[[str], Tokens], signs: str = "+-*") -> str | None:
    """The text with this `(` as the first of `signs` that keeps the number of tokens, if any does."""
    length = len(encode(text))
    texts = (text[:index] + sign + text[index + 1 :] for sign in signs)
    return next((other for other in texts if len(encode(other)) == length), None)


def side_by_side(tokenizer: Tokenizer, prompt: Tokens, counterfactual: Tokens) -> str:
    """A line of tokens for each, from a little before they part."""
    first = max(0, len(shared_start(prompt, counterfactual)) - 2)
    shown = [tokenizer.texts(tokens[first : first + _SHOWN_TOKENS]) for tokens in (prompt, counterfactual)]
    columns: list[tuple[str, ...]] = [("Prompt", "Counterfactual")]
    columns += [(f"({len(prompt):,} tokens):", f"({len(counterfactual):,} tokens):")]
    columns += [("…", "…")] if first else []
    columns += zip_longest(*([quoted(text) for text in texts] for texts in shown), fillvalue="")
    lines = (" ".join(column[side].ljust(max(map(len, column))) for column in columns) for side in (0, 1))
    return "\n".join(line.rstrip() for line in lines)


def require_counterfactuals(task: Task, *, plus_first: bool = False) -> None:
    """It takes no tokenizer, so a task is refused before the model is loaded."""
    if not task.has_counterfactuals and not (plus_first and any(_openers(task, row) for row in task.examples)):
        raise UnsuitableTaskError(
            f"The task {task.name} has no counterfactuals. In a file they are a column, named counterfactual: "
            "for each prompt, an altered twin that calls for another answer."
        )


def choose_pairs(
    setup: Setup, splits: Sequence[str], count: int | None, *, plus_first: bool = False, any_length: bool = False
) -> Pairs:
    """A sample of pairs, or a refusal. A later split only makes up the number. `any_length` skips step 4."""
    usable = usable_pairs(setup, splits, plus_first=plus_first, any_length=any_length)
    if not usable.rows:
        raise _refusal(setup, splits)
    by_place = {row.example: row for row in usable.rows}
    samples = (setup.encoded.sample(split, count, lambda row: row.example in by_place) for split in splits)
    return Pairs([by_place[row.example] for sample in samples for row in sample][:count], usable.notes)


def usable_pairs(
    setup: Setup, splits: Sequence[str], *, plus_first: bool = False, any_length: bool = False, rivals: bool = False
) -> Pairs:
    """All that the splits have, which may be none. With `rivals`, a rival need not be one of the task's answers."""
    task = setup.text_task
    others = {example.counterfactual[1] for example in task.examples if example.counterfactual}
    has_rivals = rivals or others <= set(task.answers)
    paired = partial(_paired, setup, plus_first=plus_first, has_rivals=has_rivals)
    offered = [row for split in splits for row in setup.encoded.split(split)]
    rows = list(filter(None, map(paired, offered)))
    if not any_length:
        lining_up = [lines_up(row) for row in filter(None, map(paired, setup.encoded.sample(ALL, _JUDGED_ROWS)))]
        at_last = sum(lining_up) < _HARDLY_ANY * len(lining_up)
        rows = [row for row in rows if lines_up(row) != at_last]
    return Pairs(rows, _notes(setup, offered, rows, any_length))


def _openers(task: Task, example: Example) -> list[int]:
    """The brackets that could become `+`. With only one open, the counterfactual would have no answer."""
    if "counterfactual" in task.columns or len(example.answer) < 2 or example.answer.strip(")]}"):
        return []
    return open_parentheses(example.prompt) if read_brackets(example.prompt).closers == example.answer else []


def _candidates(setup: Setup, example: Example, plus_first: bool) -> Iterator[tuple[str, str]]:
    """Counterfactuals and their answers, the best first."""
    own = example.counterfactual
    openers = _openers(setup.task, example)
    is_doubled = own is not None and own[1] == f"{example.answer})"
    if own and not (plus_first and is_doubled):
        yield own
    if own or plus_first:
        encode = partial(setup.tokenizer.encode, bos=setup.bos)
        for index in sorted(openers, key=lambda index: seeded_order(setup.seed, f"{index} {example.prompt}")):
            if text := without_opener(example.prompt, index, encode, "+"):
                yield text, read_brackets(text).closers
    if own and plus_first and is_doubled and openers:
        yield own


def _paired(setup: Setup, row: Row, *, plus_first: bool, has_rivals: bool) -> Row | None:
    """The row with the first counterfactual that lines up, or else with its own."""
    tokenizer = setup.tokenizer
    room = tokenizer.context_length - max(map(len, row.prefixes))
    chosen = None
    example = setup.text_task.examples[row.example]
    for text, answer in _candidates(setup, example, plus_first):
        tokens = tokenizer.encode(text, bos=setup.bos)
        if tokens == row.prompt or not 0 < len(tokens) <= room:
            continue
        is_rival = has_rivals or (plus_first and (text, answer) != example.counterfactual)
        rival = tokenizer.answer(text, answer)[0] if is_rival and answer and not row.wrong else ()
        chosen = replace(row, counterfactual=tokens, rival=rival if can_be_told_apart(row.right, (rival,)) else ())
        if lines_up(chosen):
            break
    return chosen


def _notes(setup: Setup, offered: list[Row], rows: list[Row], any_length: bool) -> list[str]:
    task = setup.text_task

    def named(subtasks: set[int]) -> str:
        return some_of([task.subtasks[number] for number in sorted(subtasks)], 6)

    def is_own(row: Row) -> bool:
        own = task.examples[row.example].counterfactual
        return own is not None and row.counterfactual == setup.tokenizer.encode(own[0], bos=setup.bos)

    notes = []
    if with_plus := {row.subtask for row in rows if not is_own(row)}:
        notes.append(f"In {named(with_plus)}, the counterfactual has one open ( as +.")
    if not any_length and not all(map(lines_up, rows)):
        notes.append(AT_LAST)
    missing = {row.subtask for row in offered} - {row.subtask for row in rows}
    if rows and missing:
        notes.append(f"Patching leaves out {named(missing)}, where no prompt has a usable counterfactual.")
    if rows and (left_out := sum(row.subtask not in missing for row in offered) - len(rows)):
        notes.append(
            f"Patching leaves out {left_out:,} of {len(offered):,} rows, whose counterfactual is missing, is the "
            "prompt itself, or cannot be lined up as the others are."
        )
    return notes


def _refusal(setup: Setup, splits: Sequence[str]) -> UnsuitableTaskError:
    problem = f"No {' or '.join(splits)} row of {setup.task.name} has a counterfactual that can be patched in."
    for row in (row for split in splits for row in setup.encoded.split(split)):
        if own := setup.text_task.examples[row.example].counterfactual:
            tokens = setup.tokenizer.encode(own[0], bos=setup.bos)
            needs = ["differ from its prompt", "fit the model's context", "line up as the task's other pairs do"]
            shown = side_by_side(setup.tokenizer, row.prompt, tokens)
            return UnsuitableTaskError(f"{problem} One has to {listed(needs)}. The first pair is:\n{shown}")
    return UnsuitableTaskError(f"{problem} Give those rows one.")
