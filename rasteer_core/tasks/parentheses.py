"""Nested calls that wait for their closing parentheses: the paper's template and others."""

from collections.abc import Callable, Sequence

import numpy as np

from rasteer_core.tasks.task import Example, Task, splits_in_order

Template = Callable[[int, int], str]

DEPTHS = (1, 2, 3, 4)
# Train, dev and test rows at each depth.
SIZES = (350, 150, 150)


def paper_template(depth: int, n: int) -> str:
    return f"#print the string {n}\nprint(" + "str(" * (depth - 1) + str(n)


def _nested(openers: Sequence[str], depth: int) -> str:
    return "".join(openers[:depth])


# For testing transfer only: no plan is chosen or fitted on these, or on the names they use.
UNSEEN_TEMPLATES: dict[str, Template] = {
    "other-names": lambda depth, n: f"#show the value {n}\n{_nested(['show(', 'abs(', 'int(', 'round('], depth)}{n}",
    "arguments": lambda depth, n: (
        f"#print the largest\n{_nested(['print(x, ', 'max(1, ', 'min(y, ', 'pow(2, '], depth)}{n}"
    ),
    "no-comment": lambda depth, n: paper_template(depth, n).split("\n")[1],
    "several-lines": lambda depth, n: f"#print the string {n}\nprint(\n    x,\n    " + "str(" * (depth - 1) + str(n),
}

_NAMES = ("len", "float", "list", "repr", "sum", "log", "sqrt", "foo", "get", "type", "range", "hash", "f")
_LEADS = ("", "result = ", "return ", "# compute it\nvalue = ", "import math\ny = ", "def main():\n    ")


def varied_template(depth: int, n: int) -> str:
    """A lead and function names drawn by the number, so that each number has a template of its own."""
    random = np.random.RandomState(n)
    openers = [f"{name}(" for name in random.choice(_NAMES, max(DEPTHS))]
    return f"{random.choice(_LEADS)}{_nested(openers, depth)}{n}"


def template_examples(template: Template, seed: int, depths: Sequence[int] = DEPTHS) -> tuple[Example, ...]:
    numbers = np.random.RandomState(seed).permutation(900) + 100
    return tuple(
        closing_example(template(depth, int(n)), depth, split, patchable=True)
        for n, split in zip(numbers, splits_in_order(SIZES), strict=False)
        for depth in depths
    )


def closing_example(prompt: str, depth: int, split: str, *, patchable: bool) -> Example:
    doubled = (prompt.replace("(", "((", 1), ")" * (depth + 1)) if patchable else None
    return Example(prompt, ")" * depth, f"{depth}-paren", split, doubled, factors=(("depth", depth),))


def parentheses_task(seed: int) -> Task:
    return Task("parentheses", template_examples(paper_template, seed), long_answers="refuse")


def deep_task(seed: int) -> Task:
    return Task("deep-parentheses", template_examples(paper_template, seed, (5, 6, 7, 8)))


def unseen_template_task(name: str, seed: int) -> Task:
    return Task(name, template_examples(UNSEEN_TEMPLATES[name], seed))
