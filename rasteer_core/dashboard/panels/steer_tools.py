"""The continuation, the ablation and the fit."""

from collections.abc import Callable

import streamlit as st

from rasteer_core.analyses.ablate.ablation import ablate
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.fit.fit import LABEL, Fit, fit, fit_sentence
from rasteer_core.analyses.steer.continuation import marked_continuation
from rasteer_core.analyses.steer.generation import Generation, generate
from rasteer_core.dashboard.panels.widgets import chart, heading, note, prose, tip
from rasteer_core.dashboard.state.view import View
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.engine.progress import publish
from rasteer_core.method.recipe import LEARNED, Recipe
from rasteer_core.text.documents import render
from rasteer_core.text.labels import counted

ABLATED_PROMPTS = 120
_OFFERED = 5


def generate_tool(visit: Visit, ask: Ask) -> None:
    controls, texts = st.columns([1, 3], gap="medium")
    count = min(visit.view.tokens, visit.policy.new_tokens)
    controls.slider("New tokens", 1, visit.policy.new_tokens, **visit.url.bind("tokens", count))
    guard = controls.toggle("Steer only at a bracket fault", help=tip("guard"), **visit.url.bind("guard"))
    query = generate(visit.setup, ask.prompt, visit.intervention, count, guard, publish)
    with texts:
        if found := visit.later("Generating", query, live=_texts):
            _texts(found)
            place = found.first_difference
            differ = "The two are the same." if place is None else f"They first differ at token {place + 1}, in green."
            note(f"Each box is one new token. {differ}")


def _texts(generation: Generation) -> None:
    sides = {"Unsteered": generation.unsteered_pieces, "Steered": generation.pieces}
    marked = {side: marked_continuation(generation.prompt, pieces) for side, pieces in sides.items()}
    st.html(render("continuations", generation=generation, sides=marked))


def ablate_tool(visit: Visit, _: Ask) -> None:
    setup = visit.setup
    chosen = list(visit.view.ablate)
    controls, outcome = st.columns([1, 2], gap="medium")

    def choose(names: list[str]) -> None:
        visit.url.change(ablate=tuple(names))

    with controls:
        options = list(dict.fromkeys([*chosen, *(head.name for head in setup.shape.all_heads())]))
        bound = visit.url.bindings.arguments("ablate", chosen, choose)
        st.multiselect("Heads to ablate", options, chosen, placeholder="Such as L9H10", **bound)
        if top := [component.name for component in visit.order[: visit.view.k or _OFFERED]]:
            st.button(f"Take the top {counted(len(top), 'component')}", on_click=choose, args=(top,))
        note(
            "To ablate a head is to hold its output at its mean over the training prompts, so that it says nothing "
            "about this prompt. Heads matter if losing them does more harm than losing as many random ones."
        )
    if not chosen:
        return
    query = ablate(setup, chosen, prompts=ABLATED_PROMPTS, split=visit.view.split, steering=visit.intervention)
    with outcome:
        if found := visit.later("Ablating", query):
            prose(found.sentence)
            chart(found.charts()["accuracy"](), found.provenance)


def start_fit(visit: Visit) -> None:
    """Make the default fit the plan: at once if it is stored, and otherwise as soon as the fit tool has run it."""
    if stored := fit(visit.setup, Recipe()).stored():
        visit.adopt(stored.plan, "fitted")
    else:
        usual = View()
        visit.url.change(tool="fit", learn=usual.learn, heads=usual.heads, cost=usual.cost)
        st.session_state["fit to try"] = fit(visit.setup, Recipe()).key
        st.session_state["start the fit"] = True


def fit_tool(visit: Visit, _: Ask) -> None:
    setup = visit.setup
    total = len(setup.shape.all_heads())
    controls, outcome = st.columns([1, 2], gap="medium")
    with controls:
        _fit_settings(visit, total)
    query = fit(setup, visit.view.recipe(total), publish)
    with outcome:
        heading(LABEL, "fitted plan")
        if visit.policy.restricted and query.stored() is None:
            st.info("A fit is too heavy to start in a classroom. It shows here if it was run before the class.")
            return
        if st.session_state.pop("start the fit", False) and not visit.jobs.job(query.key):
            visit.jobs.start(query.key, "Fitting", query.compute, keep=True)
        found = visit.later("Fitting", query, button="Fit a plan", keep=True, live=_fit_charts)
        if found is None:
            note(
                "It learns on the training prompts, and checks on dev. GPT-2 Small takes about half a minute on a CPU."
            )
            return
        if st.session_state.pop("fit to try", None) == query.key:
            visit.adopt(found.plan, "fitted")
            st.rerun()
        # The plan's one cost on the page is beside its accuracy, from text that the fit never saw.
        prose(fit_sentence(found, with_cost=False))
        if found.intervention != visit.intervention:
            st.button("Use this plan", on_click=visit.adopt, args=(found.plan, "fitted"), type="primary")
        _fit_charts(found, visit.open_component)


def _fit_settings(visit: Visit, total: int) -> None:
    with st.container(horizontal=True):
        st.selectbox("Learn", help=tip("scale", "token bias"), **visit.url.bind_choice("learn", LEARNED))
        heads = visit.url.bind("heads", min(visit.view.heads or total, total))
        st.number_input(
            f"Most heads, of {total}", 1, total, disabled=visit.view.learn in ("biases", "readout"), **heads
        )
    label = "Most rise in perplexity, in %"
    st.number_input(label, 0.1, 100.0, step=1.0, help=tip("perplexity"), **visit.url.bind("cost"))


def _fit_charts(found: Fit, on_click: Callable[[str], None] | None = None) -> None:
    charts = found.charts()
    for column, (name, draw) in zip(st.columns(len(charts)), charts.items(), strict=True):
        with column:
            chart(draw(), found.provenance, on_click if name == "scales" else None)
