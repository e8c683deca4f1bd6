"""A close look at one head, neuron or MLP."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.parts import Charts, by_component
from rasteer_core.analyses.common.query import Derivation, Query, derived
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.explain.explanation import Explanation, explain, sensitivity
from rasteer_core.analyses.explain.figures import sources
from rasteer_core.analyses.explain.pathways import PartChanges, part_changes
from rasteer_core.analyses.inspect import figures, passes
from rasteer_core.analyses.inspect.attention import (
    FEWEST_TOKENS,
    SEQUENCES,
    AttentionScore,
    attention_score,
    head_types,
)
from rasteer_core.components import Component
from rasteer_core.drawing.style import signed_bars
from rasteer_core.engine import lazy
from rasteer_core.errors import OutOfMemoryError, RasteerError
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.reading import FILTER_RANK

_SHOWN_TOKENS = 10
_SHOWN_CANDIDATES = 8
_SHOWN_NEURONS = 12
# The factor whose effect is followed through later layers.
NUDGE = 1.5
# The scales at which the margin is measured.
DOSES = tuple(step / 4 for step in range(13))


@dataclass(frozen=True, eq=False, repr=False)
class Inspection(Displayed, Result):
    """One head, neuron or whole MLP on one prompt. The margin is always between the same two tokens.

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
        attention_score: For a head and two tokens, the key's `lead` over the other tokens, split by who wrote the
            `query` and by who wrote the `key`.
        head_type: For a head, its `previous_token`, `duplicate_token` and `induction` scores.
        neurons: For an MLP, its neurons of largest direct effect.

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
    neurons: pd.DataFrame | None = None
    # These are stored apart, and `inspect_closely` fills them in.
    attention_score: AttentionScore | None = None
    head_type: dict[str, float] | None = None
    warnings: list[str] = field(default_factory=list)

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

    def summary(self) -> tuple[str, pd.DataFrame]:
        effects = {"direct effect": self.part, "sensitivity": self.sensitivity, "total effect": self.total_effect}
        words = f"{self.name} writes {self.part:+.2f} to the margin itself"
        if self.through is not None:
            words += f", and multiplying it by {NUDGE} moves the margin by {self.through['change'].sum():+.2f}"
        return f"{words}.", pd.DataFrame([effects]).round(3)

    def procedure(self) -> str:
        sentences = [
            f"We examined {self.name} on one prompt, by the logit difference between two fixed tokens. We took its "
            "direct logit attribution, with the final norm's divisor held at its true value."
        ]
        if self.margins is not None:
            scales = self.margins["scale"]
            sentences.append(
                f"We ran the model with its output multiplied at every position by each of {len(scales)} scales from "
                f"{scales.min():g} to {scales.max():g}; its total effect is that of zero ablation."
            )
        if score := self.attention_score:
            sentences.append(
                f"We took its attention score from position {score.query_position} to {score.key_position}, less the "
                "mean score of the other visible tokens after the first. With the norms' divisors held, we split that "
                "by the earlier components that wrote the query, and by those that wrote the keys."
            )
        if self.head_type:
            sentences.append(f"Its type is its mean attention on {SEQUENCES} sequences of random tokens said twice.")
        return " ".join(sentences)

    def charts(self) -> Charts:
        named: Charts = {}
        if self.through is not None and self.margins is not None:
            now = self.provenance["settings"].get("scales", {}).get(self.name, 1.0)
            # Earlier parts change only with the final norm's divisor, and nothing passes through them.
            opens = dict(zip(self.through["name"], self.through["opens"], strict=True))
            place = Component.parse(opens.get(self.name, self.name))[:2]  # an MLP is where its neurons are
            is_later = [bool(name) and Component.parse(name)[:2] > place for name in self.through["opens"]]
            named["pathways"] = partial(figures.pathways, self.name, self.fed_by, self.through[is_later])
            named["scale"] = partial(figures.margin_by_scale, self.margins, now)
        named["tokens"] = partial(figures.token_logits, self.top, self.bottom)
        if self.attention is not None and self.tokens:
            named["attention"] = partial(figures.attention, self.tokens, self.attention, self.in_template)
        if self.sources is not None and self.tokens:
            named["sources"] = partial(sources, self.tokens, self.sources, self.in_template)
        if self.attention_score is not None:
            named |= {side: partial(self.attention_score.chart, side) for side in ("query", "key")}
        if self.neurons is not None:
            names = self.neurons["name"].tolist()
            named["neurons"] = partial(signed_bars, "neurons", names, self.neurons, "part", "Direct effect")
        return named


