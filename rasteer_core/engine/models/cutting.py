"""Cut edges: each destination reads the stream less the change in the sources that it is cut from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from rasteer_core.engine.models.model import Model
from rasteer_core.engine.models.wiring import Wires


class Written(NamedTuple):
    """What the sources wrote at some tokens. A head's output is kept as its z, which is far smaller."""

    embedding: Float[Tensor, "token d_model"]
    z: Float[Tensor, "layer token head d_head"]
    mlps: Float[Tensor, "layer token d_model"]

    @classmethod
    def at(cls, places: Sequence[tuple[Mapping[str, Tensor], Int[np.ndarray, " token"]]]) -> "Written":
        """From some recordings, each at its own positions."""

        def joined(what: str, layers: slice = slice(None)) -> Tensor:
            return torch.cat([recording[what][layers, positions] for recording, positions in places], 1)

        return cls(joined("stream", slice(1))[0], joined("head"), joined("mlp"))


class Changes:
    """Each source's output less its output in another run. Sources are added in the order that the model runs them."""

    def __init__(self, model: Model, other: Written) -> None:
        self._model = model
        self._other = other
        self._values = other.embedding.new_empty((1 + model.shape.layers * (model.shape.heads + 1), *other[0].shape))
        self._count = 0

    @property
    def so_far(self) -> Float[Tensor, "source token d_model"]:
        return self._values[: self._count]

    def add_embedding(self, embedding: Float[Tensor, "token d_model"]) -> None:
        self._add(embedding.to(self._values)[None] - self._other.embedding)

    def add_heads(self, layer: int, z: Float[Tensor, "token head d_head"]) -> None:
        change = z - self._other.z[layer].to(z)
        self._add(change.transpose(0, 1) @ self._model.modules.output_weights(layer, "head").to(change))

    def add_mlp(self, layer: int, output: Float[Tensor, "token d_model"]) -> None:
        self._add(output.to(self._values)[None] - self._other.mlps[layer])

    def _add(self, changes: Float[Tensor, "source token d_model"]) -> None:
        self._values[self._count : self._count + len(changes)] = changes
        self._count += len(changes)


class Cutting(Wires):
    def __init__(
        self,
        model: Model,
        cuts: Sequence[Bool[np.ndarray, "destination source"]],
        slots: Sequence[Bool[np.ndarray, "row token"]],
        other: Written,
    ) -> None:
        """Each cut has its own slots. `other` is the other run at all of them, in that order."""
        super().__init__(model)
        self._cuts = np.stack(cuts)
        self._cut_at, rows, columns = np.nonzero(slots)
        self._slots = (rows, columns)
        self._changes = Changes(model, other)

    def embedded(self, embedding: Tensor) -> Tensor:
        self._changes.add_embedding(embedding[self._slots])
        return embedding

    def heads_wrote(self, layer: int, z: Tensor) -> None:
        self._changes.add_heads(layer, z[self._slots])

    def mlp_wrote(self, layer: int, output: Tensor) -> None:
        self._changes.add_mlp(layer, output[self._slots])

    def heads_read(self, layer: int, port: str, projected: Tensor) -> Tensor:
        destinations = self.destinations[layer, port]
        if not self._cuts[:, destinations].any():
            return projected
        block = self.blocks[layer]
        normed = block.normalise(self._inputs(self.stream, destinations))
        by_head = torch.einsum("thd,hed->the", normed, block.weights(port))
        bias = block.bias(port)
        projected = projected.clone()
        projected[self._slots] = by_head if bias is None else by_head + bias
        return projected

    def reads(self, layer: int, stream: Tensor) -> Tensor:
        patched = stream.clone()
        patched[self._slots] = self._inputs(stream, self.destinations[layer, None])[:, 0]
        return patched

    def _inputs(self, stream: Tensor, destinations: slice) -> Float[Tensor, "token destination d_model"]:
        changes = self._changes.so_far
        cut = self.model.tensor(self._cuts[self._cut_at, destinations, : len(changes)], torch.float32)
        whole = stream[self._slots].to(changes)
        return torch.baddbmm(whole[:, None], cut, changes.transpose(0, 1), alpha=-1).to(stream)
