"""The effects of components over a task, in words."""

from collections.abc import Sequence

import pandas as pd

from rasteer_core.method.row import Row
from rasteer_core.text.labels import listed

_NAMES = {"patching": "patching", "sensitivity": "sensitivity", "direct": "direct effect"}


def leading_heads(heads: pd.DataFrame, by: str, where: str = "") -> str:
    """Every head counts: by its real value if it was really patched, and otherwise by its estimate."""
    real = heads["real_patching"].notna() & (by == "patching")
    values = heads[by].mask(real, heads["real_patching"]).dropna().round(2)
    errors = heads[f"{by}_error"].mask(real, heads["real_patching_error"])
    lead = f"By real patching of the largest estimates{where}" if real.any() else f"By {_NAMES[by]}{where}"
    if not values.any():
        return f"{lead}, no head moves the margin by as much as 0.01."

    def number(name: str) -> str:
        return f"{values[name]:+.2f}" + (", an estimate" if real.any() and not real[name] else "")

    helps = "no head works for the right answer"
    harms = "no head works against it"
    named = []
    if values.max() > 0:
        named.append(str(values.idxmax()))
        helps = f"among the heads {named[-1]} does most for the right answer ({number(named[-1])})"
    if values.min() < 0:
        named.append(str(values.idxmin()))
        harms = f"{named[-1]} works most against it ({number(named[-1])})"
    unsure = [name for name in named if abs(values[name]) < 2 * errors[name]]
    caution = f" The prompts are too few to be sure of {listed(unsure)}." if unsure else ""
    return f"{lead}, {helps}, and {harms}.{caution}"


def margin_notes(rows: Sequence[Row]) -> list[str]:
    rival = "the best wrong answer" if any(row.wrong for row in rows) else "the likeliest other token"
    if any(row.rival for row in rows):
        rival = f"the counterfactual's answer, or where there is none over {rival}"
    notes = [f"The margin is the right answer's lead over {rival}."]
    if any(len(row.prefixes) > 1 for row in rows):
        notes.append("An answer of several tokens is measured at its deciding token.")
    return notes
