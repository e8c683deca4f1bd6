"""Which heads and neurons give the answer, how reliably, and how much do they matter?"""

import streamlit as st

from rasteer_core.analyses.effects.effects import effects
from rasteer_core.analyses.scan import figures
from rasteer_core.analyses.scan.ranking import Ranking
from rasteer_core.analyses.scan.scan import gate_notes
from rasteer_core.analyses.scan.words import reliability_sentence
from rasteer_core.components import KINDS
from rasteer_core.dashboard.panels.attention import heads_by_type
from rasteer_core.dashboard.panels.by_hand import component_field
from rasteer_core.dashboard.panels.effects import effect_shown, effects_panel
from rasteer_core.dashboard.panels.scoring_controls import RELIABLE_ON, ranked_table, scoring_controls
from rasteer_core.dashboard.panels.widgets import chart, heading, lead, note, prose, table
from rasteer_core.dashboard.state.view import COLOURS, SHOWS
from rasteer_core.dashboard.state.visit import current_visit
from rasteer_core.tasks.task import FORCED_CHOICE

visit = current_visit()


def heads(ranking: Ranking) -> None:
    heading("Each head's accuracy. Click one to open it.", "accuracy", "logit lens", "sub-task")
    maps = figures.head_accuracy(ranking.table, visit.setup.shape, ranking.scoring.accuracy_threshold)
    chart(maps, ranking.provenance, visit.open_component)


def neurons(ranking: Ranking) -> None:
    shape = visit.setup.shape
    scored = len(ranking.of_kind("neurons"))
    note(
        f"Of {shape.layers * shape.neurons:,} neurons, {scored:,} strongly raise or lower one of the task's answers, "
        "and only those are scored. Any can be opened by name."
    )
    if not scored:
        return
    left, right = st.columns(2, gap="medium")
    with left:
        pages = -(-scored // figures.NEURONS_ON_A_PAGE)
        page = min(visit.view.neurons, pages)
        heading("Accuracy, in rank order. Click one to open it.", "accuracy", "static projection")
        rows = figures.neuron_accuracy(ranking.table, page, ranking.scoring.accuracy_threshold)
        chart(rows, ranking.provenance, visit.open_component)
        st.number_input(f"Page, of {pages}", 1, pages, width=180, **visit.url.bind("neurons", page))
    with right:
        heading("Reliable neurons in each layer", "accuracy threshold")
        chart(figures.reliable_neurons(ranking.table, ranking.scoring.accuracy_threshold, shape), ranking.provenance)


def scatter(ranking: Ranking) -> None:
    heading("Each point is a component. Click one to open it.", "recall", "precision", "sound", "specialist")
    chart(figures.precision_recall(ranking.table), ranking.provenance, visit.open_component)


def spread(ranking: Ranking) -> None:
    for kind in filter(ranking.of_kind, ("heads", "neurons")):
        heading(f"How many {kind} have each accuracy (log scale)", "accuracy", "accuracy threshold")
        chart(
            figures.accuracy_histograms(ranking.table, KINDS[kind][0], ranking.scoring.accuracy_threshold),
            ranking.provenance,
        )
    if ranking.has_generality:
        heading("How many are reliable on no sub-task, on one, and on more", "reliable", "sub-task")
        table("generality", ranking.generality_counts, ranking.provenance, {"generality": RELIABLE_ON})


def tabs() -> None:
    choices, search = st.columns([3, 1], vertical_alignment="bottom")
    choices.segmented_control(
        "Show",
        format_func=SHOWS.__getitem__,
        required=True,
        wrap=True,
        label_visibility="collapsed",
        **visit.url.bind_pills("show", SHOWS),
    )
    with search:
        component_field(visit, "Open a component", visit.open_component)
    if visit.view.show == "heads":
        with st.container(horizontal=True, vertical_alignment="center"):
            st.markdown("Colour by", width="content")
            st.segmented_control(
                "Colour by",
                format_func=COLOURS.__getitem__,
                required=True,
                label_visibility="collapsed",
                **visit.url.bind_pills("colour", COLOURS),
            )


if visit.view.show == "effects":
    headline = st.container()
    tabs()
    found = visit.later("Effects", effects(visit.setup))
    with headline:
        lead(found.sentence_on(effect_shown(visit, found)) if found else "The effects appear once they are measured.")
    if found:
        effects_panel(visit, found)
elif visit.view.show == "heads" and visit.view.colour == "type":
    heads_by_type(visit, tabs)
elif (ranked := visit.ranking) is None:
    lead("The heatmaps need the scan, which reads every head and neuron. The sidebar shows how far it has got.")
    tabs()
else:
    kind_shown = {"heads": "head", "neurons": "neuron"}.get(visit.view.show)
    lead(ranked.sentence_on("neurons" if kind_shown == "neuron" else "heads"))
    prose(reliability_sentence(ranked, kind_shown or "head"))
    tabs()
    {"heads": heads, "neurons": neurons, "scatter": scatter, "spread": spread}[visit.view.show](ranked)
    for each in gate_notes(visit.scan, visit.scoring) if visit.scan else ():
        note(each)
    if visit.setup.task.measure == FORCED_CHOICE:
        note("Accuracy here is a forced choice: a component's lens must prefer a right answer to the row's wrong ones.")
    if len(ranked.subtasks) > figures.MOST_PANELS:
        note(f"Panels show the first {figures.MOST_PANELS} sub-tasks. The table has them all.")
    scoring_controls(visit, ranked)
    ranked_table(ranked, kind_shown)
