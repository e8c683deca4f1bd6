"""What a probe is asked to read, and on which rows."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from rasteer_core.analyses.common.setup import Setup
from rasteer_core.errors import RasteerError
from rasteer_core.method.row import Row
from rasteer_core.tasks.levels import levels_by
from rasteer_core.tasks.sampling import in_turn
from rasteer_core.tasks.task import SPLITS, Example
from rasteer_core.text.labels import counted, listed, quoted, some_of

# These bound the time and the memory, however large the task.
MOST_ROWS = {"train": 432, "dev": 144, "test": 216}
MOST_CLASSES = 16
# For each class. With fewer test rows, even a perfect probe could not beat a control by more than chance.
LEAST_ROWS = {"train": 8, "dev": 2, "test": 6}
_NEEDED = f"{listed([f'{count} {split}' for split, count in LEAST_ROWS.items()])} rows"


class Labelled(NamedTuple):
    """A sample of each split in turn, and each row's class."""

    rows: list[Row]
    classes: Int[np.ndarray, " row"]
    names: list[str]
    notes: list[str]

    def within(self, split: str) -> np.ndarray:
        return np.array([row.split == split for row in self.rows])


def _labels(examples: Sequence[Example], by: str | None) -> tuple[list[str], list[str]]:
    """Each row's label, and the distinct labels in order."""
    if by is None:
        answers = [example.answer for example in examples]
        return answers, list(dict.fromkeys(answers))
    levels = levels_by(examples, by)
    return [levels.names[place] for place in levels.of_row], levels.names


def usable_classes(examples: Sequence[Example], by: str | None) -> list[str]:
    """The commonest of those with enough rows. Fewer than two are refused."""
    labels, names = _labels(examples, by)
    counts = Counter(zip(labels, (example.split for example in examples), strict=True))

    def has_enough(name: str) -> bool:
        return all(counts[name, split] >= least for split, least in LEAST_ROWS.items())

    commonest = sorted(names, key=lambda name: (not has_enough(name), -counts[name, "train"], name))
    usable = set(filter(has_enough, commonest[:MOST_CLASSES]))
    if len(usable) >= 2:
        return [name for name in names if name in usable]
    kind = "answers" if by is None else f"levels of {by}"
    having = [f"{quoted(name)} has {listed([str(counts[name, split]) for split in SPLITS])}" for name in commonest[:2]]
    only = ", and there is no other" if len(names) < 2 else ""
    raise RasteerError(f"A probe needs two {kind} with at least {_NEEDED} each. Here {'; '.join(having)}{only}.")


def labelled_sample(setup: Setup, by: str | None) -> Labelled:
    task = setup.text_task
    examples = [task.examples[row.example] for row in setup.encoded.rows]
    labels, every = _labels(examples, by)
    names = usable_classes(examples, by)
    places = zip(setup.encoded.rows, labels, strict=True)
    class_of = {row.example: names.index(label) for row, label in places if label in names}
    rows: list[Row] = []
    for split, most in MOST_ROWS.items():
        drawn = setup.encoded.sample(split, where=lambda row: row.example in class_of)
        rows += in_turn(drawn, lambda row: class_of[row.example])[:most]
    notes = []
    if left_out := [quoted(name) for name in every if name not in names]:
        notes.append(
            f"{counted(len(examples) - len(class_of), 'row')} left out, with {some_of(left_out, 4)}. "
            f"A probe takes the {MOST_CLASSES} commonest classes that have at least {_NEEDED}."
        )
    return Labelled(rows, np.array([class_of[row.example] for row in rows]), names, notes)
