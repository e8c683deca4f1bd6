"""When the model counts as right, and by what margin. Whatever says so, on one prompt or on many, asks this file.

1. The model is right when greedy decoding gives all the tokens of a right answer.
2. A row with wrong answers is a forced choice. There the model is right when its best right answer is likelier than
   its best wrong one, by summed log-probability, whatever it would say.
3. A row is explained at one deciding token. With a wrong answer or a chosen rival, it is the first where the two
   differ. Otherwise it is the first that the model would not say or, if it says them all, the one with the least lead.
4. The margin there is logit(expected) − logit(rival). Unless one is chosen, the rival is the wrong answer's token, or
   else the best token that is not right. Choosing a rival never changes who is right.
5. On a typed prompt the answer is by default the closers that its brackets call for. Whenever it is those, one token
   that begins with them all and closes nothing more, such as `):`, is right too. If they take several tokens, a mistake
   is explained at the token that closes most, so that closing fewer never counts as the better choice.
6. Where closers are expected, the outcome is *right* if the model is. If not, it is *late* where the line that the
   model goes on to write balances, and otherwise *wrong*.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from rasteer_core.method.row import Row, Tokens, next_tokens, shared_start

Logits = Float[np.ndarray, " vocabulary"]
RIGHT = "right"
LATE = "late"
WRONG = "wrong"


class NextToken(NamedTuple):
    """What the model does after the prompt and some of an answer."""

    said: int
    said_among_candidates: int
    # The likeliest token that is not right.
    best_other: int
    # Of every token, or only of those that the judge reads.
    logits: Logits | Mapping[int, float]
    # What turns those into log-probabilities.
    normaliser: float


class Decision(NamedTuple):
    """The deciding token and its rival. `fed` is the part of the answer that comes before them."""

    fed: Tokens
    expected: int
    rival: int
    margin: float

    def margin_in(self, logits: Logits) -> float:
        """Between the same two tokens, in another run."""
        return float(logits[self.expected]) - float(logits[self.rival])


def read_step(
    row: Row, fed: Tokens, logits: Logits, candidates: Sequence[int] = (), keep_logits: bool = False
) -> NextToken:
    said = int(logits.argmax())
    _, right, wrong = row.after(fed)
    if not fed and row.accepts(said):
        right = (said,)
    others = logits.copy()
    others[list(right)] = -np.inf
    best_other = int(others.argmax())
    restricted = int(candidates[int(logits[candidates].argmax())]) if len(candidates) else said
    # Where every answer is one token, the normaliser cancels out of all comparisons.
    normaliser = log_sum_exp(logits) if keep_logits or len(row.prefixes) > 1 else 0.0
    read = (*right, *wrong, *next_tokens((row.rival, row.explained), fed), best_other, said)
    kept = logits if keep_logits else {token: float(logits[token]) for token in read}
    return NextToken(said, restricted, best_other, kept, normaliser)


def log_sum_exp(logits: Logits) -> float:
    return float(logits.max()) + float(np.log(np.exp(logits - logits.max()).sum()))


@dataclass(frozen=True)
class Judgement:
    row: Row
    # For each of the row's prefixes.
    steps: dict[Tokens, NextToken]

    @classmethod
    def of_one_step(cls, row: Row, logits: Logits, keep_logits: bool = False) -> "Judgement":
        """For a row whose answers are one token each, from the logits after its prompt."""
        return cls(row, {(): read_step(row, (), logits, keep_logits=keep_logits)})

    @property
    def is_right(self) -> bool | None:
        """Steps 1 and 2. It is None where nothing is expected."""
        if not self.row.right:
            return None
        return self.margin > 0 if self.row.wrong else self.says_a_right_answer()

    @property
    def margin(self) -> float:
        """By how much the model is right or wrong, whatever rival was chosen."""
        if self.row.wrong:
            return self.log_probability(self.answer) - self.log_probability(self.wrong_answer)
        return self._weakest_token().margin

    @cached_property
    def deciding(self) -> Decision:
        """Steps 3 and 4."""
        rival = self.row.rival or self.wrong_answer
        answer = self.answer
        if self.row.explained and (rival or not self.is_right):
            answer = self.row.explained
            rival = rival or self._greedy((answer,))
        fed = shared_start(answer, rival)
        if fed in (answer, rival):  # there is no rival, or it is the very token that the row accepted
            return self._weakest_token()
        return self.between(fed, [answer[len(fed)]], [rival[len(fed)]])

    def says_a_right_answer(self, among_candidates: bool = False) -> bool:
        return self.said(among_candidates) in self._right

    def said(self, among_candidates: bool = False) -> Tokens:
        """Greedy decoding, up to the end of a right answer or the first token that leaves them all."""
        return self._greedy(self._right, among_candidates)

    def _greedy(self, answers: tuple[Tokens, ...], among_candidates: bool = False) -> Tokens:
        tokens: Tokens = ()
        while tokens not in answers and next_tokens(answers, tokens):
            step = self.steps[tokens]
            tokens += (step.said_among_candidates if among_candidates else step.said,)
        return tokens

    @cached_property
    def answer(self) -> Tokens:
        """The right answer that the model comes nearest to."""
        if self.row.wrong:
            return max(self._right, key=self.log_probability)
        tokens: Tokens = ()
        while tokens not in self._right:
            tokens += (self.between(tokens, next_tokens(self._right, tokens)).expected,)
        return tokens

    @cached_property
    def wrong_answer(self) -> Tokens:
        return max(self.row.wrong, key=self.log_probability, default=())

    def log_probability(self, answer: Tokens) -> float:
        steps = (self.steps[answer[:length]] for length in range(len(answer)))
        return sum(float(step.logits[token]) - step.normaliser for step, token in zip(steps, answer, strict=True))

    def between(self, fed: Tokens, right: Sequence[int], wrong: Sequence[int] = ()) -> Decision:
        """Step 4 at one place: the best of these right tokens, against the best of the wrong ones or of all others."""
        step = self.steps[fed]
        expected = max(right, key=step.logits.__getitem__)
        rival = max(wrong, key=step.logits.__getitem__, default=step.best_other)
        return Decision(fed, expected, rival, float(step.logits[expected]) - float(step.logits[rival]))

    @cached_property
    def _right(self) -> tuple[Tokens, ...]:
        """Step 5. With nothing expected, a row accepts any token, so the margin is over the runner-up."""
        first = self.steps[()].said
        return ((first,),) if self.row.accepts(first) else self.row.right

    def _weakest_token(self) -> Decision:
        decisions = [self.between(self.answer[:length], [token]) for length, token in enumerate(self.answer)]
        unsaid = [decision for decision in decisions if self.steps[decision.fed].said != decision.expected]
        return unsaid[0] if unsaid else min(decisions, key=lambda decision: decision.margin)


def bracket_outcome(is_right: bool, line_balances: bool) -> str:
    """Step 6."""
    if is_right:
        return RIGHT
    return LATE if line_balances else WRONG