def inspect(setup: Setup, component: Component, ask: Ask, active: Intervention = UNSTEERED) -> Query[Inspection]:
    name = component.name
    kind, layer = component.bank
    # Its own scale is left out of what it says: that would only stretch its logits, or at 0 erase them.
    others = active.with_scales({name: 1.0})

    def run() -> Inspection:
        runner = setup.runner
        explanation = explain(setup, ask, active).compute()
        tokens = explanation.sequence
        deciding = explanation.deciding
        logits, attention = passes.reading.read_component(runner, tokens, others, component)
        order = np.argsort(-logits, kind="stable")
        doses = [(tokens, active.with_scales({name: dose})) for dose in DOSES]
        margins = lazy.forward.read_logits(runner, doses, lambda _, dosed: deciding.margin_in(dosed))
        measured: dict[str, Any] = {"warnings": explanation.warnings}
        try:
            gradient = sensitivity(setup, ask, active).compute()
            by_unit = (gradient.heads if kind == "head" else gradient.neurons)[layer]
            # An MLP's scale multiplies those of its neurons.
            by_unit = by_unit * setup.shape.factors(others.scales)[component.bank]
            measured["sensitivity"] = float(by_unit[component.units].sum())
            feeding = _by_layer(*passes.reading.feeding(runner, tokens, active, deciding, component))
            is_earlier = (feeding["value"] != 0) & (feeding["name"] != name) & (feeding["opens"] != name)
            measured["fed_by"] = feeding[is_earlier].reset_index(drop=True)
        except OutOfMemoryError as error:
            lacking = f"There is no sensitivity, and nothing on what feeds it. {error}"
            measured["warnings"] = [*explanation.warnings, lacking]
        if component.kind == "neuron":
            measured["candidates"] = _candidate_table(setup, logits)
        elif component.kind == "mlp":
            measured["neurons"] = _largest_neurons(explanation, layer)
        elif explanation.head_sources is not None:
            measured["sources"] = explanation.head_sources[layer, component.number].tolist()
        return Inspection(
            top=_token_table(setup, order[:_SHOWN_TOKENS], logits),
            bottom=_token_table(setup, order[: -_SHOWN_TOKENS - 1 : -1], logits),
            direct_effect=explanation.part(component),
            total_effect=explanation.margin - margins[0],
            attention=attention,
            tokens=explanation.tokens,
            in_template=explanation.in_template,
            margins=pd.DataFrame({"scale": DOSES, "margin": margins}),
            through=_through(part_changes(setup, ask, active, [name], NUDGE).compute()),
            **measured,
        )

    settings = ask.settings(component=name, **(active.settings if active else {}))
    return setup.query("mlp-inspection" if component.kind == "mlp" else "inspection", settings, Inspection, run)


@derived
def inspect_closely(
    setup: Setup, component: Component, ask: Ask, active: Intervention, query: int | None, key: int | None
) -> Derivation[Inspection]:
    """With a head's type, and why its `query` attends to the `key`."""
    is_asked = (query, key) != (None, None)
    if is_asked and component.kind != "head":
        raise RasteerError(f"{component.name} does not attend, so it has no query or key. Name a head, such as L9H10.")
    seen = yield from inspect(setup, component, ask, active)
    if component.kind != "head":
        return seen
    types = yield from setup.if_possible(head_types(setup, active))
    score = None
    scoring = attention_score(setup, component, ask, active, query, key)
    if is_asked:
        score = yield from scoring
    elif len(seen.tokens or ()) >= FEWEST_TOKENS:
        score = yield from setup.if_possible(scoring)
    lacking = [] if types else ["Its type, and who wrote its attention score, need the weights."]
    head_type = types.of(component) if types else None
    return replace(seen, attention_score=score, head_type=head_type, warnings=[*seen.warnings, *lacking])


def _through(changes: PartChanges) -> pd.DataFrame:
    table = _by_layer(changes.heads, changes.neurons).rename(columns={"value": "change"})
    # What is left is the embedding and the biases, which change only as the norms' divisors do, and any logit cap.
    table.loc[len(table)] = ("the rest", changes.margin - table["change"].sum(), "")
    return table


def _largest_neurons(explanation: Explanation, layer: int) -> pd.DataFrame:
    parts = explanation.neurons[layer].astype(float)
    numbers = np.argsort(-np.abs(parts), kind="stable")[:_SHOWN_NEURONS].tolist()
    return pd.DataFrame({"name": [Component(layer, "neuron", n).name for n in numbers], "part": parts[numbers]})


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
