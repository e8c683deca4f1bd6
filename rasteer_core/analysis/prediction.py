"""What the model says next on one prompt, and by what margin."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from rasteer_core.backend.packing import Tokens
from rasteer_core.display import token_label
from rasteer_core.errors import RasteerError
from rasteer_core.tasks.brackets import expected_closers
from rasteer_core.workbench import Result, Workbench

_TOP_TOKENS = 5
_MOST_CANDIDATES = 6


@dataclass(frozen=True)
class Question:
    tokens: Tokens
    expected: int | None
    warnings: list[str]


@dataclass(frozen=True, eq=False)
class Prediction(Result):
    prompt: str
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

    @property
    def subject(self) -> str:
        return self.predicted if self.expected is None else self.expected

    @property
    def is_right(self) -> bool | None:
        return None if self.expected is None else self.top[0][0] == self.subject_id


def pose(bench: Workbench, prompt: str, expect: str | None) -> Question:
    """Tokenize the prompt, and settle the expected token: given, the task's answer, or the open brackets'."""
    tokenizer = bench.model.tokenizer
    tokens = tokenizer.prompt(prompt, bos=bench.bos)
    warnings: list[str] = []
    if expect == "":
        raise RasteerError("The expected text is empty. Give some text, or leave it out to have it inferred.")
    if expect is None and prompt in bench.task.by_prompt:
        expect = bench.task.by_prompt[prompt].answer
    elif expect is None:
        expect, warnings = expected_closers(prompt)
    if prompt[-1].isspace():
        warnings.append(
            f"The prompt ends in white space ({token_label(prompt[-1])}), which changes what comes next. "
            "Remove it unless you mean it."
        )
    if "\r" in prompt:
        warnings.append("The prompt has Windows line ends (␍), which the model sees as tokens of their own.")
    if expect is None:
        return Question(tokens, None, warnings)
    answer, joins = tokenizer.answer(prompt, expect)
    if not answer:
        raise RasteerError(f"The tokenizer has no token for {expect!r}. Expect some other text.")
    if not joins:
        warnings.append(
            f"The tokenizer would join {token_label(expect)} to the prompt's last token, so the model rarely "
            "sees it on its own here."
        )
    if len(answer) > 1:
        first = token_label(tokenizer.decode(answer[:1]))
        warnings.append(f"{token_label(expect)} takes {len(answer)} tokens. Only the first, {first}, is explained.")
    return Question(tokens, answer[0], warnings)


def margin_of(logits: Float[np.ndarray, " vocabulary"], subject: int) -> tuple[float, int]:
    """The subject's lead over its rival, the highest other token; and that rival."""
    others = logits.copy()
    others[subject] = -np.inf
    rival = int(others.argmax())
    return float(logits[subject]) - float(logits[rival]), rival


def describe(
    bench: Workbench, prompt: str, question: Question, logits: np.ndarray, watched: list[int] | None = None
) -> dict[str, Any]:
    """The fields of a Prediction."""
    tokenizer = bench.model.tokenizer
    weights = np.exp(logits - logits.max())
    probabilities = weights / weights.sum()
    near_top = np.argpartition(-logits, _TOP_TOKENS)[:_TOP_TOKENS]
    top = sorted({int(logits.argmax()), *near_top.tolist()}, key=lambda token: (-logits[token], token))
    subject = top[0] if question.expected is None else question.expected
    margin, rival = margin_of(logits, subject)
    if watched is None:
        watched = list(dict.fromkeys([*(_task_candidates(bench) or top[:4]), subject, top[0]]))

    def listed(tokens: list[int]) -> list[list[Any]]:
        return [[token, tokenizer.decode([token]), float(probabilities[token])] for token in tokens]

    return {
        "prompt": prompt,
        "tokens": tokenizer.texts(question.tokens),
        "predicted": tokenizer.decode(top[:1]),
        "expected": None if question.expected is None else tokenizer.decode([subject]),
        "rival": tokenizer.decode([rival]),
        "margin": margin,
        "warnings": question.warnings,
        "subject_id": subject,
        "rival_id": rival,
        "top": listed(top),
        "candidates": listed(watched),
    }


def _task_candidates(bench: Workbench) -> list[int]:
    """The first token of each of the task's answers, if they are few enough to show."""
    prompts = {example.answer: example.prompt for example in bench.task.examples}
    if len(prompts) > _MOST_CANDIDATES:
        return []
    return [
        token for answer, prompt in prompts.items() for token in bench.model.tokenizer.answer(prompt, answer)[0][:1]
    ]


def predict(bench: Workbench, prompt: str, scales: dict[str, float], expect: str | None = None) -> Prediction:
    """One forward. A steered prediction lists the same candidates as the unsteered one, so axes stay put."""

    def compute() -> Prediction:
        from rasteer_core.backend.inference import next_logits

        watched = [row[0] for row in predict(bench, prompt, {}, expect).candidates] if scales else None
        question = pose(bench, prompt, expect)
        logits = next_logits(bench.model, question.tokens, scales)
        return Prediction(**describe(bench, prompt, question, logits, watched))

    settings = {"prompt": prompt, "expect": expect, "scales": scales}
    return bench.cached("prediction", settings, Prediction, compute)
