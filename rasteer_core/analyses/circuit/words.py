"""What a newcomer should find first among a circuit's edges."""

from collections.abc import Sequence

import pandas as pd

from rasteer_core.analyses.circuit.graph import LOGITS, node_of
from rasteer_core.components import is_head_or_neuron
from rasteer_core.text.labels import listed

_NAMED = 2


def highlights(table: pd.DataFrame) -> str:
    """`table` has the largest edges, in order."""
    writers = table[(table["destination"] == LOGITS) & (table["score"] > 0)].set_index("source")["score"]
    heads = [f"{name} ({score:+.2f})" for name, score in writers.items() if is_head_or_neuron(str(name))][:_NAMED]
    against = table[table["score"] < 0].head(_NAMED)
    edges = [f"{edge.source} → {edge.destination} ({edge.score:+.2f})" for edge in against.itertuples()]
    sentences = []
    if heads:
        sentences.append(f"Of the heads, {listed(heads)} {_verb('write', heads)} most for the answer to the logits.")
    if edges:
        sentences.append(f"{listed(edges)} {_verb('count', edges)} most against the answer.")
    readers = sorted(set(map(node_of, against["destination"])))
    sources = set(against["source"])
    if len(sources) == 1 and sources <= set(writers.index):
        (source,) = sources
        sentences.append(
            f"So {listed(readers)} {_verb('work', readers)} against {source}, which itself writes for the answer "
            f"({writers[source]:+.2f})."
        )
    unit = ["Each number is what one edge adds to the right answer's lead, in logits."] if sentences else []
    return " ".join([*sentences, *unit])


def _verb(verb: str, subjects: Sequence[str]) -> str:
    return f"{verb}s" if len(subjects) == 1 else verb
