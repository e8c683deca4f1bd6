"""Cut or block routes between tokens. In a head, the message from token j to token i is p(i, j) · v(j)."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from rasteer_core.engine.models.hooks import Hooks
from rasteer_core.engine.models.model import Model
from rasteer_core.engine.models.packing import Batch


class Cut(NamedTuple):
    """Some routes that take their messages from another run, as they fall on a batch."""

    slots: Bool[np.ndarray, "row token"]
    chosen: Bool[np.ndarray, "destination source"]
    # That run's "pattern" and "values".
    recording: Mapping[str, Tensor]
    # By layer and head: the steering's scale, times the replacement's strength.
    weights: Float[np.ndarray, "layer head"]


def for_each_head(values: Float[Tensor, "... key_head d_head"], heads: int) -> Float[Tensor, "... head d_head"]:
    """With grouped queries, several heads read the same values."""
    return values.repeat_interleave(heads // values.shape[-2], -2)


def head_scales(model: Model, scales: Mapping[str, float]) -> Float[np.ndarray, "layer head"]:
    factors = model.shape.factors(scales)
    return np.array([factors.get(("head", layer), np.ones(model.shape.heads)) for layer in range(model.shape.layers)])


def between_slots(
    batch: Batch, slots: Bool[np.ndarray, "row token"], chosen: Bool[np.ndarray, "destination source"]
) -> Bool[np.ndarray, "row token key"]:
    """Routes are between positions, and attention is between a batch's slots."""
    padded = np.pad(chosen, (0, max(0, batch.positions.max() + 1 - len(chosen))))
    rows, columns = np.nonzero(slots)
    routes = np.zeros((*slots.shape, slots.shape[1]), dtype=bool)
    routes[rows, columns] = padded[batch.positions[rows, columns, None], batch.positions[rows]]
    return routes


class Rerouting:
    """Some families show their pattern only once the heads have written, so the cut is made in what they wrote."""

    def __init__(self, model: Model, batch: Batch, cuts: Sequence[Cut]) -> None:
        self.model = model
        self.batch = batch
        self.cuts = cuts
        self._routes = [between_slots(batch, cut.slots, cut.chosen)[cut.slots] for cut in cuts]
        self._seen: dict[str, Tensor] = {}

    def hooks(self) -> Hooks:
        return [
            (f"blocks.{layer}.attn.hook_{name}", partial(self._seen.__setitem__, name))
            for layer in range(self.model.shape.layers)
            for name in ("pattern", "v")
        ]

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as undo:
            for layer, block in enumerate(self.model._bridge.blocks):
                undo.enter_context(block.attn.register_forward_hook(partial(self._after_attention, layer)))
            yield

    def _after_attention(self, layer: int, _module: Any, _inputs: Any, output: tuple[Any, ...]) -> tuple[Any, ...]:
        written, *rest = output
        pattern = self._seen.pop("pattern")
        values = for_each_head(self._seen.pop("v"), self.model.shape.heads)
        change = torch.zeros_like(values)
        for cut, routes in zip(self.cuts, self._routes, strict=True):
            rows, columns = np.nonzero(cut.slots)
            ours = pattern[rows, :, columns] * pattern.new_tensor(routes)[:, None]
            weights = pattern.new_tensor(cut.weights[layer])[:, None]
            change[rows, columns] += weights * self._theirs(cut, layer).to(change)
            for row in np.unique(rows):
                own = torch.einsum("thk,khe->the", ours[rows == row], values[row])
                change[row, columns[rows == row]] -= weights * own
        output_weights = self.model.modules.output_weights(layer, "head").to(change)
        return written + change.flatten(2) @ output_weights.flatten(0, 1), *rest

    def _theirs(self, cut: Cut, layer: int) -> Float[Tensor, "slot head d_head"]:
        """What each token is sent along the cut routes in the other run."""
        positions = self.batch.positions[cut.slots]
        pattern = cut.recording["pattern"][layer][:, positions]
        values = for_each_head(cut.recording["values"][layer], len(pattern))
        return torch.einsum("htk,khe->the", pattern * pattern.new_tensor(cut.chosen[positions]), values)
