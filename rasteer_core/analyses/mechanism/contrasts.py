"""Which two answers are set against each other, and on which prompts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations, islice, pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rasteer_core.analyses.common.setup import Setup
from rasteer_core.engine import lazy
from rasteer_core.errors import RasteerError
from rasteer_core.method.row import Row, Tokens, can_be_told_apart, next_tokens, shared_start
from rasteer_core.tasks.encoding import Encoder
from rasteer_core.tasks.task import Example, Task
from rasteer_core.text.labels import quoted, some_of

# Prompts for each answer. They bound the time and the memory, however large the task.
PROMPTS = {"train": 128, "test": 500}
RIGHT_ANSWER = "the right answer"
WRONG_ANSWER = "the wrong answer"
_FEW_ANSWERS = 8
_CONFUSED_PAIRS = 3
_CONFUSION_PROMPTS = 32

Answers = tuple[str, str]


class Comparand(NamedTuple):
    """A place where some tokens' logits are compared, whichever is right. `example` is its row's place in the task."""

    sequence: Tokens
    tokens: tuple[int, ...]
    example: int


@dataclass(frozen=True)
class Contrasts:
    answers: list[Answers]
    # By split: for each pair in turn, the prompts of its first answer and then those of its second.
    groups: dict[str, list[list[Comparand]]]
    # Each training prompt once, with all the candidates; and which answer or side it is of.
    tuned: list[Comparand]
    sides: list[str]
    # Where each of those has a right and a wrong candidate, the weights that give right less wrong.
    signs: Float[np.ndarray, "prompt candidate"] | None

    @property
    def is_by_counterfactual(self) -> bool:
        return self.answers[0][0] == RIGHT_ANSWER


def is_by_counterfactual(task: Task) -> bool:
    """Where a row has its own two answers, its counterfactual is the prompt that calls for the other.

    A lean towards one token then cancels out over the rows, so a few answers are set against each other instead.
    """
    has_two = any(example.counterfactual and (example.wrong or example.counterfactual[1]) for example in task.examples)
    return has_two and not 2 <= len(task.answers) <= _FEW_ANSWERS


def obstacle(task: Task) -> str | None:
    """Why no pair of answers can be chosen unasked."""
    if is_by_counterfactual(task) or 2 <= len(task.answers) <= _FEW_ANSWERS:
        return None
    if len(task.answers) < 2:
        return f"{task.name} has one answer throughout, so there is no other to tell it from. Add rows with another."
    return (
        f"{task.name} has {len(task.answers):,} different answers, and no counterfactuals with a wrong answer. "
        "Name two of its answers to set against each other, or add those two columns."
    )


def chosen_answers(task: Task, given: Sequence[str] | None) -> Answers | None:
    if given is None:
        return None
    if isinstance(given, str) or not isinstance(given, Sequence) or len(given) != 2 or given[0] == given[1]:
        raise RasteerError(f"Give two different answers to set against each other, not {given!r}.")
    for text in given:
        if text not in task.answers:
            known = some_of(list(map(quoted, task.answers)), _FEW_ANSWERS)
            raise RasteerError(f"{text!r} is no answer of {task.name}. Its answers are {known}.")
    return given[0], given[1]


def _one_answer_each(task: Task) -> bool:
    answers = {(example.subtask, *example.right) for example in task.examples}
    return 1 < len(task.subtasks) == len(answers) == len(task.answers) <= _FEW_ANSWERS


def contrasts_of(setup: Setup, answers: Answers | None) -> Contrasts:
    task = setup.text_task
    if answers is None and is_by_counterfactual(task):
        return _by_counterfactual(setup)
    rows: dict[tuple[str, str], list[Row]] = defaultdict(list)
    drawn = setup.encoded.rows if task.is_drawn else [row for split in PROMPTS for row in setup.encoded.sample(split)]
    for row in drawn:
        for text in task.examples[row.example].right:
            rows[row.split, text].append(row)
    encoder = Encoder(setup.tokenizer, setup.bos)

    def tokens_of(row: Row, texts: Sequence[str]) -> list[Tokens]:
        return [encoder.answer(task.examples[row.example].prompt, row.prompt, text)[0] for text in texts]

    if answers:
        pairs = [_as_text(setup, answers)]
    elif _one_answer_each(task):
        pairs = [(later, earlier) for earlier, later in pairwise(task.answers)]
    else:
        usable = [text for text in task.answers if all(rows[split, text] for split in PROMPTS)]
        offered = {
            text: [
                replace(row, right=tuple(tokens_of(row, usable)), wrong=())
                for row in rows["train", text][:_CONFUSION_PROMPTS]
            ]
            for text in usable
        }
        pairs = _most_confused(setup, offered)

    def group(split: str, text: str, texts: Sequence[str]) -> list[Comparand]:
        # A row for which two of these are right is a prompt of neither.
        sole = (row for row in rows[split, text] if len(set(texts) & set(task.examples[row.example].right)) == 1)
        own = list(islice(sole, PROMPTS[split]))
        if not own:
            raise RasteerError(
                f"No {split} row of {task.name} has just the answer {quoted(text)}. Choose other answers."
            )
        return [_comparand(row.prompt, tokens_of(row, texts), row.example) for row in own]

    groups = {split: [group(split, text, pair) for pair in pairs for text in pair] for split in PROMPTS}
    texts = [text for text in task.answers if any(text in pair for pair in pairs)]
    by_answer = {text: group("train", text, texts) for text in texts}
    tuned = [comparand for text in texts for comparand in by_answer[text]]
    sides = [text for text in texts for _ in by_answer[text]]
    return Contrasts(pairs, groups, tuned, sides, _signs([task.examples[each.example] for each in tuned], texts))


def _signs(examples: Sequence[Example], candidates: Sequence[str]) -> Float[np.ndarray, "prompt candidate"] | None:
    """Of two candidates, the one that is not right is wrong. Of more, the row has to say which."""
    is_right = np.array([[text in example.right for text in candidates] for example in examples], dtype=float)
    if len(candidates) == 2:
        return 2 * is_right - 1
    is_wrong = np.array([[text in example.wrong for text in candidates] for example in examples], dtype=float)
    return is_right - is_wrong / is_wrong.sum(1, keepdims=True) if is_wrong.any(1).all() else None


def _as_text(setup: Setup, answers: Answers) -> Answers:
    """As the model is given them: a token id becomes its text, and a reply loses its first space."""
    texts: dict[str, str] = {}
    for row, given in zip(setup.task.examples, setup.text_task.examples, strict=True):
        texts.update(zip(row.right, given.right, strict=True))
    first, second = (texts[answer] for answer in answers)
    if first == second:
        raise RasteerError(f"Both of these answers reach the model as {quoted(first)}. Choose two that differ.")
    return first, second


def _comparand(prompt: Tokens, answers: Sequence[Tokens], example: int) -> Comparand:
    """At the first token where the answers differ."""
    fed = reduce(shared_start, answers)
    if len(answers) == 2 and not can_be_told_apart(tuple(answers[:1]), tuple(answers[1:])):
        raise RasteerError("One answer's tokens begin the other's, so no token tells them apart. Choose other answers.")
    return Comparand(prompt + fed, next_tokens(tuple(answers), fed), example)


def _most_confused(setup: Setup, offered: dict[str, list[Row]]) -> list[Answers]:
    """`offered` has each answer's rows, which offer all the answers in order. The unsteered model decides."""
    texts = list(offered)
    if len(texts) < 2:
        raise RasteerError(f"Fewer than two answers of {setup.task.name} have both train and test rows. Add rows.")
    confusion = np.zeros((len(texts), len(texts)))
    for number, rows in enumerate(offered.values() if len(texts) > 2 else ()):
        judged = lazy.judging.judge_rows(setup.runner, rows)
        logs = np.array([list(map(judgement.log_probability, judgement.row.right)) for judgement in judged])
        confusion[number] = np.exp(logs - np.logaddexp(logs, logs[:, [number]])).mean(0)
    answers = next(iter(offered.values()))[0].right
    places = [(i, j) for i, j in combinations(range(len(texts)), 2) if can_be_told_apart((answers[i],), (answers[j],))]
    places.sort(key=lambda place: -(confusion + confusion.T)[place])
    return [(texts[later], texts[earlier]) for earlier, later in places[:_CONFUSED_PAIRS] or [(0, 1)]]


