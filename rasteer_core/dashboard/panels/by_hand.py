"""Single components, each with a scale of its own."""

from collections.abc import Callable

import streamlit as st

from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.explain.explanation import sensitivity
from rasteer_core.analyses.explain.prediction import predict
from rasteer_core.dashboard.panels.widgets import entry_box, heading, note, tip, what_they_do
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.errors import RasteerError
from rasteer_core.text.labels import plain_markdown

MOST_BY_HAND = 3.0
_SLIDERS = 12
_SUGGESTIONS = 5
# A margin nearer to 0 than this reads as a tie.
_CLEAR_MARGIN = 0.05


def component_field(visit: Visit, label: str, on_entry: Callable[[str], None]) -> None:
    """A box for a name such as L9H10. A name that is none is refused just below it."""

    def entered(typed: str) -> None:
        try:
            on_entry(visit.setup.shape.find(typed[:40]).name)
        except RasteerError as error:
            st.session_state[f"problem {label}"] = visit.view, str(error)

    entry_box(label, entered, placeholder="L9H10 or L6N705", help=tip("component"))
    view, problem = st.session_state.get(f"problem {label}", (None, ""))
    if view is visit.view:
        st.error(plain_markdown(problem))


def by_hand(visit: Visit, ask: Ask) -> None:
    hand = visit.view.hand
    left, right = st.columns([1, 2], gap="large")
    with left:
        component_field(visit, "Add a component", lambda name: visit.set_by_hand(name, hand.get(name, 1.5)))
    with right:
        _suggestions(visit, ask)
    columns = st.columns(3, gap="large")
    for number, (name, scale) in enumerate(list(hand.items())[:_SLIDERS]):
        with columns[number % 3], st.container(horizontal=True, vertical_alignment="center"):
            _scale_slider(visit, name, scale)
    if len(hand) > _SLIDERS:
        note(f"{len(hand) - _SLIDERS} more have a scale. Add one by name to bring its slider here.")
    if hand:
        st.button("Remove all", on_click=visit.url.change, kwargs={"hand": {}})


def _scale_slider(visit: Visit, name: str, scale: float) -> None:
    def moved(new: float) -> None:
        if name in visit.view.hand:
            visit.url.change(hand={**visit.view.hand, name: new})

    bound = visit.url.bindings.arguments(f"hand {name}", scale, moved)
    label = f"{name} · {visit.ranking.tag(visit.setup.shape.find(name))}" if visit.ranking else name
    st.slider(label, 0.0, max(MOST_BY_HAND, scale), float(scale), step=0.05, help=_does(name), **bound)
    st.button("Remove", key=f"remove {name}", on_click=visit.set_by_hand, args=(name, None), type="tertiary")


def _suggestions(visit: Visit, ask: Ask) -> None:
    if (found := visit.soon("Measuring sensitivity", sensitivity(visit.setup, ask))) is None:
        return
    heads = sorted((head for head in visit.setup.shape.all_heads() if head.name not in visit.view.hand), key=found.of)
    for title, chosen, scales in (
        ("Turn down: the most negative sensitivity", [head for head in heads if found.of(head) < 0], (0.5, 0.25, 0.0)),
        (
            "Turn up: the most positive sensitivity",
            [head for head in heads[::-1] if found.of(head) > 0],
            (1.5, 1.75, 2.0),
        ),
    ):
        heading(title, "sensitivity")
        with st.container(horizontal=True):
            for head in chosen[:_SUGGESTIONS]:
                label = f"{head.name} ({found.of(head):+.2f})"
                if st.button(label, help=_does(head.name)):
                    visit.set_by_hand(head.name, _past_a_tie(visit, ask, head.name, scales))
                    st.rerun()


def _past_a_tie(visit: Visit, ask: Ask, name: str, scales: tuple[float, ...]) -> float:
    """The gentlest of the scales at which one answer clearly leads."""
    for scale in scales:
        steered = visit.now(predict(visit.setup, ask, visit.intervention.with_scales({name: scale})))
        if steered is None or abs(steered.margin) >= _CLEAR_MARGIN:
            return scale
    return scales[0]


def _does(name: str) -> str | None:
    return plain_markdown(what_they_do([name])) or None
