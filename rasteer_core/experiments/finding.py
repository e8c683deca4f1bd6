"""What an experiment found."""

from dataclasses import dataclass, field
from functools import partial

import pandas as pd

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.common.setup import Result
from rasteer_core.experiments.figures import finding_charts
from rasteer_core.tasks.task import FORCED_CHOICE, TOP_1, accuracy_name

SIZES = "Prompts behind each figure: "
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
        design: What was done, in prose.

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
    design: str = ""

    def summary(self) -> tuple[str, pd.DataFrame]:
        """Each series' mean over sub-tasks, at each k."""
        groups = self.table.groupby(list(self.table.filter(["series", "top_k"])), sort=False)
        return self.sentence, groups[list(self.table.filter(["accuracy", "top1"]))].mean().reset_index().head(8)

    def charts(self) -> Charts:
        drawn = finding_charts(self.table, self.details, self.measure)
        return {chart.name: partial(drawn.__getitem__, index) for index, chart in enumerate(drawn)}

    def procedure(self) -> str:
        measured = f"Each figure is of one sub-task and {self._sizes} held-out cases, with a 95% Wilson interval."
        combined = " Means over sub-tasks, and their differences, have intervals by Newcombe's method."
        return f"{self.design} {measured}{combined if 'means' in self.details else ''}"

    @property
    def numbers(self) -> str:
        """The sentence after its headline."""
        return self.sentence.removeprefix(self.headline).strip()

    def __post_init__(self) -> None:
        if self.measure == "Test accuracy" and "accuracy" in self.table:
            object.__setattr__(self, "measure", accuracy_name("Test", measure_of(self.table)))
        if "n" in self.table and not any(note.startswith(SIZES) for note in self.notes):
            object.__setattr__(self, "notes", [*self.notes, f"{SIZES}{self._sizes}."])
            if self.table["n"].max() < _TOO_FEW and self.sentence:
                caution = "these figures are too uncertain to rank or to rule anything out"
                object.__setattr__(
                    self, "sentence", f"{self.sentence} With only {self._sizes} to a sub-task, {caution}."
                )

    @property
    def _sizes(self) -> str:
        """From the table itself, so they are the sizes that were used, in a stored finding too."""
        return " to ".join(f"{size:,}" for size in self.table["n"].agg(["min", "max"]).unique())


def measure_of(table: pd.DataFrame) -> str:
    """A table of forced choices has top-1 accuracy beside them. The other templates offer no choice."""
    if "top1" not in table:
        return TOP_1
    return FORCED_CHOICE if table["top1"].notna().all() else f"{FORCED_CHOICE} on the task, {TOP_1} elsewhere"
