"""Real lines from Python's standard library that end in one to four `)`, and a mix of them with templates."""

import random
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from rasteer_core.tasks.brackets import read_brackets
from rasteer_core.tasks.corpus import library_files, read_source, split_of
from rasteer_core.tasks.parentheses import (
    DEPTHS,
    SIZES,
    closing_example,
    paper_template,
    template_examples,
    varied_template,
)
from rasteer_core.tasks.sampling import in_turn
from rasteer_core.tasks.task import SPLITS, Example, Task

_CONTEXT_LINES = 2
_MOST_CHARACTERS = 200
_SIZES = dict(zip(SPLITS, SIZES, strict=True))


def _closing_lines(source: str, least_depth: int) -> Iterator[tuple[str, int]]:
    """Each line whose final run of `)` closes all that is open, with the lines before it."""
    for run in re.finditer(rf"\){{{least_depth},{max(DEPTHS)}}}$", source, re.MULTILINE):
        # After a quote or a bracket, tokenizers join the run to what is before it.
        if not source[run.start() - 1].isalnum():
            continue
        lines = source[max(0, run.start() - 3 * _MOST_CHARACTERS) : run.start()].split("\n")
        prompt = textwrap.dedent("\n".join(lines[-_CONTEXT_LINES - 1 :])).lstrip("\n")
        state = read_brackets(prompt)
        is_code = not (state.strays or state.ends_in_string or state.ends_in_comment or ">>>" in prompt)
        if is_code and state.closers == run[0] and len(prompt) <= _MOST_CHARACTERS:
            yield prompt, len(run[0])


@cache
def _library_examples() -> list[Example]:
    found: dict[str, Example] = {}
    for name, path in library_files(with_tests=True).items():
        # The library itself has hardly any deep lines, so its test suite adds those, where it is installed.
        for prompt, depth in _closing_lines(read_source(path), 1 if name in library_files() else 3):
            line = prompt.rsplit("\n", 1)[-1].strip()
            found.setdefault(line, closing_example(prompt, depth, split_of(name), patchable=False))
    return list(found.values())


def code_task(seed: int) -> Task:
    groups: dict[tuple[str, int], list[Example]] = defaultdict(list)
    for example in random.Random(seed).sample(_library_examples(), len(_library_examples())):
        groups[example.split, len(example.answer)].append(example)
    depths = [depth for depth in DEPTHS if all(groups[split, depth] for split in SPLITS)]
    examples: list[Example] = []
    for split, size in _SIZES.items():
        examples += in_turn((row for depth in depths for row in groups[split, depth][:size]), lambda row: row.answer)
    notes = [f"This Python's library has too few lines for {d}-paren." for d in DEPTHS if d not in depths]
    return Task("code", tuple(examples), notes=tuple(notes))


def mixed_task(seed: int) -> Task:
    """The paper's template, varied templates and real code in turn: what a general plan is fitted on."""
    sources = (
        template_examples(paper_template, seed),
        template_examples(varied_template, seed),
        code_task(seed).examples,
    )
    examples: list[Example] = []
    for split in SPLITS:
        lists = [[example for example in source if example.split == split] for source in sources]
        width = len(DEPTHS)
        for start in range(0, _SIZES[split] * width // len(sources), width):
            examples += [example for each in lists for example in each[start : start + width]]
    return Task("mixed", tuple(examples))
