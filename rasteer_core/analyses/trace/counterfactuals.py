"""Choose the counterfactual that one prompt is traced against."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rasteer_core.analyses.common.pairs import open_parentheses, side_by_side, without_opener
from rasteer_core.analyses.common.question import Ask, encode_ask
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.trace.scores import MOST_TOKENS
from rasteer_core.engine import lazy
from rasteer_core.errors import RasteerError, require_type
from rasteer_core.intervention import Intervention
from rasteer_core.method.pair import Pair
from rasteer_core.method.row import Row, can_be_told_apart, shared_start
from rasteer_core.tasks.brackets import expected_closers
from rasteer_core.text.labels import counted, listed

# A change that moves the margin by less moves the odds of the two tokens by under 30%.
LEAST_CHANGE = 0.25
TYPED = "typed"
FROM_ROW = "row"
BRACKET = "bracket"


@dataclass(frozen=True)
class Change:
    """What the user chose to change: the whole text, or the open bracket at one position, or neither."""

    counterfactual: str | None = None
    bracket: int | None = None

    def __post_init__(self) -> None:
        require_type("The counterfactual", self.counterfactual, str | None, "one text")
        require_type("The bracket", self.bracket, int | None, "a token's position")
        if self.counterfactual == "":
            raise RasteerError("The counterfactual is empty. Give some text, or leave it out to have one chosen.")
        if self.counterfactual is not None and self.bracket is not None:
            raise RasteerError("Give a counterfactual or a bracket to change, and not both.")


class Offer(NamedTuple):
    # As the model is given it.
    text: str
    origin: str
    row: Row

    @property
    def start(self) -> int:
        return len(shared_start(self.row.prompt, self.row.counterfactual or ()))


class Choice(NamedTuple):
    offer: Offer
    pair: Pair
    counterfactual_margin: float
    # The positions of all the brackets that could be changed.
    brackets: list[int]


def choose(setup: Setup, ask: Ask, change: Change, steering: Intervention) -> Choice:
    """Unless the user chose, it is the first on offer that lowers the margin, or else that moves it at all."""
    row = encode_ask(setup, ask).row
    brackets = _without_a_bracket(setup, ask.prompt, row)
    offers = _usable(setup, row, _asked_for(setup, ask.prompt, row, change, brackets))
    pairs, margins = lazy.pairing.pair_up(setup.runner, [offer.row for offer in offers], steering)
    lost = margins[0] - margins[1]
    chosen = int(np.argmax(lost >= LEAST_CHANGE if lost.max() >= LEAST_CHANGE else lost <= -LEAST_CHANGE))
    near = [offer.start for offer in brackets if _is_near(offer)]
    return Choice(offers[chosen], pairs[chosen], float(margins[1, chosen]), list(dict.fromkeys(near)))


def passed_over(setup: Setup, ask: Ask, change: Change, taken: Offer) -> list[str]:
    """A warning, where the user's file has a counterfactual for this prompt and a bracket was changed instead."""
    example = setup.text_task.by_prompt.get(ask.prompt)
    has_own = setup.task.patching_settings and example and example.counterfactual
    if not has_own or change != Change() or taken.origin == FROM_ROW:
        return []
    return ["This row's own counterfactual has another length or does not lower the margin, so a ( was changed."]


def _asked_for(setup: Setup, prompt: str, row: Row, change: Change, brackets: list[Offer]) -> list[Offer]:
    if (typed := change.counterfactual) is not None:
        given = Ask(typed).on(setup.task).prompt
        return [_offer(setup, row, setup.typed(given), expected_closers(given)[0], TYPED)]
    if change.bracket is not None:
        if chosen := [offer for offer in brackets if offer.start == change.bracket]:
            return chosen
        others = f" Choose from {listed([str(offer.start) for offer in brackets])}." if brackets else ""
        raise RasteerError(f"Position {change.bracket} holds no open ( that can be changed.{others}")
    example = setup.text_task.by_prompt.get(prompt)
    own = [_offer(setup, row, *example.counterfactual, FROM_ROW)] if example and example.counterfactual else []
    # A built-in bracket task's own is the paper's doubled bracket, or changes several tokens.
    return own + brackets if setup.task.patching_settings else brackets or own


def _without_a_bracket(setup: Setup, prompt: str, row: Row) -> list[Offer]:
    """The outermost first."""

    def encode(text: str) -> tuple[int, ...]:
        return setup.tokenizer.encode(setup.typed(text), bos=setup.bos)

    texts = [without_opener(prompt, index, encode) for index in open_parentheses(prompt)[-MOST_TOKENS:]]
    return [_offer(setup, row, setup.typed(text), expected_closers(text)[0], BRACKET) for text in texts if text]


def _offer(setup: Setup, row: Row, text: str, answer: str | None, origin: str) -> Offer:
    """Unless the row has a rival, that is the counterfactual's answer: it is what a cut moves towards."""
    row = replace(row, counterfactual=setup.tokenizer.encode(text, bos=setup.bos))
    if answer and row.right and not (row.wrong or row.rival):
        rival = setup.tokenizer.answer(text, answer)[0]
        row = replace(row, rival=rival) if can_be_told_apart(row.right, (rival,)) else row
    return Offer(text, origin, row)


def _is_near(offer: Offer) -> bool:
    return len(offer.row.prompt) - offer.start - 1 <= MOST_TOKENS


def _usable(setup: Setup, row: Row, offers: list[Offer]) -> list[Offer]:
    """It refuses before any forward, with the reason that the last on offer will not do."""
    length = len(row.prompt)
    remedy = f"Give a counterfactual that differs from the prompt and has its {counted(length, 'token')}"
    refusal = f"This prompt has no counterfactual in the task, and no open ( that can become +. {remedy}."
    usable = []
    for offer in offers:
        other = offer.row.counterfactual or ()
        if len(other) != length:
            both = side_by_side(setup.tokenizer, row.prompt, other)
            refusal = f"The counterfactual has {counted(len(other), 'token')}. {remedy}:\n{both}"
        elif other == row.prompt:
            refusal = f"The counterfactual is the prompt itself. {remedy}."
        elif not _is_near(offer):
            refusal = (
                f"{length - offer.start - 1:,} tokens follow the first that is changed, and a trace takes at most "
                f"{MOST_TOKENS}. Change a later token, or shorten the prompt's end."
            )
        else:
            usable.append(offer)
    if not usable:
        raise RasteerError(refusal)
    return usable
