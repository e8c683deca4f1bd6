"""What each token of a prompt is to the task, so that attention can be summed over prompts that differ."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from rasteer_core.tasks.brackets import read_brackets
from rasteer_core.text.labels import token_label

FIRST = "the first token"
LAST = "the last token"
OTHER = "other tokens"
_NAME = re.compile(r"[^\W\d]\w*(?=\()")
_COMMON_TOKENS = 8
_FURTHEST = 8


def roles_in(prompts: Sequence[Sequence[str]], are_brackets: bool) -> list[list[str]]:
    """A role for each token of each prompt. Without brackets it is a common token's text, or else its distance."""
    counts = Counter(token for tokens in prompts for token in set(tokens[1:-1]))
    common = {token for token, count in counts.most_common(_COMMON_TOKENS) if count >= len(prompts) / 4}
    roles = [_bracket_roles(tokens) if are_brackets else _plain_roles(tokens, common) for tokens in prompts]
    return [[FIRST, *inner[1:-1], LAST][-len(inner) :] for inner in roles]


def _plain_roles(tokens: Sequence[str], common: set[str]) -> list[str]:
    roles = []
    for distance, token in zip(range(len(tokens) - 1, -1, -1), tokens, strict=True):
        by_distance = f"{distance} before the last" if distance <= _FURTHEST else OTHER
        roles.append(f"the token {token_label(token)}" if token in common else by_distance)
    return roles


def _bracket_roles(tokens: Sequence[str]) -> list[str]:
    text = "".join(tokens)
    brackets = read_brackets(text)
    # A token with characters of several roles takes the first.
    places = {
        "the innermost open bracket": set(brackets.open[-1:]),
        "an outer open bracket": set(brackets.open[:-1]),
        "a closed bracket": set(brackets.closed),
        "a name": {place for name in _NAME.finditer(text) for place in range(*name.span())},
    }
    spans = (range(end - len(token), end) for token, end in zip(tokens, accumulate(map(len, tokens)), strict=True))
    return [next((role for role in places if not places[role].isdisjoint(span)), OTHER) for span in spans]
