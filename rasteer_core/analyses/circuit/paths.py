"""Which of a circuit's edges lie on a path from the embedding to the logits.

The others are dead, and cutting them changes nothing. A part whose inputs are all cut already writes its counterfactual
output, and what no kept edge reads cannot reach the logits.
"""

import numpy as np

from rasteer_core.analyses.circuit.graph import EMBED, LOGITS, Edges, Graph, node_of
from rasteer_core.components import is_head_or_neuron


def live_edges(graph: Graph, kept: Edges, at_last: bool = False) -> Edges:
    """In their given order. With only the last token cut, every head still reads the prompt's earlier tokens."""
    nodes = [*graph.sources, LOGITS]
    numbers = {name: number for number, name in enumerate(nodes)}
    readers = np.array([numbers[node_of(destination)] for destination in graph.destinations])
    is_kept = graph.cutting(kept)
    is_fed = np.array([name == EMBED or (at_last and is_head_or_neuron(name)) for name in nodes])
    for reader, sources in zip(readers, is_kept, strict=True):
        is_fed[reader] |= is_fed[:-1][sources].any()
    is_heard = np.array([name == LOGITS for name in nodes])
    for reader, sources in zip(readers[::-1], is_kept[::-1], strict=True):
        is_heard[:-1] |= sources & is_heard[reader]
    is_live = is_fed[:-1] & is_heard[readers, None]
    return kept[is_live[graph.exists][kept]]
