"""A continuation cut up for a page: into its tokens, and around the brackets that its line leaves unmatched."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise

from rasteer_core.tasks.brackets import line_outcome, read_brackets

_PROMPT_TAIL = 300
# Stretches of text, each with whether it is a bracket that has no partner.
Stretches = list[tuple[str, bool]]


@dataclass(frozen=True)
class MarkedContinuation:
    prompt: Stretches
    tokens: list[Stretches]
    left_open: int
    strays: int


def marked_continuation(prompt: str, pieces: Sequence[str]) -> MarkedContinuation:
    """Brackets are read up to where the prompt's statement is settled, since a later line cannot mend it."""
    text = "".join(pieces)
    end = next((end for end in range(len(text)) if line_outcome(prompt, text[:end]) is not None), len(text))
    whole = prompt + text
    brackets = read_brackets(whole[: len(prompt) + end])
    strays = [position for position in brackets.strays if position >= len(prompt)]
    unmatched = {*brackets.open, *strays}

    def stretches(start: int, stop: int) -> Stretches:
        runs = groupby(range(start, stop), key=unmatched.__contains__)
        return [("".join(whole[position] for position in run), is_unmatched) for is_unmatched, run in runs]

    boundaries = accumulate(map(len, pieces), initial=len(prompt))
    tokens = [stretches(start, stop) for start, stop in pairwise(boundaries)]
    tail = stretches(max(0, len(prompt) - _PROMPT_TAIL), len(prompt))
    return MarkedContinuation(tail, tokens, len(brackets.open), len(strays))
