"""The one pass for mean activations: to ablate with, to steer with, and to show."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from rasteer_core.engine.forward import each_tree, run
from rasteer_core.engine.models.hooks import Hook
from rasteer_core.engine.models.model import to_host
from rasteer_core.engine.models.packing import Batch, Tokens
from rasteer_core.engine.runner import Runner
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.replacement import Constant


class Means(NamedTuple):
    z: Float[np.ndarray, "group layer head d_head"]
    m: Float[np.ndarray, "group layer neuron"]
    m_squared: Float[np.ndarray, "group layer neuron"]
    # As it leaves each layer.
    stream: Float[np.ndarray, "group layer d_model"]

    def of(self, group: int) -> Constant:
        """One group's means, as the value of a replacement."""
        return Constant({"head": self.z[group], "neuron": self.m[group]})


def mean_activations(
    runner: Runner,
    prompts: Sequence[Tokens],
    membership: Sequence[Float[np.ndarray, "position group"]] | None = None,
    intervention: Intervention = UNSTEERED,
) -> Means:
    """For each prompt, `membership` says which groups its last few positions count in: by default its last, in one."""
    weights = [np.ones((1, 1))] * len(prompts) if membership is None else membership
    model = runner.model

    def sums(batch: Batch, members: list[int]) -> list[np.ndarray]:
        by_slot = np.zeros((batch.tokens.size, weights[0].shape[1]), np.float32)
        for path, index in zip(batch.paths, members, strict=True):
            by_slot[path[-len(weights[index]) :]] += weights[index]
        reads = np.union1d(np.flatnonzero(by_slot.any(1)), batch.reads)
        streams: list[Tensor] = []

        def keep(stream: Tensor) -> None:
            streams.append(stream[0, reads].to(model.device))

        hooks: dict[str, Hook] = {f"blocks.{layer}.hook_out": keep for layer in range(model.shape.layers)}
        trace = run(runner, replace(batch, reads=reads, wanted_logits=(0,)), [intervention], record=True, hooks=hooks)
        z, m, stream = (torch.stack(layers, 1) for layers in (trace.z, trace.m, streams))
        shares = model.tensor(by_slot[reads].T)
        return [to_host(torch.tensordot(shares, values, 1)) for values in (z, m, m.square(), stream)]

    totals: list[np.ndarray] = [np.zeros((), np.float32)] * len(Means._fields)
    for _, of_tree in each_tree(runner, prompts, sums):
        totals = list(map(np.add, totals, of_tree))
    counts = np.sum([own.sum(0) for own in weights], 0, dtype=np.float32).clip(1)
    return Means(*((total.T / counts).T for total in totals))
