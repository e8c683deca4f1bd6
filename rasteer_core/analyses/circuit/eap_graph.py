"""A circuit in the JSON form of github.com/hannamw/EAP-IG, which the MIB benchmark also loads."""

from typing import Any

import numpy as np
from jaxtyping import Float

from rasteer_core.analyses.circuit.graph import EMBED, LOGITS, Edges, Graph, node_of
from rasteer_core.components import Component


def eap_graph(graph: Graph, d_model: int, scores: Float[np.ndarray, " edge"], kept: Edges) -> dict[str, Any]:
    """Every edge is listed with its score, since the benchmark makes circuits of its own sizes from them."""
    names = {name: _their_name(name) for name in (*graph.sources, *graph.destinations)}
    edges = {
        f"{names[source]}->{names[destination]}": {"score": score, "in_graph": False}
        for (source, destination), score in zip(graph.ends(np.arange(graph.size)), scores.tolist(), strict=True)
    }
    nodes = {names[name]: {"in_graph": name == LOGITS} for name in (*graph.sources, LOGITS)}
    for source, destination in graph.ends(kept):
        edges[f"{names[source]}->{names[destination]}"]["in_graph"] = True
        nodes[names[source]]["in_graph"] = True
        nodes[names[node_of(destination)]]["in_graph"] = True
    config = {"n_layers": graph.layers, "n_heads": graph.heads, "parallel_attn_mlp": graph.parallel, "d_model": d_model}
    return {"cfg": config, "nodes": nodes, "edges": edges}


def _their_name(name: str) -> str:
    node, _, port = name.partition(".")
    if node in (EMBED, LOGITS):
        return "input" if node == EMBED else "logits"
    if node.startswith("MLP"):
        return node.replace("MLP", "m")
    layer, _, head = Component.parse(node)
    return f"a{layer}.h{head}<{port}>" if port else f"a{layer}.h{head}"
