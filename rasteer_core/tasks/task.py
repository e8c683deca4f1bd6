"""A task is data: prompts, their answers, and the sub-task and split of each."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

from rasteer_core.errors import RasteerError
from rasteer_core.text.labels import counted

SPLITS = ("train", "dev", "test")
SPLIT_NAMES = {split: split for split in SPLITS} | dict.fromkeys(("val", "valid", "validation"), "dev")
# Every row, whatever its split.
ALL = "all"
ONLY_SUBTASK = "all"
# A scan holds numbers for each neuron and candidate, and for each prompt, head and sub-task.
MAX_SUBTASKS = 100
MAX_CANDIDATES = 5000
# The two measures of accuracy.
TOP_1 = "top-1"
FORCED_CHOICE = "forced choice"
# How an answer that was given as a token id is written, until `model_text.as_text` decodes it.
TOKEN_ID = "<token {}>"

# A role, such as "user", and what it says.
Message = tuple[str, str]
Level = str | int | float
Factors = tuple[tuple[str, Level], ...]


@dataclass(frozen=True)
class Example:
    prompt: str
    answer: str
    subtask: str
    split: str
    # A prompt to patch activations from, and its own answer if that is known.
    counterfactual: tuple[str, str] | None = None
    other_answers: tuple[str, ...] = ()
    # With any of these, the row is a forced choice.
    wrong: tuple[str, ...] = ()
    # Where the user finds it, such as "row 7".
    place: str = field(default="", compare=False)
    # What a user may type for this row, where a template or shots made its prompt from less.
    own_texts: tuple[str, ...] = field(default=(), compare=False)
    # What else is known of the row, as pairs of a name and a level. A factor's levels are all numbers or all texts.
    factors: Factors = field(default=(), compare=False)
    # In a chat task, the whole conversation, unless that is just the prompt as the user's turn.
    messages: tuple[Message, ...] = ()

    @property
    def right(self) -> tuple[str, ...]:
        return (self.answer, *self.other_answers)

    @property
    def offered(self) -> tuple[str, ...]:
        return self.right + self.wrong

    def with_answers(self, change: Callable[[str], str]) -> Self:
        """The row with `change` applied to every right and wrong answer."""
        first, *others = map(change, self.right)
        return replace(self, answer=first, other_answers=tuple(others), wrong=tuple(map(change, self.wrong)))

    def conversation(self, last_words: str | None = None) -> tuple[Message, ...]:
        """The row as a chat. `last_words`, such as a counterfactual, take the place of the user's last turn."""
        messages = list(self.messages or [("user", self.prompt)])
        if last_words is not None:
            messages[max(turn for turn, (role, _) in enumerate(messages) if role == "user")] = ("user", last_words)
        return tuple(messages)


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    examples: tuple[Example, ...]
    # What to do with an answer of several tokens: score each token, refuse the model, or drop the example.
    long_answers: Literal["score", "refuse", "drop"] = "score"
    # Train, dev and test sizes, for a task that holds spare examples to make up for dropped ones.
    quota: tuple[int, int, int] | None = None
    # How many heads are steered where one number has to stand for the method.
    usual_top_k: int = 20
    # Things the user should know, as plain text.
    notes: tuple[str, ...] = ()
    # For a user's table, the column that each role was read from.
    columns: dict[str, str] = field(default_factory=dict)
    # Whether prompts go through the model's chat template.
    chat: bool = False
    # Those of `add_space`, `template`, `shots` and `own_shots` that were set for it.
    options: dict[str, Any] = field(default_factory=dict)
    # Whether its rows are in a drawn order, as a built-in task's are. See `sampling`.
    is_drawn: bool = True
    # Whether its answers were taken for token ids from a column's name alone. See `token_ids`.
    has_unasked_ids: bool = False
    # What earlier releases may have made of the same file, so that what they stored is found.
    as_released: Callable[[], list["Task"]] = field(default=list, repr=False)

    @cached_property
    def identity(self) -> str:
        """Equal only for tasks that are equal in everything. The fingerprint holds just what every result uses."""
        return _digest(repr(self))

    @cached_property
    def subtasks(self) -> list[str]:
        return list(dict.fromkeys(example.subtask for example in self.examples))

    @cached_property
    def rows_of(self) -> dict[str, list[Example]]:
        """By prompt, and by their own texts. Rows that offer different answers may share one."""
        rows: dict[str, list[Example]] = {}
        for example in self.examples:
            for text in dict.fromkeys((example.prompt, *example.own_texts)):
                rows.setdefault(text, []).append(example)
        return rows

    @cached_property
    def by_prompt(self) -> dict[str, Example]:
        """The first row with each prompt."""
        return {prompt: rows[0] for prompt, rows in self.rows_of.items()}

    @cached_property
    def answers(self) -> list[str]:
        return list(dict.fromkeys(answer for example in self.examples for answer in example.right))

    @cached_property
    def measure(self) -> str:
        return FORCED_CHOICE if any(example.wrong for example in self.examples) else TOP_1

    @cached_property
    def has_counterfactuals(self) -> bool:
        return any(example.counterfactual for example in self.examples)

    @property
    def has_token_ids(self) -> bool:
        return "answer_id" in self.columns or "wrong_id" in self.columns

    @property
    def needs_tokenizer(self) -> bool:
        """Whether its texts are not yet those that the model is given. See `model_text`."""
        return self.chat or self.has_token_ids

    @cached_property
    def factors(self) -> list[str]:
        return list(dict.fromkeys(name for example in self.examples for name, _ in example.factors))

    @cached_property
    def factor_settings(self) -> dict[str, str]:
        """For the cache key of whatever groups by a factor, since the fingerprint leaves factors out."""
        return {"factors": _digest([example.factors for example in self.examples])} if self.factors else {}

    @cached_property
    def fingerprint(self) -> str:
        """A row with one answer and no wrong ones counts as it always has, so its cached results are found."""
        rows = [
            (
                e.prompt,
                e.answer,
                e.subtask,
                e.split,
                *((e.other_answers, e.wrong) if e.other_answers or e.wrong else ()),
            )
            for e in self.examples
        ]
        form = [self.chat, [example.messages for example in self.examples]] if self.needs_tokenizer else []
        return _digest([rows, self.long_answers, self.quota, *form])

    @cached_property
    def description(self) -> dict[str, Any]:
        """For a provenance, outside the cache key. `prompts` is the same however the rows are ordered or split."""
        prompts = sorted({(example.own_texts or (example.prompt,))[-1] for example in self.examples})
        sizes = {split: len(self.split(split)) for split in SPLITS}
        # A task with a quota holds spare rows, and how many are used depends on the tokenizer.
        rows = {} if self.quota else {"rows": sizes}
        return {"measure": self.measure, **rows, "chat": self.chat, **self.options, "prompts": _digest(prompts)}

    @cached_property
    def patching_settings(self) -> dict[str, str]:
        """For the cache key of whatever patches. A built-in task's counterfactuals follow from its prompts."""
        is_given = "counterfactual" in self.columns
        return {"counterfactuals": _digest([e.counterfactual for e in self.examples])} if is_given else {}

    @property
    def outline(self) -> str:
        sizes = ", ".join(f"{len(self.split(split)):,} {split}" for split in SPLITS)
        return f"{sizes} rows, in {counted(len(self.subtasks), 'sub-task')}. Accuracy is {self.measure}."

    def split(self, name: str) -> list[Example]:
        return [example for example in self.examples if name in (example.split, ALL)]

    def require_split(self, name: str) -> None:
        if not self.split(name):
            raise RasteerError(
                f"{self.name} has no {name} rows, which this needs. A saved plan can be evaluated on it, with --plan. "
                "To have its rows split for you, give --columns split="
            )


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def splits_in_order(sizes: Iterable[int]) -> list[str]:
    """A split for each row, given how many rows train, dev and test have."""
    return [split for split, size in zip(SPLITS, sizes, strict=True) for _ in range(size)]


def accuracy_name(split: str, measure: str) -> str:
    return f"accuracy on all rows ({measure})" if split == ALL else f"{split} accuracy ({measure})"
