"""Unsteered residual streams, kept so that a forward can start at the first layer that its edit touches.

Below that layer every plan computes the same values, so a search over scales pays for them once.
"""

from collections.abc import Hashable
from functools import partial

from cachetools import LRUCache
from torch import Tensor

from rasteer_core.engine.models.hooks import Hook
from rasteer_core.engine.models.packing import Batch

# A deep model keeps every second or third layer, so that whole splits fit.
_MOST_LAYERS = 12


class ResidualCache:
    """Only the scheduler's thread uses it, so it has no lock."""

    def __init__(self, layers: int, limit_bytes: int) -> None:
        self._layers = range(layers)[:: -(-layers // _MOST_LAYERS)][1:]
        self.kept: LRUCache[Hashable, Tensor] = LRUCache(limit_bytes, lambda residual: residual.nbytes)

    def resume(self, batch: Batch, first_edited: float) -> tuple[int, dict[str, Hook]]:
        """The layer to start at, and hooks that give it its input and keep the unedited ones after it."""
        name = batch.fingerprint
        hooks: dict[str, Hook] = {}
        for layer in reversed([layer for layer in self._layers if layer <= first_edited]):
            key = (name, layer)
            entrance = f"blocks.{layer}.hook_in"
            if key in self.kept:
                return layer, hooks | {entrance: partial(_instead, self.kept[key])}
            hooks[entrance] = partial(self.keep, key)
        return 0, hooks

    def keep(self, key: Hashable, residual: Tensor) -> None:
        if residual.nbytes <= self.kept.maxsize:
            self.kept[key] = residual


def _instead(kept: Tensor, _: Tensor) -> Tensor:
    return kept
