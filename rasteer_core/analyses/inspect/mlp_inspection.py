"""A close look at one whole MLP on a prompt. Its scale multiplies all its neurons."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.explain import passes as explain_passes
from rasteer_core.analyses.explain.explanation import explain, sensitivity
from rasteer_core.analyses.inspect import passes
from rasteer_core.analyses.inspect.inspection import _SHOWN_TOKENS, DOSES, Inspection, _by_layer, _changes, _token_table
from rasteer_core.analyses.inspect.words import NUDGE
from rasteer_core.components import Component
from rasteer_core.drawing.style import signed_bars
from rasteer_core.engine import lazy
from rasteer_core.errors import OutOfMemoryError
from rasteer_core.intervention import UNSTEERED, Intervention

_SHOWN_NEURONS = 12


@dataclass(frozen=True, eq=False, repr=False)
class MlpInspection(Inspection):
    # Its neurons of largest direct effect: `name` and `part`.
    neurons: pd.DataFrame = field(default_factory=pd.DataFrame)

    def charts(self) -> Charts:
        names = self.neurons["name"].tolist()
        neurons = partial(signed_bars, "neurons", names, self.neurons, "part", "Direct effect")
        return super().charts() | {"neurons": neurons}


def inspect_mlp(setup: Setup, layer: int, ask: Ask, active: Intervention = UNSTEERED) -> Query[MlpInspection]:
    name = f"MLP{layer}"

    def run() -> MlpInspection:
        runner = setup.runner
        neurons = [Component(layer, "neuron", number).name for number in range(setup.shape.neurons)]
        explanation = explain(setup, ask, active).compute()
        tokens = tuple(explanation.token_ids or ())
        deciding = explanation.deciding
        logits = passes.mlp_reading.lens_logits(runner, tokens, active, layer)
        order = np.argsort(-logits, kind="stable")
        doses = [(tokens, active.multiplied(neurons, dose)) for dose in DOSES]
        margins = lazy.forward.read_logits(runner, doses, lambda _, dosed: deciding.margin_in(dosed))
        measured: dict[str, Any] = {"warnings": explanation.warnings}
        try:
            scales = [active.scales.get(neuron, 1.0) for neuron in neurons]
            measured["sensitivity"] = float(sensitivity(setup, ask, active).compute().neurons[layer] @ scales)
            gradients = explain_passes.explaining.sensitivities(
                runner, tokens, active, deciding, (layer, "neuron", slice(None))
            )
            feeding = _by_layer(*gradients.values())
            measured["fed_by"] = feeding[(feeding["value"] != 0) & (feeding["name"] != name)].reset_index(drop=True)
        except OutOfMemoryError as error:
            measured["warnings"] = [*explanation.warnings, f"There is no sensitivity. {error}"]
        parts = pd.DataFrame({"name": neurons, "part": explanation.neurons[layer].astype(float)})
        return MlpInspection(
            top=_token_table(setup, order[:_SHOWN_TOKENS], logits),
            bottom=_token_table(setup, order[: -_SHOWN_TOKENS - 1 : -1], logits),
            direct_effect=float(parts["part"].sum()),
            total_effect=explanation.margin - margins[0],
            tokens=explanation.tokens,
            in_template=explanation.in_template,
            margins=pd.DataFrame({"scale": DOSES, "margin": margins}),
            through=_changes(setup, explanation, active.multiplied(neurons, NUDGE)),
            neurons=parts.sort_values("part", key=abs, ascending=False, ignore_index=True).head(_SHOWN_NEURONS),
            **measured,
        )

    settings = ask.settings(component=name, **(active.settings if active else {}))
    return setup.query("mlp-inspection", settings, MlpInspection, run)
