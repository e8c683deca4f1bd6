"""The lesson's last experiment: the student edits a line, and the model marks the challenges."""

import streamlit as st

from rasteer_core.analyses.common.query import gather
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.explain.prediction import predict
from rasteer_core.dashboard.panels.routes import arcs_figure
from rasteer_core.dashboard.panels.widgets import errors_shown, lead, note, prose, warnings
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.teaching.challenges import (
    CHALLENGES,
    DECOY_LINE,
    decoys_in,
    line_routes,
    mark,
    what_it_does,
)
from rasteer_core.text.labels import quoted

# More would bury the arc from a decoy.
_ARCS = 4


def challenges_panel(visit: Visit, setup: Setup) -> None:
    line = visit.view.line or DECOY_LINE
    left, right = st.columns([2, 3], gap="medium")
    with left.container(gap="xsmall"), errors_shown():
        st.text_area("Now edit the line, and press Ctrl+Enter", height=68, **visit.url.bind("line", line))
        visit.policy.check_text("The line", line)
        prediction = visit.now(predict(setup, Ask(line)))
        if prediction is None:
            return
        lead(what_it_does(prediction), minor=True)
        marks = visit.now(gather(*(mark(setup, challenge, line) for challenge in CHALLENGES))) or ()
        solved = st.session_state.setdefault(f"solved {setup.name}", set())
        for place, found in enumerate(marks):
            if found.is_met:
                solved.add(place)
            elif control := found.control:
                prose(f"Not yet: without your trick, on {quoted(control.prompt)}, it says {quoted(control.predicted)}.")
        for place, challenge in enumerate(CHALLENGES):
            prose(f"{'✓ Done.' if place in solved else '☐'} {challenge.task}")
        note(
            "A line counts only if the model gets it right once your trick is taken out. If it would rather go on with "
            "a comma, end on something that sounds final, such as end=5."
        )
        if line[-1].isspace():
            warnings(["The line ends in white space, which changes what comes next."])
        with right, errors_shown():
            _arcs(visit, setup, line)


def _arcs(visit: Visit, setup: Setup, line: str) -> None:
    found = visit.later("Tracing the routes", line_routes(setup, Ask(line)))
    if isinstance(found, str):
        note("There are no arcs for this line. They need a “(” near its end that can be swapped for another sign.")
    elif found:
        arcs_figure(found, lambda _: None, _ARCS)
        if decoys_in(line) and not decoys_in(found.counterfactual):
            note("These are the routes that the decoys change. An arc from a decoy means that it is being read.")
        else:
            note("These are the routes that carry news of the marked “(”.")
