"""Attention on the pages: every head's small map, the heads by type, and why one head attends where it does."""

from collections.abc import Callable

import streamlit as st

from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.inspect import figures
from rasteer_core.analyses.inspect.attention import (
    FEWEST_TOKENS,
    REPEATED_TOKENS,
    TYPICAL,
    attention_score,
    head_types,
    patterns,
    type_sentence,
)
from rasteer_core.analyses.inspect.inspection import Inspection
from rasteer_core.components import Component
from rasteer_core.dashboard.panels.by_hand import component_field
from rasteer_core.dashboard.panels.widgets import chart, errors_shown, heading, is_narrow, lead, note, prose
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.drawing.style import Chart
from rasteer_core.text.labels import token_label

_TOKENS_ON_A_PHONE = 14
# Of all the small maps together, in pixels.
_WIDTH = 760
_PHONE_WIDTH = 250


def every_head(visit: Visit, ask: Ask, length: int) -> None:
    steered = ", with the plan" if visit.intervention else ""
    heading(f"Every head's attention on this prompt{steered}. Click one to open it.", "attention", "head", "layer")
    if found := visit.soon("Reading every head's attention", patterns(visit.setup, ask, visit.intervention)):
        maps = figures.every_head(found.attention, found.starts, _PHONE_WIDTH if is_narrow() else _WIDTH)
        chart(_with_room(maps), found.provenance, visit.open_component)
        cells = len(found.starts)
        pooled = f" A cell stands for about {length / cells:.1f} of the {length:,} tokens." if cells < length else ""
        note(
            "In each small map the prompt runs downwards, and a row shows where that token looks, from the first token "
            f"on the left to itself on the diagonal. A head with nothing to do rests on the first token.{pooled}"
        )
        component_field(visit, "Open a head by name", visit.open_component)


def heads_by_type(visit: Visit, controls: Callable[[], None]) -> None:
    headline = st.container()
    controls()
    found = visit.later("Finding the heads' types", head_types(visit.setup))
    with headline:
        lead(found.sentence if found else "The heads' types appear once they are measured.")
        prose(
            f"We show the model {REPEATED_TOKENS} random tokens twice. A head has a type if, the second time, at least "
            f"{TYPICAL:.0%} of its attention goes to the token before (previous-token), to the same token's earlier "
            "place (duplicate-token), or to the token that followed it there (induction)."
        )
    if found:
        heading("Each head's type, unsteered. Click one to open it.", "attention", "head")
        chart(figures.head_types(found.table, visit.setup.shape), found.provenance, visit.open_component)


def one_head(visit: Visit, ask: Ask, seen: Inspection, follow: Callable[[str], None]) -> None:
    """Its map, beside the split of the cell that is chosen."""
    assert seen.tokens
    head = Component.parse(seen.name)
    view = visit.view
    st.subheader("Where it looks, and why", anchor=False, divider="gray")
    has_weights = visit.setup.weights.at_hand
    with st.container():
        typing = head_types(visit.setup, visit.intervention)
        if types := visit.later("Finding its type", typing) if has_weights else typing.stored():
            prose(type_sentence(types.of(head)))
    where, why = st.columns(2, gap="medium")
    score = None
    with why:
        choices = st.container(horizontal=True)
        with st.container(), errors_shown():
            if len(seen.tokens) >= FEWEST_TOKENS:
                query = attention_score(visit.setup, head, ask, visit.intervention, view.query, view.key)
                score = visit.soon("Splitting the attention score", query) if has_weights else query.stored()
        if score:
            prose(score.sentence)
            note("Attention is shared out by score, which is how well a query matches a key. Click a bar to open it.")
    cell = (score.query_position, score.key_position) if score else (view.query, view.key)
    with choices:
        _token_choice(visit, "query", seen.tokens, cell[0])
        _token_choice(visit, "key", seen.tokens[: None if cell[0] is None else cell[0] + 1], cell[1])

    def choose(name: str) -> None:
        query, key = map(int, name.split())
        visit.url.change(query=query, key=key)

    with where:
        heading("Where each token looks. Click a cell to ask why.", "attention", "query, key and value")
        most = _TOKENS_ON_A_PHONE if is_narrow() else figures.MOST_POSITIONS
        chart(
            _with_room(figures.attention(seen.tokens, seen.attention, seen.in_template, cell, most)),
            seen.provenance,
            choose,
            head.name,
        )
    if score:
        for side, title in (("query", "Who wrote the query"), ("key", "Who wrote the keys")):
            with why:
                heading(title, "query, key and value")
                chart(score.chart(side), score.provenance, follow, head.name)
    visit.url.write()  # a click in a dialog does not run the page, which would


def _with_room(maps: Chart) -> Chart:
    """On a phone the colour bar would take a third of the width."""
    maps.figure.update_layout(coloraxis_showscale=not is_narrow())
    return maps


def _token_choice(visit: Visit, name: str, tokens: list[str], chosen: int | None) -> None:
    shown = chosen if chosen in range(len(tokens)) else None
    st.selectbox(
        name.title(),
        range(len(tokens)),
        shown,
        format_func=lambda position: f"{position}: {token_label(tokens[position][:20])}",
        **visit.url.bindings.arguments(f"view {name}", shown, lambda new: visit.url.change(**{name: new})),
    )
