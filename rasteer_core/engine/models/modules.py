"""The modules of a transformers model that components write through, found by its architecture's entry."""

from collections.abc import Mapping
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from rasteer_core.components import COMPONENT_KINDS, Component, Kind, Shape
from rasteer_core.engine.models.architectures import Architecture
from rasteer_core.engine.models.norms import Norm
from rasteer_core.engine.models.storage import weight_of

_LOCAL_LAYERS = ("sliding_attention", "local")


class Modules:
    def __init__(self, plain: Any, family: Architecture, shape: Shape) -> None:
        self.shape = shape
        self.unembedding = plain.get_output_embeddings()
        blocks = plain.get_submodule(family.blocks)
        weight = self.unembedding.weight
        self.final_norm = plain.get_submodule(family.final_norm)
        self.final = Norm.of(self.final_norm, weight.shape[1], weight.device)
        self.epsilon = self.final.epsilon
        self.logit_cap: float | None = getattr(plain.config, "final_logit_softcapping", None)
        # By layer, the projection that each kind of component's activations enter, and any norm that follows it.
        self.projections: list[dict[Kind, Any]] = [
            {kind: block.get_submodule(family.projection(kind)) for kind in COMPONENT_KINDS} for block in blocks
        ]
        self.output_norms: list[dict[Kind, Norm]] = [
            {
                kind: Norm.of(block.get_submodule(path), weight.shape[1], weight.device)
                for kind, path in family.output_norms.items()
            }
            for block in blocks
        ]
        self.windows = windows_of(plain.config.get_text_config(), family)

    def output_weights(self, layer: int, kind: Kind) -> Float[Tensor, "component unit d_model"]:
        """W_O or W_out, which is a view unless it is kept in 8 bits. A head has d_head units, and a neuron one."""
        projection = self.projections[layer][kind]
        return input_rows(projection, weight_of(projection)).unflatten(0, (self.shape.width(kind), -1))

    def lens_weights(self, layer: int, kind: Kind) -> Float[Tensor, "component unit d_model"]:
        """What each unit writes to the stream, up to a positive factor: an output norm's gain is folded in.

        It is on the lens's device, whichever one its block is on.
        """
        weights = self.output_weights(layer, kind)
        norm = self.output_norms[layer].get(kind)
        if norm is None:
            return weights.to(self.final.gain.device)
        weights = weights.to(norm.gain)
        return (weights - weights.mean(-1, keepdim=True) if norm.centred else weights) * norm.gain

    def bake(self, scales: Mapping[str, float]) -> None:
        """Steer for good: scaling z or m equals scaling the rows of the projection that they enter."""
        for name, scale in scales.items():
            component = Component.parse(name)
            kind, layer = component.bank
            self.output_weights(layer, kind).detach()[component.units] *= scale


def input_rows(projection: Any, weight: Tensor) -> Float[Tensor, "input d_model"]:
    """A view of its weight, or of a stored copy. GPT-2's Conv1D has a row for each input, and nn.Linear a column."""
    return weight.T if isinstance(projection, torch.nn.Linear) else weight


def windows_of(config: Any, family: Architecture) -> dict[int, int]:
    """For each local layer, how many tokens it sees, its own among them."""
    size = getattr(config, family.window, None) if family.window else None
    kinds = getattr(config, "layer_types", None) or getattr(config, "attention_layers", None)
    layers = range(config.num_hidden_layers if size else 0)
    return {layer: size for layer in layers if size and (not kinds or kinds[layer] in _LOCAL_LAYERS)}
