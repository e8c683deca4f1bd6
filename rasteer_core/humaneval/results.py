"""Stored HumanEval results. This module runs no code, so the dashboard may import it."""

from dataclasses import dataclass

import pandas as pd

from rasteer_core.store.results import model_prefix
from rasteer_core.workbench import Result, Workbench

RESULT = "humaneval"


@dataclass(frozen=True, eq=False)
class HumanEval(Result):
    table: pd.DataFrame  # a row for each run: pass@1, its 95% interval, and the number of problems
    grades: pd.DataFrame  # a row for each sample: whether it passed, and why not


def stored_results(bench: Workbench) -> list[HumanEval]:
    found = (bench.store.get(key, HumanEval) for key in bench.store.disk.keys(f"{model_prefix(bench.name)}{RESULT}/"))
    return [each for each in found if each and each.provenance["revision"] == bench.engine.source.revision]
