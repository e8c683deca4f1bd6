"""Edges as an SVG drawing: a row for each layer's heads and each MLP, with the embedding at the foot.

Graph layout libraries place all nodes anew when one is added. Here nodes choose their places in the order of their
largest edges, so those get the clear paths, and the first few stay in place as more are added.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from rasteer_core.analyses.circuit.graph import EMBED, LOGITS, Graph, node_of
from rasteer_core.components import Component, is_head_or_neuron
from rasteer_core.drawing.style import AGAINST, FOR, sign_colour
from rasteer_core.replacement import PORTS
from rasteer_core.text.documents import render

# In pixels.
_NARROWEST = 660
_MARGIN = 12
_HEADER = 112
_NODE_HEIGHT = 20
_PHRASE_HEIGHT = 13
_LETTER = 8.4
_SMALL_LETTER = 5.6
_PORT_GAP = 15
_GAP = 6
_ROW_HEIGHTS = (35, 60)
_USUAL_HEIGHT = 360
# Past this many edges there is no room for phrases, and no clear path is left to look for.
_ROOMY = 70
# How many heads show their phrase. Any other node's is in its tooltip.
_DESCRIBED = 6
# What a place costs, against a pixel of an edge's sideways reach.
_COST_OF_CROSSING = 400
_COST_OF_OVERLAP = 10**7
_DASHES = {"q": "9 4", "k": "2.5 3.5"}


class Node(NamedTuple):
    name: str
    phrase: str
    x: float
    y: float
    width: float
    height: float


def draw_graph(edges: pd.DataFrame, graph: Graph, phrases: Mapping[str, str], captions: Sequence[str]) -> str:
    """`edges` has a `rank`, `source`, `destination`, `score` and `real` for each, the largest first."""
    links = list(zip(edges["source"], map(node_of, edges["destination"]), strict=True))
    names = list(dict.fromkeys(name for link in links for name in link if name not in (EMBED, LOGITS)))
    described = [name for name in names if is_head_or_neuron(name) and phrases.get(name)][:_DESCRIBED]
    shown = {name: phrases[name] for name in described if len(links) <= _ROOMY}
    heights = _heights(names, graph, shown)
    widths = {name: _node_width(name, shown.get(name, "")) for name in names}
    rows: Counter[float] = Counter()
    for name in names:
        rows[heights[name]] += round(widths[name] + _GAP)
    # Nodes that choose their places leave gaps, so a row needs more room than they fill.
    width = max(_NARROWEST, 1.5 * max(rows.values(), default=0))
    across = _across(links[:_ROOMY], heights, widths, width)
    nodes = {
        name: Node(name, "", width / 2, heights[name], width - 2 * _MARGIN, _NODE_HEIGHT) for name in (EMBED, LOGITS)
    }
    for name in names:
        height = _NODE_HEIGHT + (_PHRASE_HEIGHT if name in shown else 0)
        nodes[name] = Node(name, shown.get(name, ""), across[name], heights[name], widths[name], height)
    largest = max(edges["score"].abs(), default=0) or 1
    lines = [_line(edge, nodes, largest) for edge in edges.to_dict("records")]
    return render(
        "graph",
        width=round(width),
        height=round(heights[EMBED] + _NODE_HEIGHT),
        nodes=nodes.values(),
        lines=lines[::-1],
        phrases=phrases,
        captions=captions,
        colours={"for the answer": FOR, "against it": AGAINST},
        widths={f"score {share * largest:.2g}": _stroke(share) for share in (1, 0.1) if lines},
        has_phrases=bool(shown),
        dashes={"into a query": _DASHES["q"], "into a key": _DASHES["k"], "value, MLP or logits": "none"},
    )


def _node_width(name: str, phrase: str) -> float:
    return 14 + max(_LETTER * len(name), _SMALL_LETTER * len(phrase))


def _heights(names: Sequence[str], graph: Graph, described: Collection[str]) -> dict[str, float]:
    """Rows that hold no node are left out."""

    def stage(name: str) -> int:
        if is_head_or_neuron(name):
            return 2 * Component.parse(name).layer
        return 2 * int(name.removeprefix("MLP")) + (0 if graph.parallel else 1)

    stages = sorted(set(map(stage, names)), reverse=True)
    step = float(np.clip(_USUAL_HEIGHT / (len(stages) + 1), *_ROW_HEIGHTS))
    top = _HEADER + _NODE_HEIGHT / 2
    taller = set(map(stage, described))
    rows = np.array([step + (_PHRASE_HEIGHT if row in taller else 0) for row in stages])
    middles = top + step + rows.cumsum() - rows / 2
    heights = {name: float(middles[stages.index(stage(name))]) for name in names}
    return heights | {LOGITS: top, EMBED: top + 1.5 * step + float(rows.sum())}


def _across(
    links: Sequence[tuple[str, str]], heights: Mapping[str, float], widths: Mapping[str, float], width: float
) -> dict[str, float]:
    """Each node in turn takes the place where its edges are shortest, and no edge passes behind a node."""
    placed: dict[str, float] = {}
    for name, own_width in widths.items():
        choices = np.arange(_MARGIN + own_width / 2, width - _MARGIN - own_width / 2, 4)
        at: dict[str, float | np.ndarray] = {**placed, name: choices}
        costs = 0.1 * np.abs(choices - width / 2)
        for other, x in placed.items():
            if heights[other] == heights[name]:
                costs += _COST_OF_OVERLAP * (np.abs(choices - x) < (own_width + widths[other]) / 2 + _GAP)
        for source, target in links:
            if not {source, target} <= {*at, EMBED, LOGITS} or (source, target) == (EMBED, LOGITS):
                continue
            # An edge meets the embedding's bar or the logits' straight below or above its other end.
            start = at[target if source == EMBED else source]
            end = at[source if target == LOGITS else target]
            is_own = name in (source, target)
            if is_own:
                costs += 0.3 * np.abs(end - start)
            for other in placed if is_own else [name]:
                share = (heights[other] - heights[source]) / (heights[target] - heights[source])
                if 0 < share < 1:
                    # Behind a node's middle is worst, since there it looks like that node's own edge.
                    distance = np.abs(_along(start, end, share) - at[other]) / (widths[other] / 2 + _GAP)
                    costs += _COST_OF_CROSSING * np.where(distance < 1, 2 - distance, 0)
        placed[name] = float(choices[costs.argmin()])
    return placed


def _along(start: float | np.ndarray, end: float | np.ndarray, share: float) -> float | Float[np.ndarray, " choice"]:
    """How far across an edge's curve is, this share of the way up."""
    return start + (end - start) * share**2 * (3 - 2 * share)


