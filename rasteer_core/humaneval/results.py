"""Stored HumanEval results. This module runs no code, so the dashboard may import it."""

from dataclasses import dataclass

import pandas as pd

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.engine.store.cache import model_prefix
from rasteer_core.humaneval.figures import pass_rates
from rasteer_core.text.labels import counted, listed

RESULT = "humaneval"


@dataclass(frozen=True, eq=False, repr=False)
class HumanEval(Displayed, Result):
    """Pass@1, unsteered and steered.

    Attributes:
        table: A row for each run: pass@1, its 95% interval, and the number of problems.
        grades: A row for each sample: whether it passed, and why not.

    >>> list(study.humaneval(problems="HumanEval.jsonl", limit=1, max_new_tokens=1).table)
    ['run', 'pass@1', 'low', 'high', 'problems']
    """

    table: pd.DataFrame
    grades: pd.DataFrame

    def charts(self) -> Charts:
        return {"pass@1": lambda: pass_rates(self.table)}

    def procedure(self) -> str:
        problems = counted(self.table["problems"].max(), "HumanEval problem")
        most = self.provenance.get("settings", {}).get("max_new_tokens")
        decoded = f", decoded greedily for at most {counted(most, 'token')}," if most else ""
        return (
            f"For each of {problems} (Chen et al., 2021), a completion{decoded} was run against the problem's tests "
            "in a sandbox. Pass@1 is the share that passed, with a 95% Wilson interval."
        )

    def summary(self) -> tuple[str, pd.DataFrame]:
        rates = [f"{share:.1%} {run}" for run, share in zip(self.table["run"], self.table["pass@1"], strict=True)]
        return f"Pass@1 on {counted(self.table['problems'].max(), 'problem')} is {listed(rates)}.", self.table


def stored_results(setup: Setup) -> list[HumanEval]:
    found = (setup.store.get(key, HumanEval) for key in setup.store.disk.keys(f"{model_prefix(setup.name)}{RESULT}/"))
    return [each for each in found if each and each.provenance["revision"] == setup.weights.source.revision]
