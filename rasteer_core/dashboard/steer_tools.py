"""The margin map, the continuation and the fit."""

from typing import Any

import pandas as pd
import streamlit as st

from rasteer_core.dashboard.visit import Visit
from rasteer_core.dashboard.widgets import chart, heading, lead, note, tip
from rasteer_core.display import plain_html
from rasteer_core.figures.ranking import head_scores
from rasteer_core.figures.steering import fit_curve, margin_cells, plan_map
from rasteer_core.progress import if_cached, publish
from rasteer_core.steering.fitting import LABEL, Recipe, fit
from rasteer_core.steering.generation import Generation, generate
from rasteer_core.steering.search import MAP_TOP_KS, margin_map

_PROMPT_TAIL = 300


def map_tool(visit: Visit, prompt: str) -> None:
    view, bench, expect, ranking = visit.view, visit.bench, visit.expect, visit.ranking
    if ranking is None:
        note("The map needs the ranking, and appears when the scan has finished.")
        return
    order, hand = ranking.of_kind(view.kind)[: max(MAP_TOP_KS)], dict(view.hand)
    # A long prompt makes the map take minutes, which nobody should get unasked.
    options: dict[str, Any] = {"button": "Map the margin"} if len(prompt) > _PROMPT_TAIL else {}
    settings = [prompt, expect, order, hand]
    found = visit.later(
        "Mapping the margin", settings, lambda: margin_map(bench, prompt, expect, order, hand), **options
    )
    if found is None:
        return

    def set_sliders(name: str) -> None:
        k, scale = name.split(":")
        visit.change(k=int(k), scale=float(scale))

    wins = int((found.margins > 0).sum())
    heading(f"The answer wins (✓) in {wins} of {found.margins.size} settings. Click one to set the sliders.", "margin")
    chart(margin_cells(found, view.k, view.scale), found.provenance, set_sliders)


def generate_tool(visit: Visit, prompt: str) -> None:
    left, right = st.columns(2, gap="large", vertical_alignment="center")
    count = min(visit.view.tokens, visit.policy.new_tokens)
    left.slider("New tokens", 1, visit.policy.new_tokens, **visit.bind("tokens", count))
    guard = right.toggle("Steer only at a bracket fault", help=tip("guard"), **visit.bind("guard"))
    bench, scales = visit.bench, visit.plan.changes
    settings = [prompt, scales, count, guard]
    found = visit.later(
        "Generating", settings, lambda: generate(bench, prompt, scales, count, guard, publish), live=_texts
    )
    if found:
        _texts(found)
        place = found.first_difference
        note("The two are the same." if place is None else f"They first differ at token {place + 1}, which is marked.")


def _texts(found: Generation) -> None:
    def card(title: str, pieces: list[str], balanced: bool) -> str:
        spans = [
            f"<mark>{plain_html(piece).replace(chr(10), '↵' + chr(10))}</mark>"
            if place == found.first_difference
            else plain_html(piece)
            for place, piece in enumerate(pieces)
        ]
        given = f'<span class="given">{plain_html(found.prompt[-_PROMPT_TAIL:])}</span>'
        check = "✓ The line's brackets balance" if balanced else "✗ The line's brackets do not balance"
        return (
            f'<div class="answer {title.lower()}">{title}<div class="text">{given}{"".join(spans)}</div>{check}</div>'
        )

    cards = card("Unsteered", found.unsteered_pieces, found.unsteered_balanced) + card(
        "Steered", found.pieces, found.balanced
    )
    st.html(f'<div class="answers">{cards}</div>')


def fit_tool(visit: Visit, _: str) -> None:
    bench = visit.bench
    heading(LABEL, "fitted plan")
    note("It learns one scale for each head on train, and stops on dev. GPT-2 Small takes a few minutes on a CPU.")
    total = len(bench.shape.all_heads())
    most = min(visit.view.heads or total, total)
    st.number_input(f"At most this many heads, of {total}", 1, total, width=240, **visit.bind("heads", most))
    recipe = Recipe(max_heads=most if most < total else None)

    def draw_curve(curve: pd.DataFrame) -> None:
        chart(fit_curve(curve, recipe.steps), bench.provenance("fit", vars(recipe)))

    if visit.policy.restricted and if_cached(lambda: fit(bench, recipe)) is None:
        st.info("A fit is too heavy to start in a classroom. It shows here once `rasteer fit` has run it.")
        return
    found = visit.later(
        "Fitting", most, lambda: fit(bench, recipe, publish), button="Fit a plan", keep=True, live=draw_curve
    )
    if found is None:
        return
    raised = sum(scale > 1 for scale in found.scales.values())
    lead(
        f"The fit turns {raised} heads up and {len(found.scales) - raised} down, as of step {found.chosen_step}.",
        minor=True,
    )
    st.button("Use this plan", on_click=visit.adopt, args=(found.plan,), type="primary")
    left, right = st.columns(2)
    with left:
        chart(plan_map(found.scales, bench.shape), found.provenance, lambda name: visit.change(component=name))
    if ranking := visit.ranking:
        with right:
            chart(head_scores(ranking, bench.shape), ranking.provenance, lambda name: visit.change(component=name))
    draw_curve(found.curve)