def _stroke(share: float) -> float:
    return round(0.7 + 8 * share**0.6, 1)


def _line(edge: Mapping[Any, Any], nodes: Mapping[str, Node], largest: float) -> dict[str, object]:
    rank, source, destination, score, real = edge.values()
    target, _, port = destination.partition(".")
    end = nodes[target].x + (_PORT_GAP * (PORTS.index(port) - 1) if port else 0)
    start = nodes[source].x
    if (source, target) == (EMBED, LOGITS):
        start = end = 2 * _MARGIN
    elif source == EMBED:
        start = end
    elif target == LOGITS:
        end = start
    low = nodes[source].y - nodes[source].height / 2
    high = nodes[target].y + nodes[target].height / 2
    third = (low - high) / 3
    curve = (start, low, start, low - third, end, high + third, end, high)
    confirmed = "" if pd.isna(real) else f", really cut {real:+.3f}"
    return {
        "rank": rank,
        "source": source,
        "target": target,
        "path": "M{:.0f} {:.0f}C{:.0f} {:.0f} {:.0f} {:.0f} {:.0f} {:.0f}".format(*curve),
        "colour": sign_colour(score),
        "width": _stroke(abs(score) / largest),
        "dashes": _DASHES.get(port, "none"),
        "title": f"{rank}. {source} → {destination}: score {score:+.3f}{confirmed}",
    }
