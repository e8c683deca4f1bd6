"""The gate on neurons, as the authors' code applies it."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Bool

from rasteer_core.components import Component
from rasteer_core.engine.forward import over_trees, run
from rasteer_core.engine.models.model import to_host
from rasteer_core.engine.models.packing import Batch, Tokens
from rasteer_core.engine.runner import Runner
from rasteer_core.method.accuracy import GATE_RANK
from rasteer_core.method.lens import count_above


def neuron_gates(
    runner: Runner, prompts: Sequence[Tokens], neurons: Sequence[Component], candidates: list[int]
) -> Bool[np.ndarray, "prompt neuron"]:
    """Whether each neuron passes the gate on each prompt, whichever candidate it then prefers."""
    model = runner.model
    if not neurons:
        return np.zeros((len(prompts), 0), dtype=bool)

    def by_sign(chunk: Sequence[Component]) -> np.ndarray:
        weights = [model.neuron_weights(layer)[number].clone() for layer, _, number in chunk]
        static = runner.lens(torch.stack(weights))
        above = [count_above(logits, logits[:, candidates].amax(-1)) for logits in (static, -static)]
        return to_host(torch.stack(above) < GATE_RANK)

    positive, negative = np.concatenate(list(runner.in_chunks(neurons, 1, by_sign)), 1)
    columns = [layer * model.shape.neurons + number for layer, _, number in neurons]

    def passes(batch: Batch, _: list[int]) -> np.ndarray:
        m = to_host(torch.cat(run(runner, batch, record=True, logits=False).m, 1)[:, columns])
        return (m > 0) & positive | (m < 0) & negative

    return np.array(over_trees(runner, prompts, passes))
