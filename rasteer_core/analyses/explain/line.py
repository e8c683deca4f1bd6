"""The greedy continuation of a prompt with open brackets, to the end of its statement."""

from collections.abc import Sequence
from dataclasses import dataclass

from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.steer.generation import complete_all
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.tasks.brackets import expected_closers, line_balances, line_outcome
from rasteer_core.text.labels import quoted

LINE_TOKENS = 16


@dataclass(frozen=True)
class FinishedLine(Result):
    text: str
    balanced: bool
    # It closed the wrong bracket, or ended the statement with some open. A line that is neither was cut short.
    broken: bool

    @property
    def ending(self) -> str:
        """The text and what became of the brackets, for a sentence."""
        if self.balanced:
            return f"{quoted(self.text)}, which balances"
        return f"{quoted(self.text)}, which {'does not balance' if self.broken else 'leaves brackets open'}"


def has_open_brackets(prompt: str) -> bool:
    return expected_closers(prompt)[0] is not None


def finish_lines(
    setup: Setup, prompts: Sequence[str], intervention: Intervention, guard: bool = False
) -> list[FinishedLine]:
    def is_settled(prompt: str, text: str) -> bool:
        return line_outcome(prompt, text) is not None

    texts = zip(prompts, complete_all(setup, prompts, intervention, LINE_TOKENS, is_settled, guard), strict=True)
    return [
        FinishedLine(text, line_balances(prompt, text), line_outcome(prompt, text) is False) for prompt, text in texts
    ]


def line(setup: Setup, prompt: str, intervention: Intervention = UNSTEERED) -> Query[FinishedLine]:
    settings = {"prompt": prompt, **intervention.settings}
    return setup.query("line", settings, FinishedLine, lambda: finish_lines(setup, [prompt], intervention)[0])
