"""How a plan does beside token biases, and how often it closes too early, in words."""

import pandas as pd

from rasteer_core.analyses.steer.evaluation import Evaluation
from rasteer_core.method.intervals import fixed_and_broken, is_significant


def against_biases(evaluation: Evaluation, biased: Evaluation) -> str:
    """The plan is called better or worse only where the prompts on which the two differ show it."""
    ours = evaluation.steered
    theirs = biased.steered
    won, lost = fixed_and_broken(theirs.correct, ours.correct)
    verdict = "about as well as the plan"
    if is_significant(won, lost) and (won > lost) == (ours.mean > theirs.mean):
        verdict = "worse than the plan" if won > lost else "better than the plan"
    return f"Token biases alone, which change no component, do {verdict}: {theirs.mean:.1%}."


def early_sentence(early: pd.DataFrame) -> str:
    places, before, after = (early[name][0] for name in ("places", "before", "after"))
    return (
        f"At {places} places in real code where a bracket is open and the code goes on, the model closes too early at "
        f"{before:.1%} unsteered and {after:.1%} steered."
    )
