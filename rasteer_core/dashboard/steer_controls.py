"""The sliders, and the answer that they change."""

import streamlit as st

from rasteer_core.analysis.prediction import Prediction
from rasteer_core.components import KINDS
from rasteer_core.dashboard.view import MAX_TOP_K
from rasteer_core.dashboard.visit import Visit
from rasteer_core.dashboard.widgets import note, tip
from rasteer_core.display import counted, plain_html, token_label
from rasteer_core.steering.search import FULL, QUICK, best_setting


def sliders(visit: Visit) -> None:
    ranking, view = visit.ranking, visit.view
    waiting = ranking is None
    st.slider("Top-k", 0, MAX_TOP_K, help=tip("top-k"), disabled=waiting, **visit.bind("k"))
    st.slider("Scale", 1.0, 2.0, step=0.05, help=tip("scale"), disabled=waiting, **visit.bind("scale"))
    st.radio(
        "Steer", horizontal=True, label_visibility="collapsed", disabled=waiting, **visit.bind_choice("kind", KINDS)
    )
    if ranking is None:
        note("The sliders need the ranking, and come alive when the scan has finished.")
    elif view.k > (scored := len(ranking.of_kind(view.kind))):
        note(f"Only {scored} {view.kind} are scored, so all of them are steered.")


def best_setting_button(visit: Visit) -> None:
    ranking, bench = visit.ranking, visit.bench
    if ranking is None or not bench.engine.loaded:
        return
    on_gpu = bench.model.device.type == "cuda" and not visit.policy.restricted
    effort, order = FULL if on_gpu else QUICK, ranking.of_kind(visit.view.kind)[:MAX_TOP_K]
    label = "Set the best k and scale on dev" + ("" if on_gpu else " (quick)")
    if best := visit.later(
        "Choosing on dev", order, lambda: best_setting(bench, order, effort), button=label, action=True
    ):
        visit.change(k=best[0], scale=best[1])
        st.rerun()


def answers(unsteered: Prediction, steered: Prediction) -> None:
    def card(title: str, found: Prediction) -> str:
        mark = {None: "", True: "✓ right · ", False: "✗ wrong · "}[found.is_right]
        token = plain_html(token_label(found.predicted))
        return f'<div class="answer {title.lower()}">{title}<b>{token}</b>{mark}margin {found.margin:+.3f}</div>'

    st.html(f'<div class="answers">{card("Unsteered", unsteered)}{card("Steered", steered)}</div>')


def steering_sentence(unsteered: Prediction, steered: Prediction, changed: int) -> str:
    before, after = token_label(unsteered.predicted), token_label(steered.predicted)
    wanted = token_label(unsteered.subject)
    if not changed:
        judged = {None: "", True: ", which is right", False: f" instead of {wanted}"}[unsteered.is_right]
        return f"Unsteered, the model says {before}{judged}. Raise top-k to steer it."
    subject = f"Steering {counted(changed, 'component')}"
    if before == after:
        judged = {None: "", True: ", which is right", False: f", not {wanted}"}[steered.is_right]
        return f"{subject} leaves the answer at {before}{judged}."
    effect = "fixes it: " if steered.is_right else "breaks it: " if unsteered.is_right else "changes it: "
    return f"{subject} {effect}{before} becomes {after}."
