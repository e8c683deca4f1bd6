"""The logit lens on the whole residual stream: what the model would say at each token if it ended after each layer."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.explain import passes
from rasteer_core.analyses.explain.explanation import explain
from rasteer_core.intervention import UNSTEERED, Intervention

MOST_TOKENS = 12


@dataclass(frozen=True, eq=False)
class LayerLens(Result):
    """Of the prompt's last tokens."""

    tokens: list[str]
    top: list[list[str]]
    probability: Float[np.ndarray, "layer token"]
    # Of the margin's expected token, from 1.
    rank: Int[np.ndarray, "layer token"]

    def last(self, count: int) -> "LayerLens":
        top = [row[-count:] for row in self.top]
        arrays = (self.probability[:, -count:], self.rank[:, -count:])
        return LayerLens(self.tokens[-count:], top, *arrays, provenance=self.provenance)


def layer_lens(setup: Setup, ask: Ask, intervention: Intervention = UNSTEERED) -> Query[LayerLens]:
    def run() -> LayerLens:
        explanation = explain(setup, ask, intervention).compute()
        top, *scores = passes.explaining.read_residuals(
            setup.runner, explanation.sequence, intervention, MOST_TOKENS, explanation.subject_id
        )
        return LayerLens(explanation.tokens[-MOST_TOKENS:], list(map(setup.tokenizer.texts, top.tolist())), *scores)

    return setup.query("layer-lens", ask.settings(**intervention.settings), LayerLens, run)
