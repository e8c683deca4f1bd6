"""A close look at one component, in words and figures."""

from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.explain import figures as explanation
from rasteer_core.analyses.inspect import figures as component
from rasteer_core.components import Component

if TYPE_CHECKING:
    from rasteer_core.analyses.inspect.inspection import Inspection

# The factor whose effect is followed through later layers.
NUDGE = 1.5


def inspection_summary(result: "Inspection") -> tuple[str, pd.DataFrame]:
    effects = {"direct effect": result.part, "sensitivity": result.sensitivity, "total effect": result.total_effect}
    words = f"{result.name} writes {result.part:+.2f} to the margin itself"
    if result.through is not None:
        words += f", and multiplying it by {NUDGE} moves the margin by {result.through['change'].sum():+.2f}"
    return f"{words}.", pd.DataFrame([effects]).round(3)


def inspection_charts(result: "Inspection") -> Charts:
    named: Charts = {}
    if result.through is not None and result.margins is not None:
        now = result.provenance["settings"].get("scales", {}).get(result.name, 1.0)
        # Earlier parts change only with the final norm's divisor, and nothing passes through them.
        opens = dict(zip(result.through["name"], result.through["opens"], strict=True))
        place = Component.parse(opens.get(result.name, result.name))[:2]  # an MLP is where its neurons are
        is_later = [bool(name) and Component.parse(name)[:2] > place for name in result.through["opens"]]
        named["pathways"] = partial(component.pathways, result.name, result.fed_by, result.through[is_later])
        named["scale"] = partial(component.margin_by_scale, result.margins, now)
    named["tokens"] = partial(component.token_logits, result.top, result.bottom)
    if result.attention is not None and result.tokens:
        named["attention"] = partial(component.attention, result.tokens, result.attention, result.in_template)
    if result.sources is not None and result.tokens:
        named["sources"] = partial(explanation.sources, result.tokens, result.sources, result.in_template)
    return named
