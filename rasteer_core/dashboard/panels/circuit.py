"""A task's edges: the graph with its slider, the faithfulness beside it, and one edge cut for real."""

import threading
from collections.abc import Mapping

import pandas as pd
import streamlit as st
from cachetools import LRUCache, cached

from rasteer_core.analyses.circuit.circuit import MOST_DRAWN, Circuit, circuit
from rasteer_core.analyses.circuit.edge_scores import CIRCUIT_TASKS, contrast, cut_edge
from rasteer_core.analyses.circuit.figures import faithfulness_curve
from rasteer_core.analyses.circuit.words import highlights
from rasteer_core.analyses.common.pairs import UnsuitableTaskError
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.mechanism.component_tuning import describer
from rasteer_core.dashboard.panels.widgets import chart, component, csv_button, heading, lead, note, prose
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.tasks.titles import task_title
from rasteer_core.text.documents import asset
from rasteer_core.text.labels import counted
from rasteer_core.text.methods import download_name


def heads_view(visit: Visit) -> None:
    """The whole view: its headline, and the graph or the reason why there is none."""
    # `graph.js` rewrites it while the slider moves.
    headline = st.container(key="circuit-headline")
    try:
        found = _found_circuit(visit)
    except UnsuitableTaskError as error:
        lead("No graph of heads can be traced on this task.")
        for line in str(error).splitlines():
            prose(line)
        with st.container(horizontal=True):
            for task in CIRCUIT_TASKS:
                if task != visit.view.task:
                    st.button(f"Open {task_title(task)}", on_click=visit.url.change, kwargs={"task": task})
        return
    if found is None:
        with headline:
            lead("The graph appears once every edge is scored and the largest are cut.")
        return
    wanted = visit.view.edges or found.readable
    size = min(found.faithfulness, key=lambda measured: abs(measured - wanted))
    with headline:
        lead(found.sentence_at(size))
    describe = describer(visit.setup)
    _panel(visit, found, size, {name: describe(name) for name in found.graph.sources} if describe else {})


def _found_circuit(visit: Visit) -> Circuit | None:
    """The quick check comes first, so that a task that will not do is never left to a long job."""
    query = circuit(visit.setup)
    if query.stored() is None:
        margins = visit.later("Checking the counterfactuals", contrast(visit.setup), button=None)
        if margins is None:
            return None
        margins.require_telling(visit.setup)
    return visit.later("Finding the circuit", query, keep=True)


def _panel(visit: Visit, circuit: Circuit, size: int, phrases: Mapping[str, str]) -> None:
    """`phrases` has words to put beside some nodes, by name."""
    edge = visit.view.edge if visit.view.edge and visit.view.edge <= circuit.total_edges else None
    if visit.view.has_plan:
        note("The plan is not applied here: these are the edges of the model as it was trained.")
    left, right = st.columns([5, 3], gap="medium")
    with right:
        with st.container(key="one-edge", gap="xsmall"):
            outcome = _one_edge(visit, circuit, edge, size) if edge else ""
            if edge is None:
                heading("Each line is an edge: one part reads another", "edge", "query, key and value", "logit")
                note("Hover over a part to see its edges, and click it to open it. Choose an edge to cut it for real.")
        heading("How much the largest edges keep", "faithfulness", "counterfactual")
        chart(faithfulness_curve(circuit.curve, size), circuit.provenance)
    with left:
        _graph(visit, circuit, phrases, {"size": size, "chosen": edge or 0, "outcome": outcome})
        csv_button("edges", lambda: edges_with_cuts(visit.setup, circuit, size, edge), circuit.provenance, "edges")
    prose(highlights(circuit.table))
    with st.expander("The ten largest scores, checked by really cutting each edge"):
        chart(circuit.charts()["confirmed"](), circuit.provenance)
        note("A score is a mean over the way from the counterfactual to the prompt, and a cut is made at the prompt.")
    for text in circuit.notes:
        note(text)


def edges_with_cuts(setup: Setup, circuit: Circuit, size: int, chosen: int | None) -> pd.DataFrame:
    """The circuit's edges and the chosen one, with the result of every cut that has been made."""
    table = circuit.kept(size).set_index("rank")
    if chosen and chosen not in table.index:
        table.loc[chosen] = circuit.largest(chosen).iloc[-1]
    for rank in table.index[table["real"].isna() & ((table.index <= MOST_DRAWN) | (table.index == chosen))]:
        if cut := cut_edge(setup, int(circuit.order[rank - 1])).stored():
            table.loc[rank, "real"] = cut.lost
    return table.sort_index().reset_index()


@cached(LRUCache(8), key=lambda circuit, phrases: repr((circuit.provenance, phrases)), lock=threading.Lock())
def _drawings(circuit: Circuit, phrases: Mapping[str, str]) -> dict[str, list[str]]:
    sizes = circuit.faithfulness
    return {"drawings": [circuit.svg(size, phrases) for size in sizes], "sentences": [*map(circuit.sentence_at, sizes)]}


def _graph(visit: Visit, circuit: Circuit, phrases: Mapping[str, str], state: dict[str, object]) -> None:
    def act() -> None:
        """The browser's word is checked against the circuit, like a link's."""
        action = st.session_state["graph"].get("action") or {}
        if action.get("size") in circuit.faithfulness:
            visit.url.change(edges=action["size"])
        if action.get("edge") in range(circuit.total_edges + 1):
            visit.url.change(edge=action["edge"] or None)
        if action.get("node") in circuit.graph.sources[1:]:
            visit.open_component(action["node"])

    data = {
        "sizes": list(circuit.faithfulness),
        **_drawings(circuit, phrases),
        **state,
        "name": download_name("edges", circuit.provenance),
    }
    graph = component("graph", "graph.js", html=asset("graph.html"), css=asset("graph.css"))
    graph(key="graph", data=data, on_action_change=act)


def _one_edge(visit: Visit, circuit: Circuit, rank: int, size: int) -> str:
    source, destination, score, lost, _ = circuit.largest(rank).iloc[-1]
    heading(f"{source} → {destination}, number {rank:,} by size", "margin")
    if rank > len(circuit.real):
        cut = visit.later("Cutting the edge", cut_edge(visit.setup, int(circuit.order[rank - 1])))
        lost = cut.lost if cut else None
    words = f"Its score, an estimate of what it adds to the margin, is {score:+.3f}."
    if lost is not None:
        change = f"{'lowers' if lost >= 0 else 'raises'} the mean margin by {abs(lost):.3f}"
        words += f" Really cutting it {change}, on {counted(circuit.prompts, 'prompt')}."
    if circuit.order[rank - 1] not in circuit.live(min(size, MOST_DRAWN)):
        words += " It is not drawn at this size."
    prose(words)
    return words
