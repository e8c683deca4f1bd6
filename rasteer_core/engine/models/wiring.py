"""Where a model's sources write and its destinations read: the two ends of every edge."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Float
from torch import Tensor

from rasteer_core.engine.models.hooks import Hook
from rasteer_core.engine.models.model import Model
from rasteer_core.engine.models.modules import input_rows
from rasteer_core.engine.models.norms import Norm
from rasteer_core.engine.models.storage import weight_of
from rasteer_core.replacement import PORTS, destination_numbers


@dataclass(frozen=True)
class Block:
    """One layer's modules on the reading side."""

    attention: Any
    mlp: Any
    # The norm before the heads: its module, and its formula.
    normalise: Any
    norm: Norm
    # The hook at which the MLP's norm reads the stream.
    mlp_input: str
    # Whether that norm is also the heads'.
    shares_norm: bool
    heads: int
    head_width: int

    def weights(self, port: str) -> Float[Tensor, "head d_head d_model"]:
        projection = self._projection(port)
        rows = input_rows(projection, weight_of(projection)).T.float()
        return self._for_each_head(rows.unflatten(0, (-1, self.head_width)), 0)

    def bias(self, port: str) -> Float[Tensor, "head d_head"] | None:
        bias = self._projection(port).bias
        return None if bias is None else self.by_head(bias)

    def at_zero(self, port: str) -> Float[Tensor, "head d_head"]:
        """The queries, keys or values for a stream of zeros."""
        return self.by_head(self._projection(port)(self.norm.bias[None])[0])

    def by_head(self, projected: Float[Tensor, "... unit"]) -> Float[Tensor, "... head d_head"]:
        return self._for_each_head(projected.unflatten(-1, (-1, self.head_width)), -2)

    def _for_each_head(self, values: Tensor, axis: int) -> Tensor:
        """Heads that share keys and values each get a copy."""
        copies = self.heads // values.shape[axis]
        return values if copies == 1 else values.repeat_interleave(copies, axis)

    def _projection(self, port: str) -> Any:
        return getattr(self.attention, port).original_component


_BLOCKS: WeakKeyDictionary[Model, list[Block]] = WeakKeyDictionary()


def blocks_of(model: Model) -> list[Block]:
    if model not in _BLOCKS:
        _BLOCKS[model] = [_block(model, layer, block) for layer, block in enumerate(model._bridge.blocks)]
    return _BLOCKS[model]


def _block(model: Model, layer: int, bridged: Any) -> Block:
    heads, head_width, width = model.modules.output_weights(layer, "head").shape
    normalise = bridged.ln1.original_component
    shares_norm = "ln2" not in dict(bridged.named_children())
    mlp_input = f"blocks.{layer}.{'ln1' if shares_norm else 'ln2'}.hook_in"
    norm = Norm.of(normalise, width, normalise.weight.device)
    return Block(bridged.attn, bridged.mlp, normalise, norm, mlp_input, shares_norm, heads, head_width)


class Wires:
    """What happens at each source and destination of one forward. A method may return a replacement, as a hook does."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.blocks = blocks_of(model)
        self.destinations = destination_numbers(model.shape.layers, model.shape.heads)
        # The input of the block that is running.
        self.stream = torch.empty(0)

    def embedded(self, embedding: Float[Tensor, "row token d_model"]) -> Tensor:
        return embedding

    def heads_read(self, layer: int, port: str, projected: Float[Tensor, "row token head d_head"]) -> Tensor:
        return projected

    def heads_wrote(self, layer: int, z: Float[Tensor, "row token head d_head"]) -> None:
        pass

    def mlp_wrote(self, layer: int, output: Float[Tensor, "row token d_model"]) -> None:
        pass

    def reads(self, layer: int, stream: Float[Tensor, "row token d_model"]) -> Tensor:
        """The input of a layer's MLP or, past the last layer, of the logits."""
        return stream

    def hooks(self) -> dict[str, Hook]:
        """For a forward that runs within `attached`."""
        hooks: dict[str, Hook] = {"ln_final.hook_in": partial(self.reads, len(self.blocks))}
        for layer, block in enumerate(self.blocks):
            hooks[f"blocks.{layer}.hook_in"] = partial(self._enter, layer)
            hooks[block.mlp_input] = partial(self.reads, layer)
            if block.shares_norm:
                # What `reads` gave that norm is for the MLP alone.
                hooks[f"blocks.{layer}.attn.hook_in"] = partial(self._normed_again, block)
        return hooks

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as undo:
            for layer, block in enumerate(self.blocks):
                for port in PORTS:
                    undo.enter_context(_after(getattr(block.attention, port), partial(self._project, layer, port)))
                undo.enter_context(block.attention.o.register_forward_pre_hook(partial(self._leave_heads, layer)))
                undo.enter_context(_after(block.mlp, partial(self.mlp_wrote, layer)))
                undo.enter_context(_ungrouped(block))
            yield

    def _enter(self, layer: int, stream: Tensor) -> Tensor:
        stream = stream.to(self.blocks[layer].norm.gain.device)  # the block before may be on another
        self.stream = stream if layer else self.embedded(stream)
        return self.stream

    def _normed_again(self, block: Block, _: Tensor) -> Tensor:
        return block.normalise(self.stream)

    def _project(self, layer: int, port: str, projected: Tensor) -> Tensor:
        return self.heads_read(layer, port, self.blocks[layer].by_head(projected)).flatten(-2)

    def _leave_heads(self, layer: int, _: Any, inputs: tuple[Tensor, ...]) -> None:
        self.heads_wrote(layer, self.blocks[layer].by_head(inputs[0].flatten(2)))


def _after(module: Any, change: Hook) -> Any:
    return module.register_forward_hook(lambda _module, _inputs, output: change(output))


@contextmanager
def _ungrouped(block: Block) -> Iterator[None]:
    """Attention expects a key and a value for every head, so that an edge into one head's leaves the others' alone."""
    settings = (
        (block.attention.original_component, "num_key_value_groups", 1),
        (block.attention.config, "n_key_value_heads", block.heads),
    )
    with ExitStack() as undo:
        for owner, name, value in settings:
            if getattr(owner, name, None):
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
        yield
