"""The edges of a circuit, after Hanna et al. (arXiv:2403.17806) and the MIB benchmark (arXiv:2504.13151).

1. Sources are the embedding, each head and each MLP. Destinations are each head's query, key and value, each MLP, and
   the logits. There is an edge wherever the source is written before the destination reads.
2. To cut an edge, the destination's input, before its norm, gets that source's output on the counterfactual in place
   of this run's, at every position.
3. An edge's score is the mean over prompts of Σ over positions (clean output − counterfactual output) · g. Here g is
   the margin's gradient with respect to the destination's input, averaged over m runs whose embedding is k/m of the
   way from the counterfactual to the clean one, for k = 1 to m.
4. A circuit of size n keeps the n edges of largest absolute score, and cuts the rest. By signed score it would drop
   the edges that work against the answer, and overshoot.
5. Its faithfulness is (circuit − nothing kept) / (everything kept − nothing kept), in mean margins on held-out
   prompts. From 0.8 to 1.2 it is faithful.
6. CMD is the area between 1 and the curve of faithfulness against the share of edges.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from rasteer_core.replacement import destination_numbers

EMBED = "embed"
LOGITS = "logits"
# MIB's ladder of sizes.
SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
FAITHFUL_LOW = 0.8
FAITHFUL_HIGH = 1.2

Edges = Int[np.ndarray, " edge"]


@dataclass(frozen=True)
class Graph:
    """Step 1. Edges are numbered by destination and then by source, both in the order that the model runs them."""

    layers: int
    heads: int
    # Whether a layer's MLP reads the stream before that layer's heads have written to it.
    parallel: bool

    @cached_property
    def sources(self) -> list[str]:
        names = [EMBED]
        for layer in range(self.layers):
            names += [*self._head_names(layer), f"MLP{layer}"]
        return names

    @cached_property
    def destinations(self) -> list[str]:
        names = []
        for layer, port in destination_numbers(self.layers, self.heads):
            if port:
                names += [f"{head}.{port}" for head in self._head_names(layer)]
            else:
                names.append(f"MLP{layer}" if layer < self.layers else LOGITS)
        return names

    @cached_property
    def fan_in(self) -> Int[np.ndarray, " destination"]:
        """How many sources each destination reads. They are always the first."""
        counts = np.zeros(len(self.destinations), int)
        for (layer, port), numbers in destination_numbers(self.layers, self.heads).items():
            earlier = 1 + layer * (self.heads + 1)
            follows_heads = port is None and layer < self.layers and not self.parallel
            counts[numbers] = earlier + (self.heads if follows_heads else 0)
        return counts

    @property
    def size(self) -> int:
        return int(self.fan_in.sum())

    @cached_property
    def exists(self) -> Bool[np.ndarray, "destination source"]:
        return np.arange(len(self.sources)) < self.fan_in[:, None]

    def ends(self, edges: Edges) -> list[tuple[str, str]]:
        """Each edge's source and destination, by name."""
        starts = self.fan_in.cumsum() - self.fan_in
        destinations = np.searchsorted(starts, edges, side="right") - 1
        pairs = zip((edges - starts[destinations]).tolist(), destinations.tolist(), strict=True)
        return [(self.sources[source], self.destinations[destination]) for source, destination in pairs]

    def cutting(self, edges: Edges | Sequence[int]) -> Bool[np.ndarray, "destination source"]:
        """Step 2's mask, for these edges alone."""
        is_cut = np.zeros(self.size, dtype=bool)
        is_cut[edges] = True
        mask = np.zeros_like(self.exists)
        mask[self.exists] = is_cut
        return mask

    def keeping(self, edges: Edges | Sequence[int]) -> Bool[np.ndarray, "destination source"]:
        """Step 2's mask, for all the other edges."""
        return self.exists & ~self.cutting(edges)

    def _head_names(self, layer: int) -> list[str]:
        return [f"L{layer}H{head}" for head in range(self.heads)]


def node_of(destination: str) -> str:
    """The name without its port."""
    return destination.partition(".")[0]


def largest_first(scores: Float[np.ndarray, " edge"]) -> Edges:
    """Step 4."""
    return np.argsort(-np.abs(scores), kind="stable")


def ladder(total: int) -> list[int]:
    """The size at each of `SHARES`. In a small graph some are equal."""
    return [max(1, int(share * total + 0.5)) for share in SHARES]


def is_faithful(faithfulness: float) -> bool:
    return FAITHFUL_LOW <= faithfulness <= FAITHFUL_HIGH


def circuit_model_distance(faithfulness: Sequence[float]) -> float:
    """Step 6, from the faithfulness at each of `SHARES`. With every edge it is 1."""
    return float(np.trapezoid(np.abs(1 - np.array([*faithfulness, 1])), [*SHARES, 1]))
