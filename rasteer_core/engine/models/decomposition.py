"""A traced forward's margin as parts."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from rasteer_core.components import COMPONENT_KINDS, Kind
from rasteer_core.engine.models.hooks import Trace
from rasteer_core.engine.models.model import Model, to_host
from rasteer_core.method.parts import Parts, Tokens, capped, margin_direction, parts_along, through_norm


def final_direction(model: Model, trace: Trace, token: Tokens, rival: Tokens) -> Float[Tensor, "read d_model"]:
    return margin_direction(model.lens, trace.final.detach(), model.modules.epsilon, token, rival)


def unit_parts(
    model: Model, trace: Trace, direction: Float[Tensor, "read d_model"], layer: int, kind: Kind
) -> Float[Tensor, "read component unit"]:
    """The part that each unit of z or m would have at 1."""
    return _through_weights(model, _block_direction(model, trace, direction, layer, kind), layer, kind)


def _through_weights(model: Model, direction: Tensor, layer: int, kind: Kind) -> Tensor:
    weights = model.modules.output_weights(layer, kind)
    return parts_along(direction, direction.new_ones(1), weights.flatten(0, 1)).unflatten(1, weights.shape[:2])


def activations(trace: Trace, layer: int, kind: Kind) -> Float[Tensor, "read component unit"]:
    return trace.z[layer] if kind == "head" else trace.m[layer][..., None]


def component_parts(
    model: Model, trace: Trace, token: Tokens, rival: Tokens
) -> tuple[Float[Tensor, "read layer head"], Float[Tensor, "read layer neuron"]]:
    """Every component's direct effect on logit(token) − logit(rival), at every read."""
    direction = final_direction(model, trace, token, rival)
    # Reads of the same two tokens have one direction but for its length, so the weights meet each only once.
    pairs = torch.stack([model.tensor(side).expand(len(direction)) for side in (token, rival)], 1)
    _, distinct, pair_of = np.unique(to_host(pairs), axis=0, return_index=True, return_inverse=True)

    def of(layer: int, kind: Kind) -> Tensor:
        own = _block_direction(model, trace, direction, layer, kind)
        per_unit = _through_weights(model, normalize(own[distinct]), layer, kind)[pair_of]
        return (activations(trace, layer, kind) * per_unit).sum(-1) * own.norm(dim=-1, keepdim=True)

    heads, neurons = (torch.stack([of(i, kind) for i in range(model.shape.layers)], 1) for kind in COMPONENT_KINDS)
    return heads, neurons


def decompose(model: Model, trace: Trace, token: int, rival: int, readout: Tensor | None = None) -> Parts:
    """The parts of logit(token) − logit(rival) at the trace's first read. A read-out adds `readout` to those two."""
    modules = model.modules
    direction = final_direction(model, trace, token, rival)

    def biases(layer: int, kind: Kind) -> Tensor:
        bias = modules.projections[layer][kind].bias
        norm = modules.output_norms[layer].get(kind)
        total = direction.new_zeros(()) if norm is None else norm.bias @ direction[0]
        if bias is not None:
            total = total + bias.to(direction) @ _block_direction(model, trace, direction, layer, kind)[0]
        return total

    final = modules.final
    rows = model.lens.rows([token, rival])
    bias = modules.unembedding.bias
    constant = rows @ final.bias + (0 if bias is None else bias[[token, rival]].float())
    before_cap = (
        constant + through_norm(rows, trace.final[0], final.gain, final.centred, final.epsilon) @ trace.final[0]
    )
    added = torch.zeros_like(before_cap) if readout is None else readout
    by_cap = capped(before_cap + added, modules.logit_cap) - before_cap - added
    heads, neurons = component_parts(model, trace, token, rival)
    by_layer = [biases(layer, "head") + biases(layer, "neuron") for layer in range(model.shape.layers)]
    return Parts(
        embedding=float(trace.embedding[0] @ direction[0]),
        heads=to_host(heads[0]),
        neurons=to_host(neurons[0]),
        layer_biases=to_host(torch.stack(by_layer).double()),
        final_bias=float(constant[0] - constant[1]),
        cap=float(by_cap[0] - by_cap[1]),
        readout=float(added[0] - added[1]),
    )


def _block_direction(model: Model, trace: Trace, direction: Tensor, layer: int, kind: Kind) -> Tensor:
    """The direction along which this projection's output is read."""
    modules = model.modules
    if (norm := modules.output_norms[layer].get(kind)) is None:
        return direction
    weights = modules.output_weights(layer, kind).flatten(0, 1).float()
    bias = modules.projections[layer][kind].bias
    output = activations(trace, layer, kind).detach().flatten(1).to(weights) @ weights + (0 if bias is None else bias)
    return through_norm(direction, output.to(direction), norm.gain, norm.centred, norm.epsilon)
