"""The hooks that carry out interventions, and the tape that takes a gradient."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from rasteer_core.components import COMPONENT_KINDS, Bank, Component, Kind
from rasteer_core.engine.models.hooks import Edit, Hooks
from rasteer_core.engine.models.model import Model, to_host
from rasteer_core.engine.models.packing import Batch
from rasteer_core.engine.models.readout import with_readout
from rasteer_core.engine.models.replacing import Recorder, Replacing
from rasteer_core.intervention import Intervention
from rasteer_core.method.effects import first_order
from rasteer_core.method.steering import steer


class Intervening(Edit):
    """Each group of the batch gets the intervention of its number. A single one is for them all."""

    def __init__(
        self, model: Model, batch: Batch, interventions: Sequence[Intervention], recorder: Recorder | None = None
    ) -> None:
        self.model = model
        self.batch = batch
        self.interventions = interventions
        self._groups = batch.groups if len(interventions) > 1 else np.zeros_like(batch.groups)
        factors: dict[Bank, np.ndarray] = {}
        self.offsets: dict[Bank, list[tuple[int, int, Tensor]]] = defaultdict(list)
        for group, intervention in enumerate(interventions):
            for bank, own in model.shape.factors(intervention.scales).items():
                if bank not in factors:
                    factors[bank] = np.ones((len(interventions), len(own)), np.float32)
                factors[bank][group] = own
            for name, vector in intervention.offsets.items():
                head = Component.parse(name)
                self.offsets[head.bank].append((group, head.number, model.tensor(vector)))
        self.factors = {bank: model.tensor(values) for bank, values in factors.items()}
        self._vector_layers = {layer for intervention in interventions for layer in intervention.vectors}
        self._normed: Float[Tensor, "row token d_model"]
        self.replacing = Replacing(model, batch, self._groups, interventions, recorder)
        self.blocked = self.replacing.blocked

    @property
    def first_layer(self) -> float:
        steered = [layer for _, layer in (*self.factors, *self.offsets)]
        return min([*steered, *self._vector_layers, *self.replacing.layers], default=math.inf)

    def hooks(self) -> Hooks:
        adding = [(f"blocks.{layer}.hook_out", partial(self._add_vectors, layer)) for layer in self._vector_layers]
        return [*adding, *self.replacing.hooks(), ("unembed.hook_in", partial(setattr, self, "_normed"))]

    def attached(self) -> AbstractContextManager[None]:
        return self.replacing.attached()

    def _add_vectors(self, layer: int, stream: Tensor) -> Tensor:
        nothing = (0.0,) * stream.shape[-1]
        vectors = stream.new_tensor([intervention.vectors.get(layer, nothing) for intervention in self.interventions])
        return stream + vectors[self._groups]

    def before_cap(self, logits: Tensor) -> Tensor:
        groups = self._groups.ravel()[self.batch.reads]
        for group, intervention in enumerate(self.interventions):
            if intervention.readout:
                normed = (
                    self._normed.flatten(0, 1)[self.batch.reads] * self._normed.new_tensor(groups == group)[:, None]
                )
                logits = with_readout(self.model, logits, normed[None], intervention.readout)
        return logits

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

    def apply(self, kind: Kind, layer: int, activation: Tensor) -> Tensor:
        bank = (kind, layer)
        groups = self.batch.at_width(self._groups, activation.shape[1])
        if bank in self.factors:
            chosen = groups[:1, :1] if len(self.interventions) == 1 else groups
            activation = steer(activation, self.factors[bank][self.model.tensor(chosen)])
        for group, number, offset in self.offsets.get(bank, ()):
            activation = activation.clone()
            rows, columns = np.nonzero(groups == group)
            activation[rows, columns, number] += offset.to(activation)
        return self.replacing.apply(bank, activation)


class Tape(Edit):
    """Keeps activations at every position, before and after another edit, to take gradients with respect to them."""

    def __init__(self, edit: Intervening, kinds: Sequence[Kind] = COMPONENT_KINDS) -> None:
        self.edit = edit
        self.kinds = kinds
        self.blocked = edit.blocked
        self.before: dict[Bank, Tensor] = {}
        self.after: dict[Bank, Tensor] = {}

    def apply(self, kind: Kind, layer: int, activation: Tensor) -> Tensor:
        edited = self.edit.apply(kind, layer, activation)
        if kind in self.kinds:
            self.before[kind, layer] = activation.detach()
            self.after[kind, layer] = edited.requires_grad_() if torch.is_grad_enabled() else edited
        return edited

    def hooks(self) -> Hooks:
        return self.edit.hooks()

    def attached(self) -> AbstractContextManager[None]:
        return self.edit.attached()

    def before_cap(self, logits: Tensor) -> Tensor:
        return self.edit.before_cap(logits)

    def on_logits(self, logits: Tensor) -> Tensor:
        return self.edit.on_logits(logits)

    def backward(self, outputs: Tensor, weights: Tensor | None = None) -> dict[Bank, Tensor]:
        """The gradient of the outputs' weighted sum. Nothing is kept for the model's weights."""
        weights = torch.ones_like(outputs) if weights is None else weights
        activations = list(self.after.values())
        gradients = torch.autograd.grad(outputs, activations, weights, retain_graph=True, materialize_grads=True)
        return dict(zip(self.after, gradients, strict=True))

    def effects(
        self, gradients: Mapping[Bank, Tensor], baseline: Mapping[Bank, Tensor] | None = None
    ) -> dict[Kind, Float[np.ndarray, "group layer component"]]:
        """The first-order loss in each group if an activation fell to the baseline. With none, that is ∂/∂scale."""
        model = self.edit.model
        batch = self.edit.batch
        by_layer: dict[Kind, list[Tensor]] = defaultdict(list)
        for bank, gradient in gradients.items():
            change = self.before[bank].float() - (baseline[bank].to(gradient.device) if baseline else 0)
            by_token = first_order(change, gradient.float()).flatten(0, 1).to(model.device)
            groups: Int[Tensor, " token"] = model.tensor(batch.at_width(batch.groups, change.shape[1]).ravel())
            totals = by_token.new_zeros((int(batch.groups.max()) + 1, by_token.shape[1]))
            by_layer[bank[0]].append(totals.index_add_(0, groups, by_token))
        return {kind: to_host(torch.stack(layers, 1)) for kind, layers in by_layer.items()}
