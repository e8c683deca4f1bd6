"""The current prompt's routes: arcs over its tokens, one route's heads, and real blocks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import streamlit as st

from rasteer_core.analyses.trace.arcs import PHONE_WIDTH, WIDTH
from rasteer_core.analyses.trace.counterfactuals import Change
from rasteer_core.analyses.trace.routes import MOST_ARCS, Routes
from rasteer_core.analyses.trace.scores import CONFIRMED, LATER, Route
from rasteer_core.analyses.trace.trace import answer, patching_map, routes
from rasteer_core.dashboard.panels import widgets
from rasteer_core.dashboard.panels.prompt_box import prompt_box
from rasteer_core.dashboard.panels.widgets import chart, errors_shown, heading, lead, note, prose, tip
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.text.documents import asset, render
from rasteer_core.text.labels import quoted
from rasteer_core.text.methods import download_name

_SHOWN_HEADS = 4


def routes_view(visit: Visit) -> None:
    """The boxes keep their places whether or not there are arcs yet, so that typing is never cut short."""
    prompt = visit.prompt()
    view = visit.view
    headline = st.container(gap="xsmall")
    left, right = st.columns([9, 4], gap="medium")
    figure = left.container(gap="xsmall")
    found = None
    with figure, errors_shown():
        if prompt is not None:
            visit.policy.check_text("The counterfactual", view.counterfactual)
            change = Change(view.counterfactual) if view.counterfactual else Change(bracket=view.bracket)
            query = routes(visit.setup, visit.ask(prompt), change, visit.intervention)
            found = visit.later("Tracing the routes", query)
    with headline:
        lead(found.sentence if found else "Which tokens does the answer travel between?")
        if found:
            hint = " Click another bracket to change that one." if set(found.brackets) - set(found.changed) else ""
            prose(found.contrast + hint)
    if found:
        chosen = next((route for route in found.largest() if str(route) == view.route), found.largest()[0])
        with figure:
            count = arcs_figure(found, partial(_act, visit, found), view.routes, chosen, view.block)
            with st.container(horizontal=True, horizontal_alignment="right", key="csv chart arcs"):
                widgets.csv_button("routes", found.named(count), found.provenance, "of arcs")
        with right.container(gap="xsmall"), errors_shown():
            _one_route(visit, found, chosen)
            _blocks(visit, found, chosen)
    _boxes(visit, prompt, found)
    if found:
        _evidence(visit, found)


def _boxes(visit: Visit, prompt: str | None, found: Routes | None) -> None:
    left, right = st.columns([9, 4], gap="medium")
    with left:
        prompt_box(visit, prompt)
    right.text_area(
        "Counterfactual",
        height=90,
        placeholder=found.counterfactual if found else "",
        help=f"{tip('counterfactual')} Left empty, it is the row's own, or one open bracket becomes a plus.",
        **visit.url.bind("counterfactual"),
    )
    widgets.warnings(found.warnings if found else ())


def arcs_figure(
    found: Routes,
    on_action: Callable[[dict[str, Any]], None],
    count: int | None = None,
    chosen: Route | None = None,
    blocks: Sequence[str] = (),
) -> int:
    """The arcs and their slider. An action names a `count`, a `route` or a `bracket`. It returns the count drawn."""
    sizes = [size for size in found.curve["routes"].tolist() if size <= MOST_ARCS]
    count = min(sizes, key=lambda size: abs(size - (count or found.few)))
    data = {
        "drawing": found.drawing(count, blocks, PHONE_WIDTH if widgets.is_narrow() else WIDTH).svg,
        "sizes": sizes,
        "captions": list(map(found.kept, sizes)),
        "count": count,
        "chosen": chosen and str(chosen),
        "name": download_name("routes", found.provenance),
    }
    figure = widgets.component("arcs", "arcs.js", html=asset("arcs.html"), css=asset("arcs.css"))
    figure(key="arcs", data=data, on_action_change=lambda: on_action(st.session_state["arcs"].get("action") or {}))
    return count


def _act(visit: Visit, found: Routes, action: dict[str, Any]) -> None:
    """The browser's word is checked, like a link's."""
    if action.get("count") in range(1, MOST_ARCS + 1):
        visit.url.change(routes=int(action["count"]))
    if action.get("route") in list(map(str, found.largest())):
        visit.url.change(route=action["route"])
    if action.get("bracket") in found.brackets:
        visit.url.change(bracket=int(action["bracket"]), counterfactual="")


def _token(found: Routes, position: int) -> str:
    return f"{position} {quoted(found.tokens[position][:12])}"


def _one_route(visit: Visit, found: Routes, chosen: Route) -> None:
    rows = dict(zip(found.largest(), found.table.head(MOST_ARCS).to_dict("records"), strict=True))
    labels = {
        str(route): f"{_token(found, route.source)} → {_token(found, route.destination)} · {row['score']:+.2f}"
        for route, row in rows.items()
    }
    st.selectbox(
        "Route, largest first",
        format_func=labels.__getitem__,
        help=tip("route"),
        **visit.url.bind_choice("route", labels, str(chosen)),
    )
    row = rows[chosen]
    real = "" if np.isnan(row["real"]) else f" A real cut gives {row['real']:+.2f}."
    note(f"{row['values']:+.2f} from what is read, {row['pattern']:+.2f} from where heads look.{real}")
    with st.container(horizontal=True, gap="xxsmall"):
        for head in found.heads(*chosen).head(_SHOWN_HEADS).itertuples():
            label = f"{head.name} {head.score:+.2f}"
            opened = {"component": head.name, "route": str(chosen), "query": chosen.destination, "key": chosen.source}
            st.button(label, on_click=visit.url.change, kwargs=opened, width=122, key=f"route head {head.name}")


def _blocks(visit: Visit, found: Routes, chosen: Route) -> None:
    names = visit.view.block
    blocks = list(map(Route.parse, names))

    def block(is_on: bool) -> None:
        others = [name for name in visit.view.block if name != str(chosen)]
        visit.url.change(block=(*others, *[str(chosen)] * is_on))

    def hide(positions: list[int]) -> None:
        visit.url.change(block=(*(name for name in visit.view.block if ":" in name), *map(str, positions)))

    bind = visit.url.bindings.arguments
    is_blocked = chosen in blocks
    with st.container(horizontal=True, vertical_alignment="center", height=32, border=False):
        st.toggle("Block this route", is_blocked, **bind(f"block {chosen}", is_blocked, block))
        if names:
            st.button("Undo all", type="tertiary", on_click=visit.url.change, kwargs={"block": ()})
    positions = range(len(found.tokens) - 2, -1, -1)
    hidden = [source for source, destination in blocks if destination == LATER and source in positions]
    st.multiselect(
        "Hidden tokens",
        positions,
        hidden,
        partial(_token, found),
        placeholder="Hide a token from all later ones",
        label_visibility="collapsed",
        **bind("hidden tokens", hidden, hide),
    )
    before = visit.now(answer(visit.setup, found, (), visit.intervention))
    after = visit.now(answer(visit.setup, found, blocks, visit.intervention)) if before else None
    if before and after:
        st.html(render("route-answer", before=before, after=after))


def _evidence(visit: Visit, found: Routes) -> None:
    left, right = st.columns(2, gap="medium")
    with left:
        heading("The largest routes, checked by really cutting each", "route", "margin")
        widgets.table("largest-routes", found.named(CONFIRMED).drop(columns="layer").round(2), found.provenance)
    if found.curve["faithfulness"].notna().any():
        with right:
            heading("How much the largest routes keep", "faithfulness")
            chart(found.charts()["faithfulness"](), found.provenance)
    is_on = st.toggle(
        "Patch each token at each layer", help=tip("patching", "residual stream"), **visit.url.bind("map")
    )
    if is_on and (mapped := visit.later("Patching each token", patching_map(visit.setup, found, visit.intervention))):
        if not found.is_ignored:
            lead(mapped.sentence, minor=True)
        chart(mapped.chart(), mapped.provenance)
        note(
            "Each cell is a real run in which one place takes its counterfactual value. The stream is patched as it "
            "enters a layer. Tokens before the first that differs cannot matter, and are left out."
        )
