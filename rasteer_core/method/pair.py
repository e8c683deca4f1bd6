"""A prompt and its counterfactual: an altered twin that calls for another answer. Every patch takes from one."""

from collections.abc import Iterable
from typing import NamedTuple

from rasteer_core.method.judge import Decision
from rasteer_core.method.row import Tokens, shared_start
from rasteer_core.replacement import Replacement, Run, Site, onwards


class Pair(NamedTuple):
    """Both go up to the deciding token, so they end in the same first tokens of an answer, if it has several."""

    clean: Tokens
    counterfactual: Tokens
    deciding: Decision

    @property
    def shared(self) -> int:
        """Before the first token that differs, every run computes the same."""
        return len(shared_start(self.clean, self.counterfactual))

    @property
    def lines_up(self) -> bool:
        return len(self.clean) == len(self.counterfactual)

    def patch(self, sites: Iterable[Site], positions: range | None = None) -> Replacement:
        """These sites take their counterfactual values: by default, at every position that has one."""
        fed = self.deciding.fed
        prompt = self.clean[: len(self.clean) - len(fed)]
        counterfactual = self.counterfactual[: len(self.counterfactual) - len(fed)]
        return patch(sites, prompt, counterfactual, positions).after(fed)


def patch(sites: Iterable[Site], prompt: Tokens, counterfactual: Tokens, positions: range | None = None) -> Replacement:
    """Two prompts of one length line up token by token. Others line up at their last token alone."""
    shift = len(counterfactual) - len(prompt)
    first = len(prompt) - 1 if shift else len(shared_start(prompt, counterfactual))
    return Replacement(tuple(sites), Run(counterfactual, shift), onwards(first) if positions is None else positions)
