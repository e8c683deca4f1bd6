"""What is asked of one prompt, and the row that it stands for."""

import threading
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from rasteer_core.analyses.common.setup import Setup
from rasteer_core.errors import RasteerError, require_type
from rasteer_core.method.row import Row, Tokens, can_be_told_apart
from rasteer_core.tasks.brackets import closes_exactly, expected_closers
from rasteer_core.tasks.encoding import Encoder
from rasteer_core.tasks.spacing import needs_space
from rasteer_core.tasks.task import Example, Task
from rasteer_core.text.labels import quoted

# No tokenizer has a token of more closers.
_LONGEST_RUN = 16


@dataclass(frozen=True)
class Ask:
    """A prompt, with the texts that the margin is between if the user chose them."""

    prompt: str
    expect: str | None = None
    against: str | None = None

    def __post_init__(self) -> None:
        require_type("The prompt", self.prompt, str, "one text")
        require_type("The expected text", self.expect, str | None, "one text")
        require_type("The rival", self.against, str | None, "one text")

    def settings(self, **more: Any) -> dict[str, Any]:
        """For a cache key. An entry stored with no rival chosen has no field for one."""
        chosen = {} if self.against is None else {"against": self.against}
        return {"prompt": self.prompt, "expect": self.expect, **chosen, **more}

    def on(self, task: Task) -> "Ask":
        """A prompt that is a row's own text gets that row's template and shots."""
        examples = _examples_meant(task, self)
        return replace(self, prompt=examples[0].prompt) if examples else self


class TypedRow(NamedTuple):
    row: Row
    warnings: list[str]
    # Whether the expected text is one of the task's answers, and whether it is the closers that are due.
    in_task: bool
    expects_closers: bool


def ask_for(task: Task, example: Example) -> Ask:
    """What to ask for this row, even if other rows share its prompt."""
    asks = [
        Ask(example.prompt),
        *(Ask(example.prompt, right, wrong) for right in example.right for wrong in example.wrong),
    ]
    return next((ask for ask in asks if _examples_meant(task, ask)[:1] == [example]), asks[-1])


def _examples_meant(task: Task, ask: Ask) -> list[Example]:
    """The rows with this prompt, those that offer the given texts first."""
    examples = task.rows_of.get(ask.prompt, [])
    return sorted(
        examples,
        key=lambda example: (ask.expect not in (None, *example.right), ask.against not in (None, *example.wrong)),
    )


def _example_for(task: Task, ask: Ask) -> Example:
    """The task's row, or one made for this prompt. Its answer is empty where nothing is expected."""
    examples = _examples_meant(task, ask)
    if not examples or ask.expect not in (None, *examples[0].right):
        return Example(ask.prompt, ask.expect or expected_closers(ask.prompt)[0] or "", "", "")
    # The expected text narrows a row to itself, unless it is there to pick that row out from others.
    if ask.expect is not None and examples[0] is task.by_prompt[ask.prompt]:
        return replace(examples[0], answer=ask.expect, other_answers=())
    return examples[0]


@cached(LRUCache(64), key=lambda setup, ask: (repr(setup), ask), lock=threading.Lock())
def encode_ask(setup: Setup, ask: Ask) -> TypedRow:
    for role, text in (("expected", ask.expect), ("rival", ask.against)):
        if text == "":
            raise RasteerError(f"The {role} text is empty. Give some text, or leave it out to have it inferred.")
    task = setup.text_task
    tokenizer = setup.tokenizer
    encoder = Encoder(tokenizer, setup.bos)
    example = _example_for(task, ask)
    if task.needs_tokenizer:
        example = replace(example, prompt=setup.typed(ask.prompt))
    row = encoder.row(example)
    if not can_be_told_apart(row.right, row.wrong):
        raise RasteerError("One of this row's answers begins with all of another's tokens, so it cannot be judged.")
    due, bracket_warnings = expected_closers(ask.prompt)
    warnings = []
    is_row = ask.prompt in task.rows_of
    if due is not None and example.right == (due,) and not row.wrong:
        row = replace(row, explained=_most_closers_first(encoder, example.prompt, row, due))
    if ask.expect is None and not is_row:
        warnings += bracket_warnings
    if ask.expect in (None, due) and not is_row:
        row = replace(row, right=tuple(dict.fromkeys(filter(None, (*row.right, row.explained)))))
        row = replace(row, accepts=lambda token: due is None or closes_exactly(due, tokenizer.decode([token])))
    if not is_row and setup.task.examples[0].own_texts:
        warnings.append("This prompt is none of the task's rows, so the task's template and shots were not applied.")
    if ask.against is not None:
        row = replace(row, rival=encoder.answer(example.prompt, row.prompt, ask.against)[0])
        if ask.expect is not None and not is_row:  # the margin is between the two texts, whatever else is right
            row = replace(row, explained=row.explained or row.right[0])
        if not can_be_told_apart(row.right, (row.rival,)):
            raise RasteerError("The rival has the same tokens as a right answer, as far as it goes. Choose another.")
    warnings += _text_warnings(encoder, row, example, ask)
    return TypedRow(row, warnings, example.answer in task.answers, example.answer == due)


def _most_closers_first(encoder: Encoder, prompt: str, row: Row, closers: str) -> Tokens:
    """The closers in the longest tokens first, if the tokenizer has them otherwise: GPT-2's five are `))` and `)))`."""
    tokens: Tokens = ()
    while closers:
        starts = (closers[:length] for length in range(min(len(closers), _LONGEST_RUN), 0, -1))
        start = next((text for text in starts if len(encoder.answer(prompt, row.prompt, text)[0]) == 1), closers)
        tokens += encoder.answer(prompt, row.prompt, start)[0]
        closers = closers.removeprefix(start)
    return () if tokens == row.right[0] or len(tokens) > len(row.right[0]) else tokens


def _text_warnings(encoder: Encoder, row: Row, example: Example, ask: Ask) -> list[str]:
    warnings = []
    prompt = example.prompt
    if ask.prompt[-1].isspace():
        warnings.append(
            f"The prompt ends in white space ({quoted(ask.prompt[-1])}), which changes what comes next. "
            "Remove it unless you mean it."
        )
    if "\r" in prompt:
        warnings.append("The prompt has Windows line ends (␍), which the model sees as tokens of their own.")
    for role, text in (("expected", example.answer), ("rival", ask.against)):
        if text and needs_space(prompt, text):
            warnings.append(f"The {role} text seems to lack its leading space. Did you mean {quoted(' ' + text)}?")
        elif text and not encoder.answer(prompt, row.prompt, text)[1]:
            warnings.append(
                f"The tokenizer would join {quoted(text)} to the prompt's last token, so the model rarely "
                "sees it on its own here."
            )
    return warnings
