"""Explain's picture of why, and the closer looks that are a click away."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import streamlit as st

from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.explain import figures
from rasteer_core.analyses.explain.explanation import Explanation
from rasteer_core.analyses.explain.grouping import group_parts, waterfalls
from rasteer_core.analyses.explain.layer_lens import layer_lens
from rasteer_core.analyses.explain.words import pushes_sentence
from rasteer_core.components import is_head_or_neuron
from rasteer_core.dashboard.panels.attention import every_head
from rasteer_core.dashboard.panels.verdict import what_was_tried
from rasteer_core.dashboard.panels.widgets import chart, csv_button, heading, is_narrow, note, prose, token_strip
from rasteer_core.dashboard.state.view import GROUPS, LENS_CELLS
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.drawing.style import signed_head_maps
from rasteer_core.text.labels import counted

_COLUMNS_ON_A_PHONE = 4


def who_wrote_it(visit: Visit, sides: dict[str, Explanation]) -> None:
    groupings = {side: group_parts(each, visit.setup.task, visit.scan, visit.scoring) for side, each in sides.items()}
    groups = [key for key, group in GROUPS.items() if group in groupings["Unsteered"].groups]
    opened = visit.view.group if visit.view.group in groups else None

    def clicked(name: str) -> None:
        if is_head_or_neuron(name):
            visit.url.change(component=name)
        else:
            visit.url.change(group=next((key for key, group in GROUPS.items() if group == name), None))

    side, shown = [*sides.items()][-1]
    heading("Who writes the margin", "margin", "direct effect", "head", "reliable", "MLP", "embedding")
    prose(pushes_sentence(shown, groupings[side].groups))
    pairs = {side: (each.subject, each.rival) for side, each in sides.items()}
    chart(figures.waterfall(waterfalls(groupings, GROUPS.get(opened or "")), pairs), shown.provenance, clicked)
    note(
        "Each bar is what one group of the model's parts adds. They sum to the margin: one token's score, or logit, "
        "minus the other's. A head is reliable if it alone points to the answer on most prompts of a kind, and "
        "“here” is this prompt's kind."
    )
    st.pills("Open a group", format_func=GROUPS.__getitem__, wrap=True, **visit.url.bind_pills("group", groups, opened))


def closer_looks(visit: Visit, ask: Ask, sides: dict[str, Explanation]) -> None:
    """Each is drawn only while it is open, which the address records."""
    side, shown = [*sides.items()][-1]
    looks: dict[str, tuple[str, Callable[[], None]]] = {
        "tokens": ("What else might it have said?", partial(_likeliest_tokens, side, shown)),
        "sensitivity": ("Which heads and neurons would change it?", partial(_what_would_change_it, visit, shown)),
        "sources": ("Which tokens of the prompt did it read?", partial(_sources_strip, visit, shown)),
        "attention": ("Where does each head look?", partial(every_head, visit, ask, len(shown.tokens))),
        "layers": ("How did the answer form, layer by layer?", partial(_by_layer, visit, ask, sides)),
        "tried": ("Which changes were tried on this prompt?", partial(what_was_tried, shown)),
    }
    lacking = {"sensitivity": shown.gradient is None, "tried": shown.interventions is None}
    with st.container(gap="xsmall"):
        for name, (question, draw) in looks.items():
            if lacking.get(name):
                continue
            is_open = name in visit.view.more
            bound = visit.url.bindings.arguments(f"more {name}", is_open, partial(_toggle, visit, name))
            with st.expander(question, is_open, **bound):
                if is_open:
                    draw()


def _toggle(visit: Visit, name: str, is_open: bool) -> None:
    others = tuple(other for other in visit.view.more if other != name)
    # A figure's setting goes with it, or a reload would open it again.
    settings: dict[str, dict[str, Any]] = {"sources": {"reader": None}, "layers": {"lens": "token"}}
    visit.url.change(more=(*others, name) if is_open else others, **settings.get(name, {}))


def _likeliest_tokens(side: str, found: Explanation) -> None:
    heading("The likeliest next tokens", "token", "logit")
    chart(figures.probabilities({side: found.top}, found.expected, 220), found.provenance)


def _what_would_change_it(visit: Visit, found: Explanation) -> None:
    heading("Each head's sensitivity", "sensitivity", "head")
    note("Turning a blue head up a little raises the margin, and an orange one lowers it. Click one to open it.")
    chart(found.charts()["sensitivity"](), found.provenance, visit.open_component)
    assert found.gradient is not None
    scatter, neurons = st.columns(2, gap="medium")
    with scatter:
        differ = int((found.heads * found.gradient.heads < 0).sum())
        title = f"{differ} of {found.heads.size} heads write one way, but turned up push the other"
        heading(title, "direct effect", "sensitivity")
        chart(found.charts()["scatter"](), found.provenance, visit.open_component)
    with neurons:
        heading("The neurons that the margin is most sensitive to", "neuron", "sensitivity")
        chart(found.charts()["neurons"](), found.provenance, visit.open_component)


def _sources_strip(visit: Visit, found: Explanation) -> None:
    heading("What the heads added to the margin, by the token that they read it from", "source", "token", "BOS")
    if found.head_sources is None:
        token_strip(found.tokens, None, found.in_template)
        return
    names = [head.name for head in visit.setup.shape.all_heads()]
    reader = visit.view.reader if visit.view.reader in names else None
    values = (
        found.sources if reader is None else found.head_sources.reshape(len(names), -1)[names.index(reader)].tolist()
    )
    token_strip(found.tokens, values, found.in_template)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        bound = visit.url.bind_choice("reader", [None, *names], reader)
        st.selectbox(
            "Read by", format_func=lambda name: name or "all heads", placeholder="all heads", width=200, **bound
        )
        csv_button("sources", pd.DataFrame({"token": found.tokens, "value": values}), found.provenance, "sources")


def _by_layer(visit: Visit, ask: Ask, sides: dict[str, Explanation]) -> None:
    heading("What the model would say if it stopped after each layer", "logit lens", "residual stream", "layer")
    cells = visit.url.bind_pills("lens", LENS_CELLS)
    st.segmented_control(
        "Cells", format_func=LENS_CELLS.__getitem__, required=True, label_visibility="collapsed", **cells
    )
    query = layer_lens(visit.setup, ask, visit.intervention)
    found = [*sides.values()][-1]
    if seen := visit.soon("Reading the layers", query) if visit.setup.weights.at_hand else query.stored():
        seen = seen.last(_COLUMNS_ON_A_PHONE) if is_narrow() else seen
        by_rank = visit.view.lens == "rank"
        grid = figures.layer_tokens(seen.tokens, seen.top, seen.probability, seen.rank, by_rank, found.in_template)
        chart(grid, seen.provenance)
        note(
            f"Each column is a guess at the token after it, for the prompt's last {counted(len(seen.tokens), 'token')}."
        )
    layers, heads = (st.container(), st.container()) if len(sides) > 1 else st.columns(2, gap="medium")
    with layers:
        heading("The margin, layer by layer", "margin", "residual stream")
        chart(figures.running_margin({side: each.running_margin for side, each in sides.items()}), found.provenance)
    with heads:
        heading("Each head's direct effect", "direct effect", "head")
        maps = {side: each.heads for side, each in sides.items()}
        chart(signed_head_maps("head-direct-effects", maps, "Direct effect"), found.provenance, visit.open_component)
