"""What an experiment found."""

from dataclasses import dataclass, field

import pandas as pd

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.setup import Result
from rasteer_core.experiments import words as view
from rasteer_core.tasks.task import FORCED_CHOICE, TOP_1, accuracy_name

_SIZES = "Prompts behind each figure: "
# With fewer, even a perfect score has a 95% interval that is about 30 points wide or more.
_TOO_FEW = 10


@dataclass(frozen=True, eq=False, repr=False)
class Finding(Displayed, Result):
    """An experiment's result.

    Attributes:
        table: A row for each series and sub-task, with a 95% interval.
        details: Further tables, by name.
        notes: How it was run.
        measure: What the table's `accuracy` column is a share of.
        sentence: The result in words: the headline, and then the numbers.
        answer: To the experiment's question: "yes", "no" or "cannot tell". A sweep asks none, and has None.
        headline: The answer in one sentence.

    >>> list(study.sweep(top_k=[2], scale=1.5).table)
    ['series', 'top_k', 'scale', 'subtask', 'accuracy', 'low', 'high', 'n']
    """

    table: pd.DataFrame
    details: dict[str, pd.DataFrame] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    measure: str = "Test accuracy"
    sentence: str = ""
    answer: str | None = None
    headline: str = ""

    summary = view.finding_summary
    charts = view.finding_charts

    @property
    def numbers(self) -> str:
        """The sentence after its headline."""
        return self.sentence.removeprefix(self.headline).strip()

    def __post_init__(self) -> None:
        if self.measure == "Test accuracy" and "accuracy" in self.table:
            object.__setattr__(self, "measure", accuracy_name("Test", measure_of(self.table)))
        if "n" in self.table and not any(note.startswith(_SIZES) for note in self.notes):
            self._add_sizes(int(self.table["n"].min()), int(self.table["n"].max()))

    def _add_sizes(self, fewest: int, most: int) -> None:
        """From the table itself, so they are the sizes that were used, in a stored finding too."""
        span = f"{fewest:,}" if fewest == most else f"{fewest:,} to {most:,}"
        object.__setattr__(self, "notes", [*self.notes, f"{_SIZES}{span}."])
        if most < _TOO_FEW and self.sentence:
            caution = (
                f" With only {span} to a sub-task, these figures are too uncertain to rank or to rule anything out."
            )
            object.__setattr__(self, "sentence", self.sentence + caution)


def measure_of(table: pd.DataFrame) -> str:
    """A table of forced choices has top-1 accuracy beside them."""
    return FORCED_CHOICE if "top1" in table else TOP_1
