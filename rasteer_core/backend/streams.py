"""Unsteered residual streams, kept so that a forward can start at the first layer that its edit touches.

Below that layer every plan computes the same values, so a search over scales pays for them once.
"""

from collections import OrderedDict
from functools import partial

from jaxtyping import Float
from torch import Tensor

from rasteer_core.backend.hooks import Tap
from rasteer_core.backend.packing import Batch

# A deep model keeps every second or third layer, so that whole splits fit.
_MOST_LAYERS = 12


class Streams:
    """Use it inside a piece: it has no lock. The least recently used streams go first."""

    def __init__(self, layers: int, limit_bytes: int) -> None:
        self._layers = range(layers)[:: -(-layers // _MOST_LAYERS)][1:]
        self._limit = limit_bytes
        self._kept: OrderedDict[tuple[bytes, int], Float[Tensor, "row slot d_model"]] = OrderedDict()
        self.size = 0

    def resume(self, batch: Batch, first_edited: float) -> tuple[int, dict[str, Tap]]:
        """The layer to start at, and hooks that give it its input and keep the unedited ones after it."""
        name = batch.fingerprint
        taps: dict[str, Tap] = {}
        for layer in reversed([layer for layer in self._layers if layer <= first_edited]):
            key, entrance = (name, layer), f"blocks.{layer}.hook_in"
            if key in self._kept:
                self._kept.move_to_end(key)
                return layer, taps | {entrance: partial(_instead, self._kept[key])}
            taps[entrance] = partial(self._keep, key)
        return 0, taps

    def clear(self) -> None:
        self._kept.clear()
        self.size = 0

    def _keep(self, key: tuple[bytes, int], stream: Tensor) -> None:
        self._kept[key] = stream
        self.size += stream.nbytes
        while self.size > self._limit:
            self.size -= self._kept.popitem(last=False)[1].nbytes


def _instead(kept: Tensor, _: Tensor) -> Tensor:
    return kept
