"""A task as one tokenizer sees it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

from rasteer_core.engine.models.tokenizer import Tokenizer
from rasteer_core.errors import RasteerError
from rasteer_core.method.row import Row, Tokens, can_be_told_apart
from rasteer_core.tasks.sampling import drawing_order, in_turn
from rasteer_core.tasks.task import ALL, SPLITS, Example, Task
from rasteer_core.text.labels import counted


@dataclass(frozen=True)
class EncodedTask:
    rows: list[Row]
    answers: list[list[int]]  # the distinct right tokens of each sub-task
    notes: list[str]
    # The rows in the order that they are drawn. See `sampling`.
    drawn: list[Row]

    @cached_property
    def candidates(self) -> list[int]:
        """Every token that any row offers."""
        wrong = (answer for row in self.rows for answer in row.wrong)
        return list(dict.fromkeys(token for tokens in (*self.answers, *wrong) for token in tokens))

    def split(self, name: str, limit: int | None = None) -> list[Row]:
        """The split's rows in the task's order, or a sample of `limit` from each sub-task."""
        if limit is None:
            return [row for row in self.rows if name in (row.split, ALL)]
        seen: Counter[int] = Counter()
        chosen = []
        for row in self.drawn:
            if name in (row.split, ALL) and seen[row.subtask] < limit:
                seen[row.subtask] += 1
                chosen.append(row)
        return sorted(chosen, key=lambda row: row.example)

    def sample(self, name: str, count: int | None = None, where: Callable[[Row], bool] = lambda _: True) -> list[Row]:
        """`count` of the split's rows, or one of each sub-task if that is more. Any first few are a sample too."""
        rows = [row for row in self.drawn if name in (row.split, ALL) and where(row)]
        subtasks = len({row.subtask for row in rows})
        return in_turn(rows, lambda row: row.subtask)[: count and max(count, subtasks)]


def has_fixed_answers(answers: list[list[int]]) -> bool:
    """Precision and F1 need several sub-tasks with one answer token each."""
    return len(answers) > 1 and all(len(tokens) == 1 for tokens in answers)


class Encoder:
    def __init__(self, tokenizer: Tokenizer, bos: bool) -> None:
        self.tokenizer = tokenizer
        self.bos = bos
        self.merged = 0  # rows whose answer the tokenizer would join to the prompt
        self._answers: dict[tuple[Tokens, str], tuple[Tokens, bool]] = {}
        self._require_answer_kept = cache(tokenizer.require_kept)

    def row(self, example: Example, place: int = 0, subtask: int = 0) -> Row:
        """An empty answer stands for nothing expected."""
        prompt = self.tokenizer.prompt(example.prompt, bos=self.bos)
        right = [self.answer(example.prompt, prompt, text) for text in example.right if text]
        wrong = [self.answer(example.prompt, prompt, text) for text in example.wrong]
        longest = max((len(tokens) for tokens, _ in right + wrong), default=1)
        if longest > 1:
            self.tokenizer.prompt(example.prompt, bos=self.bos, reserve=longest - 1)
        self.merged += not all(is_apart for _, is_apart in right[:1] + wrong[:1])
        other = self.tokenizer.encode(example.counterfactual[0], bos=self.bos) if example.counterfactual else ()
        if example.counterfactual:
            self.tokenizer.require_kept(example.counterfactual[0], other)
        counterfactual = other if len(other) == len(prompt) else None
        return Row(prompt, _distinct(right), _distinct(wrong), counterfactual, place, subtask, example.split)

    def answer(self, prompt: str, prompt_tokens: Tokens, text: str) -> tuple[Tokens, bool]:
        # Only the prompt's end decides an answer's tokens, and a row may offer a hundred answers.
        key = (prompt_tokens[-4:], text)
        if key not in self._answers:
            tokens, is_apart = self.tokenizer.answer(prompt, text)
            if not tokens:
                raise RasteerError(f"This model's tokenizer has no token for {text!r}. Give some other text.")
            self._require_answer_kept(text, tokens)
            self._answers[key] = tokens, is_apart
        return self._answers[key]


def _distinct(answers: list[tuple[Tokens, bool]]) -> tuple[Tokens, ...]:
    return tuple({tokens: None for tokens, _ in answers})


def encode_task(task: Task, tokenizer: Tokenizer, *, bos: bool, seed: int = 0) -> EncodedTask:
    encoder = Encoder(tokenizer, bos)
    notes = list(task.notes)
    numbers = {name: number for number, name in enumerate(task.subtasks)}
    rows = []
    for index, example in enumerate(task.examples):
        try:
            rows.append(encoder.row(example, index, numbers[example.subtask]))
            if task.long_answers == "refuse" and len(rows[-1].prefixes) > 1:
                raise RasteerError(
                    f"This model's tokenizer has no single token for the answer {example.answer!r}. Choose another "
                    "model, or a task that allows answers of several tokens, such as deep-parentheses or your own file."
                )
        except RasteerError as error:
            where = example.place or f"at {example.prompt[:40]!r}"
            raise RasteerError(f"In the task {task.name}, {where}: {error}") from error
    if encoder.merged:
        notes.append(
            f"In {counted(encoder.merged, 'prompt')} the tokenizer would join the answer to the prompt's last token. "
            "The two were tokenized apart, which the model may not be used to."
        )
    if task.long_answers == "drop":
        rows = _without_long_answers(task, rows, notes)
    rows = _judgeable(task, rows, notes)
    answers: list[dict[int, None]] = [{} for _ in task.subtasks]
    for row in rows:
        answers[row.subtask].update(dict.fromkeys(token for answer in row.right for token in answer))
    by_place = {row.example: row for row in rows}
    drawn = [by_place[place] for place in drawing_order(task, seed) if place in by_place]
    return EncodedTask(rows, [list(tokens) for tokens in answers], notes, drawn)


def _judgeable(task: Task, rows: list[Row], notes: list[str]) -> list[Row]:
    left_out = {row.example for row in rows if row.wrong and not can_be_told_apart(row.right, row.wrong)}
    if not left_out:
        return rows
    first = task.examples[min(left_out)]
    kept = [row for row in rows if row.example not in left_out]
    reason = (
        f"one answer's tokens begin another's, as with {first.answer!r} and {first.wrong[0]!r}"
        f"{first.place and f' in {first.place}'}, so the shorter would always win"
    )
    present = {(task.subtasks[row.subtask], row.split) for row in kept}
    for example in task.examples:
        if (example.subtask, example.split) not in present:
            raise RasteerError(
                f"The task {task.name} has no {example.split} row of {example.subtask!r} that can be judged: "
                f"{reason}. Add rows whose answers differ within their tokens."
            )
    notes.append(f"{counted(len(left_out), 'row')} of {len(rows):,} left out: {reason}.")
    return kept


def _without_long_answers(task: Task, rows: list[Row], notes: list[str]) -> list[Row]:
    distinct = {row.right[0] for row in rows}
    long = sum(len(answer) > 1 for answer in distinct)
    if long > len(distinct) / 2:
        notes.append(
            f"This tokenizer splits {long} of the {len(distinct)} answers into several tokens, so the paper's "
            "one-token method cannot be used. A scan scores every answer token instead, and all must be right."
        )
    elif long:
        notes.append(f"Problems were dropped whose answer is not one token: {long} of {len(distinct)} answers.")
        rows = [row for row in rows if len(row.right[0]) == 1]
    sizes = dict(zip(SPLITS, task.quota or (len(rows),) * 3, strict=True))
    return [row for split in SPLITS for row in [row for row in rows if row.split == split][: sizes[split]]]
