"""What a plan changes, and what that does to accuracy, in words."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from rasteer_core.intervention import Intervention
from rasteer_core.method.intervals import fixed_and_broken, is_significant
from rasteer_core.text.labels import counted, listed, some_of

_MOST_NAMED = 4


def change_sentence(what: str, before: float, after: float, was_right: np.ndarray, is_right: np.ndarray) -> str:
    """The verb and the figures are both of the mean over sub-tasks."""
    fixed, broken = fixed_and_broken(was_right, is_right)
    verb = "had no clear effect"
    # The sign test counts prompts, so where sub-tasks differ in size it may point the other way.
    agrees = f"{before:.1%}" != f"{after:.1%}" and (fixed > broken) == (after > before)
    if is_significant(fixed, broken) and agrees:
        verb = "helped" if fixed > broken else "did harm"
    counts = f"{counted(fixed, 'prompt')} fixed, {broken:,} broken"
    return f"Steering {verb}: {what} went from {before:.1%} to {after:.1%} ({counts})."


def fall_sentences(before: Mapping[str, float], after: Mapping[str, float], by: str | None) -> list[str]:
    """A mean that rises can hide a sub-task that fell, so those are named."""
    fell = sorted((name for name in before if after[name] < before[name]), key=lambda name: after[name] - before[name])
    factor = f"{by} " if by else ""
    falls = [f"{factor}{name} ({before[name]:.1%} to {after[name]:.1%})" for name in fell]
    return [f"It fell on {some_of(falls, _MOST_NAMED)}."] if fell and len(before) > 1 else []


def against_random(steered: float, random: pd.DataFrame, plan: Intervention) -> str:
    mean = random["accuracy"].mean()
    control = f"Steering {counted(len(plan.scales), 'random component')} instead"
    kept = listed([name for name, part in (("biases", plan.biases), ("read-out", plan.readout)) if part])
    same = f", with the same {kept}," if kept else ""
    return f"{control}{same} gives {'at least as much: ' if mean >= steered else ''}{mean:.1%}."


def changed(plan: Intervention) -> str:
    """Such as "5 components and the logits of 4 tokens"."""
    by_token = [
        f"the {what}{'s' if len(tokens) > 1 else ''} of {counted(len(tokens), 'token')}"
        for what, tokens in (("logit", plan.biases), ("unembedding row", plan.readout))
        if tokens
    ]
    return listed([counted(len(plan.scales), "component"), *by_token] if plan.scales or not by_token else by_token)
