"""The answer to HumanEval's question. It runs generated code, so the run has a command of its own."""

import pandas as pd

from rasteer_core.experiments.answering import Claim, in_points, shares_of
from rasteer_core.experiments.comparison import CANNOT_TELL, Estimate, is_ahead, lead_of
from rasteer_core.experiments.series import BASELINE
from rasteer_core.text.labels import counted

QUESTION = "Does the plan harm the model's programming, on HumanEval's problems?"


def answer(table: pd.DataFrame) -> tuple[str, str]:
    """The headline and the numbers of one stored run."""
    claim = Claim(
        "the plan harms the model's programming", "the plan does little or no harm to the model's programming"
    )
    rates = {run: Estimate(*rate) for run, *rate in table[["run", "pass@1", "low", "high"]].to_numpy().tolist()}
    numbers = (
        f"Solved at the first try, of {counted(table['problems'].max(), 'problem')}: {shares_of(rates, list(rates))}."
    )
    if "steered" not in rates:
        return claim.headline(CANNOT_TELL), f"{numbers} This run had no plan."
    change = in_points(lead_of(rates["steered"], rates[BASELINE]))
    return claim.headline(is_ahead(rates[BASELINE], rates["steered"])), f"{numbers} The change is {change}."
