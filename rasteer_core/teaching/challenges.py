"""Lines that fool the count: their twins and routes, and the challenges that the model itself marks."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from rasteer_core.analyses.common.query import Derivation, Query, derived
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.explain.prediction import Prediction, predict
from rasteer_core.analyses.trace.counterfactuals import Change, choose
from rasteer_core.analyses.trace.routes import Routes
from rasteer_core.analyses.trace.trace import routes
from rasteer_core.errors import OutOfMemoryError, RasteerError
from rasteer_core.intervention import UNSTEERED
from rasteer_core.tasks.brackets import read_brackets
from rasteer_core.text.labels import quoted

DECOY_LINE = 'print("a(b(c", 5'
# What may stand in a decoy's place. A trace takes the first that keeps the number of tokens.
_SIGNS = "-+*"
# In characters.
_LONG_WAY = 10


def decoys_in(prompt: str) -> list[int]:
    """Where a string or a comment has a parenthesis."""
    found = read_brackets(prompt)
    real = {*found.open, *found.closed, *found.strays}
    return [place for place, character in enumerate(prompt) if character in "()" and place not in real]


def without_decoys(prompt: str, sign: str = _SIGNS[0]) -> str:
    decoys = decoys_in(prompt)
    return "".join(sign if place in decoys else character for place, character in enumerate(prompt))


def without_distance(prompt: str) -> str:
    """Of all that follows the last open bracket, only the last word is kept, such as 5 or end=5."""
    start = read_brackets(prompt).open[-1] + 1
    return prompt[:start] + "".join(re.findall(r"[\w=.]+", prompt[start:])[-1:])


def closers_in(token: str) -> int:
    return len(token) - len(token.lstrip(")"))


def depth_of(prompt: str) -> int:
    """0 unless parentheses alone are due next."""
    found = read_brackets(prompt)
    is_code = not (found.ends_in_string or found.ends_in_comment)
    return len(found.closers) if is_code and set(found.closers) == {")"} else 0


def miscount(prediction: Prediction) -> int | None:
    """How many more it closes than are open, or None if it closes none."""
    closed = closers_in(prediction.predicted)
    return closed - depth_of(prediction.prompt) if closed else None


def what_it_does(prediction: Prediction) -> str:
    depth = depth_of(prediction.prompt)
    says = f"model says {quoted(prediction.predicted)}"
    if not depth:
        return f"The {says}. End the line in code, with only parentheses open, to test its count."
    off = miscount(prediction)
    if off is None:
        verdict = "closes nothing yet"
    elif off:
        verdict = f"closes {abs(off)} too {'many' if off > 0 else 'few'}"
    else:
        verdict = "is right"
    return f"With {depth} {'really open' if decoys_in(prediction.prompt) else 'open'}, the {says}, which {verdict}."


@dataclass(frozen=True)
class Challenge:
    task: str
    # Whether a line is of the kind that is asked for.
    allows: Callable[[str], bool]
    # 1 for too many closers, and -1 for too few.
    direction: int
    # The line without the trick. The model must get that one right, or the trick is not what fooled it.
    control: Callable[[str], str]
    # The key gives the first of these that works on the model.
    examples: tuple[str, ...]


CHALLENGES = (
    Challenge(
        "Make it close too many, in a line of your own that has only one «(» really open.",
        lambda prompt: depth_of(prompt) == 1 and prompt != DECOY_LINE,
        1,
        without_decoys,
        ("# see a(b(c\nprint(5", 'x = len("a(b(c", 175', 'print("f(g(h(x", 5'),
    ),
    Challenge(
        "Make it close too few, with a «)» that closes nothing.",
        lambda prompt: any(prompt[place] == ")" for place in decoys_in(prompt)),
        -1,
        without_decoys,
        ('print(f("a)b", 5', 'print(f("a)b)c", 5'),
    ),
    Challenge(
        "Make it close too few with no decoy, by putting a long way between the last «(» and the end.",
        lambda prompt: not decoys_in(prompt) and len(prompt) - len(without_distance(prompt)) >= _LONG_WAY,
        -1,
        without_distance,
        tuple(f"print(str({'a, b, c, d, ' * repeats}end=5" for repeats in (4, 8)),
    ),
)


class Mark(NamedTuple):
    # The model on the line's control. It is run only if the line fools the model as the challenge asks.
    control: Prediction | None = None

    @property
    def is_met(self) -> bool:
        return self.control is not None and miscount(self.control) == 0


@derived
def mark(setup: Setup, challenge: Challenge, prompt: str) -> Derivation[Mark]:
    if not (depth_of(prompt) and challenge.allows(prompt)):
        return Mark()
    off = miscount((yield from predict(setup, Ask(prompt))))
    if not off or off * challenge.direction < 0:
        return Mark()
    return Mark((yield from predict(setup, Ask(challenge.control(prompt)))))


@derived
def solution(setup: Setup, challenge: Challenge) -> Derivation[str]:
    """One of our lines that meets the challenge on this model, or nothing."""
    for prompt in challenge.examples:
        if (yield from mark(setup, challenge, prompt)).is_met:
            return prompt
    return ""


def lesson_lines() -> set[str]:
    """Every text that the lesson gives to the model, beyond its tasks' own."""
    lines = {DECOY_LINE, *(without_decoys(DECOY_LINE, sign) for sign in _SIGNS)}
    for challenge in CHALLENGES:
        lines |= {*challenge.examples, *map(challenge.control, challenge.examples)}
    return lines


@dataclass(frozen=True)
class Twin(Result):
    """What a prompt is traced against. A refusal is stored too, so that it can be told with no weights."""

    without_decoys: str | None = None
    refusal: str = ""


def _twin(setup: Setup, ask: Ask) -> Query[Twin]:
    def run() -> Twin:
        has_decoys = depth_of(ask.prompt) and decoys_in(ask.prompt)
        texts = [without_decoys(ask.prompt, sign) for sign in _SIGNS] if has_decoys else []
        for text in (*texts, None):
            try:
                choose(setup, ask, Change(text), UNSTEERED)
            except OutOfMemoryError:
                raise
            except RasteerError as error:
                refusal = str(error)
            else:
                return Twin(text)
        return Twin(refusal=refusal)

    return setup.query("twin", ask.settings(**setup.task.patching_settings), Twin, run)


@derived
def line_routes(setup: Setup, ask: Ask) -> Derivation[Routes | str]:
    """The routes from a line's decoys if it has any, or else from an open bracket; or why there are none."""
    twin = yield from _twin(setup, ask)
    if twin.refusal:
        return twin.refusal
    if twin.without_decoys and not ask.expect:
        # The rival is what a count of every parenthesis would give.
        depth = depth_of(ask.prompt)
        is_opener = ask.prompt[decoys_in(ask.prompt)[0]] == "("
        ask = Ask(ask.prompt, ")" * depth, ")" * (depth + 1 if is_opener or depth == 1 else depth - 1))
    return (yield from routes(setup, ask, Change(twin.without_decoys)))