def _by_counterfactual(setup: Setup) -> Contrasts:
    examples = setup.text_task.examples
    groups: dict[str, list[list[Comparand]]] = {}
    for split, count in PROMPTS.items():
        groups[split] = [[], []]
        for row in setup.encoded.sample(split, count, lambda row: examples[row.example].counterfactual is not None):
            text, other_answer = examples[row.example].counterfactual or ("", "")
            if row.wrong or other_answer:
                answers = [row.right[0], row.wrong[0] if row.wrong else setup.tokenizer.answer(text, other_answer)[0]]
                groups[split][0].append(_comparand(row.prompt, answers, row.example))
                groups[split][1].append(_comparand(setup.tokenizer.prompt(text, bos=setup.bos), answers, row.example))
        if not groups[split][0]:
            raise RasteerError(
                f"No {split} row of {setup.task.name} has a counterfactual and a wrong answer. Add some."
            )
    prompts, counterfactuals = groups["train"]
    sides = ["prompts"] * len(prompts) + ["counterfactuals"] * len(counterfactuals)
    signs = np.repeat([[1.0, -1.0], [-1.0, 1.0]], len(prompts), 0)
    return Contrasts([(RIGHT_ANSWER, WRONG_ANSWER)], groups, prompts + counterfactuals, sides, signs)
