"""A circuit in words and figures."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from rasteer_core.analyses.circuit import figures
from rasteer_core.analyses.circuit.drawing import draw_graph
from rasteer_core.analyses.circuit.graph import FAITHFUL_HIGH, FAITHFUL_LOW, LOGITS, is_faithful, node_of
from rasteer_core.analyses.common.parts import Charts
from rasteer_core.components import is_head_or_neuron
from rasteer_core.text.labels import counted, listed
from rasteer_core.text.methods import caption

if TYPE_CHECKING:
    from rasteer_core.analyses.circuit.circuit import Circuit

# Any more edges than this make a solid block.
MOST_DRAWN = 325
_NAMED = 2


def sentence(circuit: "Circuit") -> str:
    largest = f"The {circuit.readable} largest of {circuit.total_edges:,} edges"
    if not circuit.is_measured:
        return f"{largest} are only candidates: {_why_unmeasured(circuit)}."
    kept = circuit.faithfulness[circuit.readable]
    keeps = f"{largest} keep {_percent(kept)} of the behaviour"
    size = circuit.faithful_from
    if size and is_faithful(kept):
        return f"{keeps}, so they are a faithful circuit. The smallest that was measured has {counted(size, 'edge')}."
    verdict = "which overshoots" if kept > FAITHFUL_HIGH else "so they are not the circuit"
    if size is None:
        return f"{keeps}, {verdict}, and no size up to {max(circuit.faithfulness):,} edges is faithful."
    faithful = f"{counted(size, 'edge')}, for {_percent(circuit.faithfulness[size])}"
    return f"{keeps}, {verdict}: the smallest faithful size measured is {faithful}."


def _why_unmeasured(circuit: "Circuit") -> str:
    prompts = counted(circuit.held_out, "held-out prompt")
    if circuit.curve["faithfulness"].isna().any():
        return f"on {prompts} the counterfactuals do not surely lower the margin, so faithfulness is undefined"
    return f"{prompts} cannot show whether any are faithful"


def _percent(share: float) -> str:
    """At an end of the faithful range, a whole number would hide which side it is on."""
    whole = round(100 * share)
    return f"{share:.1%}" if whole / 100 in (FAITHFUL_LOW, FAITHFUL_HIGH) else f"{whole}%"


def highlights(circuit: "Circuit") -> str:
    """What a newcomer should find first among the readable edges."""
    table = circuit.table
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


def size_sentence(circuit: "Circuit", size: int) -> str:
    """What this many edges keep, if that was measured."""
    words = f"The {size:,} largest edges"
    if not circuit.is_measured or size not in circuit.faithfulness:
        return f"{words}. What they keep is not established."
    point = circuit.curve.set_index("edges").loc[size].map(_percent)
    verdict = "faithful" if is_faithful(circuit.faithfulness[size]) else "not faithful"
    interval = "" if point["low"] == point["high"] else f" ({point['low']} to {point['high']})"
    return f"{words} keep {point['faithfulness']}{interval}, which is {verdict}. Random ones keep {point['random']}."


def drawing(circuit: "Circuit", size: int, phrases: Mapping[str, str]) -> str:
    about = caption("edges", circuit.provenance)
    if size > MOST_DRAWN:
        about = f"Only the {MOST_DRAWN} largest are drawn · {about}"
    edges = circuit.largest(min(size, MOST_DRAWN))
    return draw_graph(edges, circuit.graph, phrases, [size_sentence(circuit, size), about])


def charts(circuit: "Circuit") -> Charts:
    return {
        "faithfulness": lambda: figures.faithfulness_curve(circuit.curve),
        "confirmed": lambda: figures.confirmed_edges(circuit.largest(len(circuit.real))),
    }


def summary(circuit: "Circuit") -> tuple[str, pd.DataFrame]:
    return circuit.sentence, circuit.largest(5).round(3)
