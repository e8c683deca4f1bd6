"""A close look at one head or neuron."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.parts import by_component
from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.explain import passes as explain_passes
from rasteer_core.analyses.explain.explanation import Explanation, explain, sensitivity
from rasteer_core.analyses.inspect import words as view
from rasteer_core.components import Component
from rasteer_core.engine import lazy
from rasteer_core.errors import OutOfMemoryError
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.reading import FILTER_RANK
from rasteer_core.method.row import Row

_SHOWN_TOKENS = 10
_SHOWN_CANDIDATES = 8
# The scales at which the margin is measured.
DOSES = tuple(step / 4 for step in range(13))


@dataclass(frozen=True, eq=False, repr=False)
class Inspection(Displayed, Result):
    """One head or neuron on one prompt. The margin is always between the same two tokens.

    Attributes:
        part: Its direct effect: what it writes to the margin itself.
        sensitivity: ∂margin/∂scale, with paths through later layers.
        total_effect: The margin, less what it becomes without the component.
        margins: The margin at scales from 0 to 3, from real forwards.
        promotes, suppresses: The top and bottom tokens of its lens logits, or of a neuron's static projection.
        through: How every part changes when its scale is multiplied by 1.5. They sum to the margin's change.
        fed_by: The gradient of its part with respect to each earlier head's and MLP's scale.
        attention: For a head, token × token.
        sources: For a head, its part by the token that it was read from.

    >>> study.inspect("L1H1", "print(str(42").margins["scale"].tolist()[:3]
    [0.0, 0.25, 0.5]
    """

    top: pd.DataFrame
    bottom: pd.DataFrame
    direct_effect: float
    total_effect: float
    attention: Any = None
    candidates: pd.DataFrame | None = None
    tokens: list[str] | None = None
    in_template: list[bool] | None = None
    sensitivity: float | None = None
    margins: pd.DataFrame | None = None
    through: pd.DataFrame | None = None
    fed_by: pd.DataFrame | None = None
    sources: list[float] | None = None
    warnings: list[str] = field(default_factory=list)

    summary = view.inspection_summary
    charts = view.inspection_charts

    @property
    def name(self) -> str:
        return self.provenance["settings"]["component"]

    @property
    def part(self) -> float:
        return self.direct_effect

    @property
    def promotes(self) -> pd.DataFrame:
        return self.top

    @property
    def suppresses(self) -> pd.DataFrame:
        return self.bottom

    @property
    def is_dual_sign(self) -> bool:
        """It promotes one candidate when its activation is positive and another when it is negative."""
        table = self.candidates
        return table is not None and bool(table["near_top"].any() and table["near_bottom"].any())


def inspect(setup: Setup, component: Component, ask: Ask, active: Intervention = UNSTEERED) -> Query[Inspection]:
    def run() -> Inspection:
        runner = setup.runner
        name = component.name
        explanation = explain(setup, ask, active).compute()
        tokens = tuple(explanation.token_ids or ())
        deciding = explanation.deciding
        logits, attention = explain_passes.explaining.read_component(runner, tokens, active, component)
        order = np.argsort(-logits, kind="stable")
        doses = [(tokens, active.with_scales({name: dose})) for dose in DOSES]
        margins = lazy.forward.read_logits(runner, doses, lambda _, dosed: deciding.margin_in(dosed))
        measured: dict[str, Any] = {"warnings": explanation.warnings}
        try:
            measured["sensitivity"] = sensitivity(setup, ask, active).compute().of(component)
            feeding = _by_layer(
                *explain_passes.explaining.sensitivities(runner, tokens, active, deciding, component).values()
            )
            measured["fed_by"] = feeding[(feeding["value"] != 0) & (feeding["opens"] != name)].reset_index(drop=True)
        except OutOfMemoryError as error:
            measured["warnings"] = [
                *explanation.warnings,
                f"There is no sensitivity, and nothing on what feeds it. {error}",
            ]
        if component.kind == "neuron":
            measured["candidates"] = _candidate_table(setup, logits)
        elif explanation.head_sources is not None:
            measured["sources"] = explanation.head_sources[component.layer, component.number].tolist()
        return Inspection(
            top=_token_table(setup, order[:_SHOWN_TOKENS], logits),
            bottom=_token_table(setup, order[: -_SHOWN_TOKENS - 1 : -1], logits),
            direct_effect=explanation.part(component),
            total_effect=explanation.margin - margins[0],
            attention=attention,
            tokens=explanation.tokens,
            in_template=explanation.in_template,
            margins=pd.DataFrame({"scale": DOSES, "margin": margins}),
            through=_changes(setup, explanation, active.multiplied([name], view.NUDGE)),
            **measured,
        )

    settings = ask.settings(component=component.name, **(active.settings if active else {}))
    return setup.query("inspection", settings, Inspection, run)


def _changes(setup: Setup, before: Explanation, nudged: Intervention) -> pd.DataFrame:
    """How every part of the margin between the same two tokens changes."""
    row = Row(tuple(before.token_ids or ()), ((before.subject_id,),), rival=(before.rival_id,))
    after, parts, _ = explain_passes.explaining.judge_with_parts(setup.runner, row, nudged)
    table = _by_layer(parts.heads - before.heads, parts.neurons - before.neurons).rename(columns={"value": "change"})
    # What is left is the embedding and the biases, which change only as the norms' divisors do, and any logit cap.
    table.loc[len(table)] = ("the rest", after.deciding.margin - before.margin - table["change"].sum(), "")
    return table


def _by_layer(heads: np.ndarray, neurons: np.ndarray) -> pd.DataFrame:
    """Each head, and each MLP as the sum of its neurons, largest first. An MLP `opens` its largest neuron."""
    table = by_component(heads, "head")
    rows = [*zip(table["name"], table["value"], table["name"], strict=True)]
    for layer, values in enumerate(neurons):
        loudest = Component(layer, "neuron", int(np.abs(values).argmax()))
        rows.append((f"MLP{layer}", float(values.sum(dtype=np.float64)), loudest.name))
    return pd.DataFrame(sorted(rows, key=lambda row: -abs(row[1])), columns=["name", "value", "opens"])


def _token_table(setup: Setup, tokens: Any, logits: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"token": setup.tokenizer.texts(list(tokens)), "logit": logits[tokens]})


def _candidate_table(setup: Setup, logits: np.ndarray) -> pd.DataFrame:
    tokens = setup.encoded.candidates
    if len(tokens) > _SHOWN_CANDIDATES:
        ordered = sorted(tokens, key=lambda token: -logits[token])
        tokens = ordered[: _SHOWN_CANDIDATES // 2] + ordered[-_SHOWN_CANDIDATES // 2 :]
    return _token_table(setup, tokens, logits).assign(
        near_top=[(logits > logits[token]).sum() < FILTER_RANK for token in tokens],
        near_bottom=[(logits < logits[token]).sum() < FILTER_RANK for token in tokens],
    )
