"""The hooks that carry out interventions, and the tape that takes a gradient."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from rasteer_core.components import COMPONENT_KINDS, Component, Kind
from rasteer_core.engine.models.hooks import Edit, Hook
from rasteer_core.engine.models.model import Model, to_host
from rasteer_core.engine.models.packing import Batch, Tokens
from rasteer_core.intervention import Intervention
from rasteer_core.method.effects import first_order
from rasteer_core.method.steering import steer

# One layer's heads, or its neurons.
Site = tuple[Kind, int]
# For the tokens that a patch takes from, z and m as [layer, position, component, ...].
Sources = Mapping[tuple[Tokens, Kind], Tensor]


class Intervening(Edit):
    """Each group of the batch gets the intervention of its number. A single one is for them all."""

    def __init__(
        self, model: Model, batch: Batch, interventions: Sequence[Intervention], sources: Sources | None = None
    ) -> None:
        self.model = model
        self.batch = batch
        self.interventions = interventions
        self.sources = sources or {}
        factors: dict[Site, np.ndarray] = {}
        self.offsets: dict[Site, list[tuple[int, int, Tensor]]] = defaultdict(list)
        self.held: dict[Site, list[tuple[int, int, Tensor]]] = defaultdict(list)
        self.patched: dict[Site, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for group, intervention in enumerate(interventions):
            for name, scale in intervention.scales.items():
                layer, kind, number = Component.parse(name)
                if (kind, layer) not in factors:
                    factors[kind, layer] = np.ones((len(interventions), model.shape.width(kind)), np.float32)
                factors[kind, layer][group, number] = scale
            for vectors, by_site in ((intervention.offsets, self.offsets), (intervention.held, self.held)):
                for name, vector in vectors.items():
                    layer, kind, number = Component.parse(name)
                    by_site[kind, layer].append((group, number, model.tensor(vector)))
            for name in intervention.patch.components if intervention.patch else ():
                layer, kind, number = Component.parse(name)
                self.patched[kind, layer][group].append(number)
        self.factors = {site: model.tensor(values) for site, values in factors.items()}

    @property
    def first_layer(self) -> float:
        sites = (*self.factors, *self.offsets, *self.held, *self.patched)
        return min([*(layer for _, layer in sites), *self.on_stream()], default=math.inf)

    def on_stream(self) -> dict[int, Hook]:
        layers = {layer for intervention in self.interventions for layer in intervention.vectors}
        return {layer: partial(self._add_vectors, layer) for layer in layers}

    def _add_vectors(self, layer: int, stream: Tensor) -> Tensor:
        nothing = (0.0,) * stream.shape[-1]
        vectors = stream.new_tensor([intervention.vectors.get(layer, nothing) for intervention in self.interventions])
        return stream + vectors[self._groups]

    def on_logits(self, logits: Tensor) -> Tensor:
        groups = self._groups.ravel()[self.batch.reads]
        for group, intervention in enumerate(self.interventions):
            if intervention.biases:
                tokens = self.model.tensor(list(map(self.model.tokenizer.token_of, intervention.biases)))
                added = self.model.tensor(np.outer(groups == group, list(intervention.biases.values())), logits.dtype)
                logits = (
                    logits.index_add(1, tokens, added) if logits.requires_grad else logits.index_add_(1, tokens, added)
                )
        return logits

    @property
    def _groups(self) -> Int[np.ndarray, "row token"]:
        return self.batch.groups if len(self.interventions) > 1 else np.zeros_like(self.batch.groups)

    def apply(self, kind: Kind, layer: int, activation: Tensor) -> Tensor:
        site = (kind, layer)
        groups = self.batch.at_width(self._groups, activation.shape[1])
        for group, numbers in self.patched.get(site, {}).items():
            activation = self._patch(site, activation, self.interventions[group], groups == group, numbers)
        if site in self.factors:
            chosen = groups[:1, :1] if len(self.interventions) == 1 else groups
            activation = steer(activation, self.factors[site][self.model.tensor(chosen)])
        for group, number, offset in self.offsets.get(site, ()):
            activation = activation.clone()
            rows, columns = np.nonzero(groups == group)
            activation[rows, columns, number] += offset.to(activation)
        for group, number, value in self.held.get(site, ()):
            activation = activation.clone(memory_format=torch.contiguous_format)
            reads = self.batch.reads[groups.ravel()[self.batch.reads] == group]
            activation.flatten(0, 1)[reads, number] = value.to(activation)
        return activation

    def _patch(
        self, site: Site, activation: Tensor, intervention: Intervention, in_group: np.ndarray, numbers: list[int]
    ) -> Tensor:
        kind, layer = site
        patch = intervention.patch
        assert patch is not None
        positions = self.batch.at_width(self.batch.positions, activation.shape[1])
        wanted = positions < len(patch.source) if patch.position is None else positions == patch.position
        rows, columns = np.nonzero(in_group & wanted)
        taken = self.sources[patch.source, kind][layer][positions[rows, columns, None], numbers]
        activation = activation.clone()
        activation[rows[:, None], columns[:, None], numbers] = taken.to(activation)
        return activation


class Tape(Edit):
    """Keeps activations at every position, before and after another edit, to take gradients with respect to them."""

    def __init__(self, edit: Intervening, kinds: Sequence[Kind] = COMPONENT_KINDS) -> None:
        self.edit = edit
        self.kinds = kinds
        self.before: dict[Site, Tensor] = {}
        self.after: dict[Site, Tensor] = {}

    def apply(self, kind: Kind, layer: int, activation: Tensor) -> Tensor:
        edited = self.edit.apply(kind, layer, activation)
        if kind in self.kinds:
            self.before[kind, layer] = activation.detach()
            self.after[kind, layer] = edited.requires_grad_() if torch.is_grad_enabled() else edited
        return edited

    def on_stream(self) -> dict[int, Hook]:
        return self.edit.on_stream()

    def on_logits(self, logits: Tensor) -> Tensor:
        return self.edit.on_logits(logits)

    def backward(self, outputs: Tensor, weights: Tensor | None = None) -> dict[Site, Tensor]:
        """The gradient of the outputs' weighted sum. Nothing is kept for the model's weights."""
        weights = torch.ones_like(outputs) if weights is None else weights
        activations = list(self.after.values())
        gradients = torch.autograd.grad(outputs, activations, weights, retain_graph=True, materialize_grads=True)
        return dict(zip(self.after, gradients, strict=True))

    def effects(
        self, gradients: Mapping[Site, Tensor], baseline: Mapping[Site, Tensor] | None = None
    ) -> dict[Kind, Float[np.ndarray, "group layer component"]]:
        """The first-order loss in each group if an activation fell to the baseline. With none, that is ∂/∂scale."""
        model, batch = self.edit.model, self.edit.batch
        by_layer: dict[Kind, list[Tensor]] = defaultdict(list)
        for site, gradient in gradients.items():
            change = self.before[site].float() - (baseline[site].to(gradient.device) if baseline else 0)
            by_token = first_order(change, gradient.float()).flatten(0, 1).to(model.device)
            groups: Int[Tensor, " token"] = model.tensor(batch.at_width(batch.groups, change.shape[1]).ravel())
            totals = by_token.new_zeros((int(batch.groups.max()) + 1, by_token.shape[1]))
            by_layer[site[0]].append(totals.index_add_(0, groups, by_token))
        return {kind: to_host(torch.stack(layers, 1)) for kind, layers in by_layer.items()}
