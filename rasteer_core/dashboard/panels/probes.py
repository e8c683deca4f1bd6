"""From which layer the answer can be read: one figure, with its controls."""

import streamlit as st

from rasteer_core.analyses.probe.finding import CONFOUNDED
from rasteer_core.analyses.probe.labels import usable_classes
from rasteer_core.analyses.probe.probe import Probe, probe
from rasteer_core.dashboard.panels.widgets import chart, heading, lead, note
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.errors import RasteerError
from rasteer_core.tasks.levels import factors_of
from rasteer_core.tasks.titles import task_title

_WITHOUT_CONFOUND = "counting"


def probes_panel(visit: Visit) -> Probe | None:
    task = visit.setup.task
    by = visit.view.read if visit.view.read in factors_of(task) else None
    heading("From which layer can it be read?", "probe", "residual stream")
    options = visit.url.bind_choice("read", [None, *factors_of(task)], by)
    st.selectbox("What to read", format_func=lambda name: name or "the answer", width=160, **options)
    try:
        usable_classes(task.examples, by)
    except RasteerError as error:
        note(str(error))
        return None
    with st.container():
        found = visit.later("Probing each layer", probe(visit.setup, by))
    if found is None:
        return None
    lead(found.sentence, minor=True)
    if found.finding == CONFOUNDED and task.name != _WITHOUT_CONFOUND and set("".join(task.answers)) == {")"}:
        st.button(
            f"Open “{task_title(_WITHOUT_CONFOUND)}”, where length tells little",
            on_click=visit.url.change,
            kwargs={"task": _WITHOUT_CONFOUND, "read": None},
            icon=":material/arrow_forward:",
        )
    chart(found.charts()["layers"](), found.provenance)
    note(
        "A probe is a simple classifier that we train on one layer's numbers. It shows what can be read there, and not "
        "what the model uses. The band is its 95% interval. The same kind of probe reads an untrained copy, the "
        "prompt's length, and the logits that the model gives to the answers (reweighted). " + " ".join(found.notes)
    )
    return found
