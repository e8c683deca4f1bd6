"""What happens inside one forward: the edit that is applied, and the trace that is kept."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from rasteer_core.components import Kind
from rasteer_core.engine.models.packing import Batch

Hook = Callable[[Tensor], Tensor | None]
# By TransformerLens's names. Those of one name run in order.
Hooks = list[tuple[str, Hook]]


class Edit:
    """A change to heads' and neurons' outputs during one forward. This one changes nothing."""

    # The keys that each token may not attend to, beyond those that the batch hides from it.
    blocked: Bool[np.ndarray, "row token key"] | None = None

    @property
    def first_layer(self) -> float:
        """No layer below this one is read or changed."""
        return 0

    def apply(self, kind: Kind, layer: int, activation: Tensor) -> Tensor:
        """It is given z as [row, token, head, d_head], or m as [row, token, neuron]."""
        return activation

    def hooks(self) -> Hooks:
        """What it does elsewhere, such as to the residual stream. They run before `apply` and the trace."""
        return []

    def attached(self) -> AbstractContextManager[None]:
        """The forward runs within this, for what has no hook point."""
        return nullcontext()

    def before_cap(self, logits: Float[Tensor, "1 read vocabulary"]) -> Tensor:
        """It is given the unembedding's output."""
        return logits

    def on_logits(self, logits: Float[Tensor, "read vocabulary"]) -> Tensor:
        return logits


@dataclass
class Trace:
    """What a forward produced at the tokens that were read, in float32, after any edit."""

    logits: Float[Tensor, "read vocabulary"] = field(init=False)
    embedding: Float[Tensor, "read d_model"] = field(init=False)
    final: Float[Tensor, "read d_model"] = field(init=False)
    z: list[Float[Tensor, "read head d_head"]] = field(default_factory=list)
    m: list[Float[Tensor, "read neuron"]] = field(default_factory=list)


class FinishedError(Exception):
    """Ends a forward whose logits nobody wants."""


class ForwardHooks:
    """The hooks of one forward: they apply its edit, fill its trace, and skip work that is not read."""

    def __init__(
        self,
        layers: int,
        device: torch.device,
        batch: Batch,
        edit: Edit | None,
        between_layers: Callable[[], None],
        *,
        record: bool,
        logits: bool,
    ) -> None:
        self.device = device
        self.edit = edit or Edit()
        self.record = record
        self.logits = logits
        self.trace = Trace()
        self.reads = torch.as_tensor(batch.reads, device=device)
        self.last = layers - 1
        self.between_layers = between_layers
        self.constants: list[Tensor] | None = None
        self.width = batch.tokens.shape[1]
        # Nothing attends to the last MLP's output, so in a tree it is needed only at the tokens that are read.
        self.narrows = len(batch.tokens) == 1 and len(batch.reads) == len(set(batch.reads)) < self.width

    def by_name(self) -> dict[str, Hook]:
        hooks: dict[str, Hook] = {"unembed.hook_in": self.narrow}
        for layer in range(self.last + 1):
            hooks[f"blocks.{layer}.attn.hook_z"] = partial(self._on_heads, layer)
            hooks[f"blocks.{layer}.mlp.hook_post"] = partial(self._on_neurons, layer)
        if self.narrows:
            hooks[f"blocks.{self.last}.mlp.hook_in"] = self.narrow
            hooks[f"blocks.{self.last}.mlp.hook_out"] = self._widen
        if self.record:
            hooks["blocks.0.hook_in"] = lambda x: setattr(self.trace, "embedding", self._kept(self.narrow(x)))
            hooks["ln_final.hook_in"] = lambda x: setattr(self.trace, "final", self._kept(self.narrow(x)))
        return hooks

    def narrow(self, activation: Tensor) -> Tensor:
        return activation.flatten(0, 1)[self.reads.to(activation.device)][None]

    def _widen(self, output: Tensor) -> Tensor:
        whole = output.new_zeros((1, self.width, output.shape[-1]))
        return whole.index_copy(1, self.reads.to(output.device), output)

    def _kept(self, narrowed: Tensor) -> Tensor:
        return narrowed[0].to(self.device, torch.float32)

    def _on_heads(self, layer: int, z: Tensor) -> Tensor:
        self.between_layers()
        constant = None if self.constants is None else self.constants[layer].to(z)
        z = self.edit.apply("head", layer, z if constant is None else z - constant)
        if self.record:
            self.trace.z.append(self._kept(self.narrow(z)))
        return z if constant is None else z + constant

    def _on_neurons(self, layer: int, m: Tensor) -> Tensor:
        m = self.edit.apply("neuron", layer, m)
        if self.record:
            self.trace.m.append(self._kept(m if self.narrows and layer == self.last else self.narrow(m)))
        if not self.logits and layer == self.last:
            raise FinishedError
        return m
