"""A row: one prompt and its answers, as tokens. A typed prompt is one too."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

Tokens = tuple[int, ...]


class Position(NamedTuple):
    """A place where one token is judged. With no wrong tokens, a right one has to beat every other."""

    sequence: Tokens
    right: tuple[int, ...]
    wrong: tuple[int, ...]


@dataclass(frozen=True)
class Row:
    prompt: Tokens
    # It is empty where nothing is expected.
    right: tuple[Tokens, ...]
    # With any of these, the row is a forced choice.
    wrong: tuple[Tokens, ...] = ()
    # Only one of the prompt's own length is kept.
    counterfactual: Tokens | None = None
    # The row's place in its task, and that of its sub-task.
    example: int = 0
    subtask: int = 0
    split: str = ""
    # What the user chose to measure the margin against.
    rival: Tokens = ()
    # Whether a first token is a whole right answer, though `right` does not list it.
    accepts: Callable[[int], bool] = lambda _: False
    # The answer's tokens as they are explained, where those that are judged would mislead.
    explained: Tokens = ()

    @cached_property
    def prefixes(self) -> list[Tokens]:
        """All that the model is fed after the prompt, to judge every token of every answer."""
        answers = (*self.right, *self.wrong, self.explained)
        prefixes = (answer[:length] for answer in answers for length in range(len(answer)))
        return list(dict.fromkeys([(), *prefixes]))

    def after(self, fed: Tokens) -> Position:
        """The tokens with which each side goes on, once an answer has begun with `fed`."""
        return Position(self.prompt + fed, next_tokens(self.right, fed), next_tokens(self.wrong, fed))

    @property
    def positions(self) -> list[Position]:
        """Where components are scored: where the first right and wrong answers part, or else at each answer token."""
        answer = self.right[0]
        if not self.wrong:
            return [self.after(answer[:length]) for length in range(len(answer))]
        sequence, right, wrong = self.after(shared_start(answer, self.wrong[0]))
        # A token that goes on to answers of both sides counts for one of them only.
        right = tuple(token for token in right if token != wrong[0])
        return [Position(sequence, right, tuple(token for token in wrong if token not in right))]


def next_tokens(answers: tuple[Tokens, ...], fed: Tokens) -> tuple[int, ...]:
    length = len(fed)
    return tuple(dict.fromkeys(answer[length] for answer in answers if len(answer) > length and answer[:length] == fed))


def shared_start(one: Tokens, other: Tokens) -> Tokens:
    differing = (length for length, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return one[: next(differing, len(other))]


def can_be_told_apart(right: tuple[Tokens, ...], wrong: tuple[Tokens, ...]) -> bool:
    """If one side's tokens begin the other's, the shorter answer is the likelier whatever the model does."""
    return not any(
        answer[:length] in others
        for answers, others in ((right, set(wrong)), (wrong, set(right)))
        for answer in answers
        for length in range(1, len(answer) + 1)
    )
