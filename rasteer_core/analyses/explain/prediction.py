"""What the model says on one prompt, as the judge found it."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.question import Ask, encode_ask
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.engine import lazy
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.judge import Decision, Judgement, NextToken
from rasteer_core.method.row import Tokens
from rasteer_core.text.labels import quoted

_TOP_TOKENS = 5
_MOST_CANDIDATES = 6


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Result):
    prompt: str
    # The prompt's, and then those that were fed. All that follows down to `candidates` is of the deciding token.
    tokens: list[str]
    predicted: str
    expected: str | None
    rival: str
    margin: float
    warnings: list[str]
    # The margin is logit(subject) − logit(rival). The subject is the expected token, or else the predicted.
    subject_id: int
    rival_id: int
    # [token id, text, probability] for the likeliest tokens, and for the candidates.
    top: list[list[Any]]
    candidates: list[list[Any]]
    _: KW_ONLY
    # These are of the whole answer. `said` is what the model says, or in a forced choice what it prefers.
    is_right: bool | None
    answer: str | None
    wrong_answer: str | None
    said: str
    whole_margin: float
    # The answer's text before the deciding token.
    fed: str = ""
    token_ids: list[int] | None = None
    in_task: bool | None = None
    expects_closers: bool = False
    forced: bool = False
    # In a chat, whether each token is the template's own.
    in_template: list[bool] | None = None
    # True only in a result of an earlier release, which left some brackets to be judged by their line.
    by_line: bool = False

    @property
    def subject(self) -> str:
        return self.predicted if self.expected is None else self.expected

    @property
    def sequence(self) -> Tokens:
        """What to run the model on, for the deciding token to come next: the prompt, and what was fed."""
        return tuple(self.token_ids or ())

    @property
    def deciding(self) -> Decision:
        """As it is after `sequence`."""
        return Decision((), self.subject_id, self.rival_id, self.margin)

    @property
    def outcome(self) -> str:
        """What the model says, as the start of a sentence."""
        said = quoted(self.said)
        if self.forced:
            return self._forced_outcome()
        if self.is_right is False:
            return f"The model says {said} instead of {quoted(self.answer or '')}"
        start = f"The model is right: it says {said}" if self.is_right else f"The model says {said}"
        if self.predicted != self.subject:
            return start
        where = "" if self.said == self.subject else f" with {quoted(self.subject)}"
        return f"{start},{where} ahead of {quoted(self.rival)} by {self.margin:.2f}"

    def _forced_outcome(self) -> str:
        right = quoted(self.answer or "")
        wrong = quoted(self.wrong_answer or "")
        whole = self.whole_margin
        words = f"In a forced choice the model takes {wrong} instead of {right}"
        if self.is_right:
            words = f"The model is right in a forced choice: it prefers {right} to {wrong} by {whole:.2f}"
        if (self.margin > 0) != self.is_right:
            pair = f"{quoted(self.subject)} over {quoted(self.rival)}"
            words += f" (the whole answers' margin is {whole:+.2f}, but that of {pair} is {self.margin:+.2f})"
        if self.predicted not in (self.subject, self.rival):
            words += f" (its likeliest token of all is {quoted(self.predicted)})"
        return words


def said_in(judgement: Judgement) -> tuple[int, ...]:
    if not judgement.row.wrong:
        return judgement.said()
    return judgement.answer if judgement.is_right else judgement.wrong_answer


def probability(step: NextToken, token: int) -> float:
    return float(np.exp(step.logits[token] - step.normaliser))


def describe(setup: Setup, ask: Ask, judgement: Judgement) -> dict[str, Any]:
    """The fields of a Prediction."""
    tokenizer = setup.tokenizer
    row, warnings, in_task, expects_closers = encode_ask(setup, ask)
    fed, subject, rival, margin = judgement.deciding
    step = judgement.steps[fed]
    near_top = np.argpartition(-np.asarray(step.logits), _TOP_TOKENS)[:_TOP_TOKENS]
    top = sorted({step.said, *near_top.tolist()}, key=lambda token: (-step.logits[token], token))
    _, right, wrong = row.after(fed)
    if row.wrong:
        shown = [*sorted(right + wrong, key=lambda token: -step.logits[token])[:_MOST_CANDIDATES], rival]
    else:
        shown = top[:4] if fed else _task_candidates(setup) or top[:4]

    def with_probabilities(tokens: list[int]) -> list[list[Any]]:
        return [[token, tokenizer.spell([token]), probability(step, token)] for token in dict.fromkeys(tokens)]

    answer = tokenizer.spell(judgement.answer)
    if len(judgement.answer) > 1:
        warnings = [
            *warnings,
            _deciding_note(answer, len(judgement.answer), *map(tokenizer.spell, ([subject], fed))),
        ]
    return {
        "prompt": ask.prompt,
        "tokens": tokenizer.texts(row.prompt + fed),
        "predicted": tokenizer.spell([step.said]),
        "expected": tokenizer.spell([subject]) if row.right else None,
        "rival": tokenizer.spell([rival]),
        "margin": margin,
        "warnings": warnings,
        "subject_id": subject,
        "rival_id": rival,
        "top": with_probabilities(top),
        "candidates": with_probabilities([*shown, subject, step.said]),
        "is_right": judgement.is_right,
        "answer": answer if row.right else None,
        "wrong_answer": tokenizer.spell(judgement.wrong_answer) if row.wrong else None,
        "said": tokenizer.spell(said_in(judgement)),
        "whole_margin": judgement.margin,
        "fed": tokenizer.spell(fed),
        "token_ids": list(row.prompt + fed),
        "in_template": tokenizer.in_template(row.prompt + fed) if setup.task.chat else None,
        "in_task": in_task,
        "expects_closers": expects_closers,
        "forced": bool(row.wrong),
    }


def _deciding_note(answer: str, length: int, token: str, fed: str) -> str:
    after = f", once the model has been fed {quoted(fed)}" if fed else ""
    return f"{quoted(answer)} takes {length} tokens. It is judged whole, and explained at {quoted(token)}{after}."


def _task_candidates(setup: Setup) -> list[int]:
    """The first token of each of the task's answers, if they are few enough to show."""
    prompts = {answer: example.prompt for example in setup.text_task.examples for answer in example.right}
    if len(prompts) > _MOST_CANDIDATES:
        return []
    return [token for answer, prompt in prompts.items() for token in setup.tokenizer.answer(prompt, answer)[0][:1]]


def watched_in(judgement: Judgement, unsteered: Prediction) -> list[list[Any]]:
    """The unsteered prediction's candidates, at its deciding token, in another run. So axes stay put under a plan."""
    step = judgement.steps[unsteered.sequence[len(judgement.row.prompt) :]]
    return [[token, text, probability(step, token)] for token, text, _ in unsteered.candidates]


def predict(setup: Setup, ask: Ask, intervention: Intervention = UNSTEERED) -> Query[Prediction]:
    def run() -> Prediction:
        judgement = lazy.judging.judge_at_once(setup.runner, encode_ask(setup, ask).row, intervention)
        fields = describe(setup, ask, judgement)
        if intervention:
            fields["candidates"] = watched_in(judgement, predict(setup, ask).compute())
        return Prediction(**fields)

    return setup.query("prediction", ask.settings(**intervention.settings), Prediction, run)
