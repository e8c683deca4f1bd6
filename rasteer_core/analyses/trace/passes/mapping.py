"""The map of activation patching on one pair: each token, at each layer."""

import numpy as np
from jaxtyping import Float

from rasteer_core.components import Component
from rasteer_core.engine.pairing import margins_lost
from rasteer_core.engine.progress import steps
from rasteer_core.engine.runner import Runner
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.pair import Pair
from rasteer_core.replacement import Site, Stream, at


def patch_each_place(
    runner: Runner, pair: Pair, steering: Intervention = UNSTEERED
) -> Float[np.ndarray, "site layer token"]:
    """The margin that is lost when the stream, the heads or the MLP take their counterfactual values at one token.

    The tokens start at the first that differs.
    """
    shape = runner.model.shape
    positions = range(pair.shared, len(pair.clean))

    def of_layer(layer: int) -> np.ndarray:
        heads: list[Site] = [Component(layer, "head", number) for number in range(shape.heads)]
        kinds: list[list[Site]] = [[Stream(layer)], heads, [Component(layer, "mlp")]]
        cases = [(pair, pair.patch(sites, at(position))) for sites in kinds for position in positions]
        return margins_lost(runner, cases, steering).reshape(len(kinds), -1)

    return np.stack([of_layer(layer) for layer in steps("Patching each token", range(shape.layers))], 1)
