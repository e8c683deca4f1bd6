"""A logit difference as an exact sum over the embedding, heads, neurons and biases.

The residual stream is a sum, and with the final norm's divisor held at its true value everything after it
is linear. So each addend's part is its dot product with one direction.
"""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float

from rasteer_core.backend.hooks import Trace
from rasteer_core.backend.model import Model, to_host
from rasteer_core.backend.packing import pad_rows
from rasteer_core.errors import RasteerError


@dataclass(frozen=True)
class Parts:
    embedding: float
    heads: Float[np.ndarray, "layer head"]
    neurons: Float[np.ndarray, "layer neuron"]
    layer_biases: Float[np.ndarray, " layer"]
    final_bias: float

    @property
    def total(self) -> float:
        arrays = (self.heads, self.neurons, self.layer_biases)
        return self.embedding + self.final_bias + sum(float(each.sum(dtype=np.float64)) for each in arrays)


def is_centred(model: Model) -> bool:
    return isinstance(model.final_norm, torch.nn.LayerNorm)


def decompose(model: Model, trace: Trace, token: int, rival: int) -> Parts:
    """The parts of logit(token) − logit(rival) at the trace's first read."""
    norm, final = model.final_norm, trace.final[0]
    difference = model.unembedding[token].float() - model.unembedding[rival].float()
    direction = difference * norm.weight.to(model.device).float()
    final_bias = model.unembedding_bias[token].float() - model.unembedding_bias[rival].float()
    if is_centred(model):
        direction, final, epsilon = direction - direction.mean(), final - final.mean(), norm.eps
        final_bias = final_bias + difference @ norm.bias.to(model.device).float()
    else:
        epsilon = norm.variance_epsilon
    direction = direction / (final.square().mean() + epsilon).sqrt()

    def along(weights: torch.Tensor) -> torch.Tensor:
        return (weights.float() @ direction.to(weights.device)).to(model.device)

    layers = range(model.shape.layers)
    heads = [(trace.z[i][0] * along(model.head_weights(i).flatten(0, 1)).view_as(trace.z[i][0])) for i in layers]
    neurons = [trace.m[i][0] * along(model.neuron_weights(i)) for i in layers]
    return Parts(
        embedding=float(trace.embedding[0] @ direction),
        heads=to_host(torch.stack(heads).sum(-1)),
        neurons=to_host(torch.stack(neurons)),
        layer_biases=np.array([sum(float(along(bias)) for bias in model.output_biases(i)) for i in layers]),
        final_bias=float(final_bias),
    )


def check_parts_sum(model: Model, name: str) -> None:
    """Refuse a model whose components do not simply add up, since every figure would be wrong for it."""
    # Nobody else has this model yet, so it needs no turn in the queue, and loading never waits for one.
    with torch.no_grad():
        trace = model.forward(pad_rows([(1, 2, 3)]), record=True)
        logits = trace.logits[0]
        span, largest = float(logits.max() - logits.min()), float(logits.abs().max())
        error = abs(decompose(model, trace, int(logits.argmax()), int(logits.argmin())).total - span)
    allowed = 1e-3 * span + 1e-5 * largest if model.dtype == torch.float32 else 0.05 * span + 0.02 * largest
    if not error <= allowed:
        raise RasteerError(
            f"In {name} the heads and neurons do not sum to the logits (off by {error:.3g}), so the logit "
            "lens cannot read it. Choose another model."
        )
