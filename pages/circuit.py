"""How do the components connect, and is that all of it?"""

import streamlit as st

from rasteer_core.analyses.circuit.circuit import Circuit, circuit
from rasteer_core.analyses.circuit.edge_scores import CIRCUIT_TASKS, UnsuitableTaskError, contrast
from rasteer_core.analyses.circuit.words import highlights
from rasteer_core.analyses.mechanism.mechanism import describer
from rasteer_core.dashboard.panels.circuit import circuit_panel
from rasteer_core.dashboard.panels.patching_map import patching_map_panel
from rasteer_core.dashboard.panels.widgets import errors_shown, lead, prose
from rasteer_core.dashboard.state.visit import current_visit
from rasteer_core.tasks.titles import task_title

visit = current_visit()


def found_circuit() -> Circuit | None:
    """The quick check comes first, so that a task that will not do is never left to a long job."""
    query = circuit(visit.setup)
    if query.stored() is None:
        margins = visit.later("Checking the counterfactuals", contrast(visit.setup), button=None)
        if margins is None:
            return None
        margins.require_telling(visit.setup)
    return visit.later("Finding the circuit", query, keep=True)


def other_tasks() -> None:
    with st.container(horizontal=True):
        for task in CIRCUIT_TASKS:
            if task != visit.view.task:
                st.button(f"Open {task_title(task)}", on_click=visit.url.change, kwargs={"task": task})


with st.container(), errors_shown():
    headline = st.container()
    try:
        result = found_circuit()
    except UnsuitableTaskError as error:
        lead("No circuit can be traced on this task, so open another.")
        prose(str(error))
        other_tasks()
    else:
        with headline:
            lead(result.sentence if result else "The graph appears once every edge is scored and the largest are cut.")
        if result:
            prose(highlights(result))
            describe = describer(visit.setup)
            circuit_panel(visit, result, {name: describe(name) for name in result.graph.sources} if describe else {})
st.divider()
patching_map_panel(visit)
