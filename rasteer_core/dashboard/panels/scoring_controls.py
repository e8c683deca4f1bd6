"""The settings that turn a scan into a ranking, and the ranked table. None of them runs the model."""

import streamlit as st

from rasteer_core.analyses.scan.ranking import Ranking
from rasteer_core.dashboard.panels.widgets import component_table, csv_button, heading, in_page_words, tip
from rasteer_core.dashboard.state.visit import Visit
from rasteer_core.method.accuracy import GATE_RANK
from rasteer_core.method.promotion import HIGHEST_TAU, LOWEST_TAU, METRICS
from rasteer_core.teaching.glossary import GLOSSARY

# What a page calls the paper's generality.
RELIABLE_ON = "reliable sub-tasks"


def scoring_controls(visit: Visit, ranking: Ranking) -> None:
    threshold, tau, metric, gate = st.columns([3, 3, 2, 3], vertical_alignment="center", gap="medium")
    threshold.slider(
        "Accuracy threshold", 0.0, 1.0, step=0.05, help=tip("accuracy threshold"), **visit.url.bind("threshold")
    )
    tau.slider(
        "Promotion threshold τ",
        LOWEST_TAU,
        HIGHEST_TAU,
        step=0.05,
        help=tip("promotion threshold τ"),
        **visit.url.bind("tau"),
    )
    metric.selectbox(
        "Order by",
        format_func=str.title,
        help=tip("metric", "recall", "precision", "F1"),
        **visit.url.bind_choice(
            "metric", [name for name in METRICS if name in ranking.metrics], ranking.scoring.metric
        ),
    )
    gate.toggle(f"Only in its top {GATE_RANK}", help=tip("gate"), **visit.url.bind("gate"))


def ranked_table(ranking: Ranking, kind: str | None) -> None:
    heading("The ranking. Click a name to open it.", "sound", "specialist", "unreliable", "accuracy", "F1")
    whole = ranking.table.dropna(axis=1, how="all")
    table = whole if kind is None else whole[whole["kind"] == kind].drop(columns="kind")
    table = table.assign(rank=range(1, len(table) + 1))
    columns = {name: st.column_config.NumberColumn(format="%.3f") for name in ranking.metrics} | {
        f"accuracy {name}": st.column_config.ProgressColumn(
            in_page_words(name), format="%.2f", min_value=0, max_value=1, color="violet", width="small"
        )
        for name in ranking.subtasks
    }
    columns["rank"] = st.column_config.NumberColumn(width=50, pinned=True)
    columns["generality"] = st.column_config.NumberColumn(RELIABLE_ON, help=GLOSSARY["generality"])
    component_table(table, f"ranking {kind}", columns)
    csv_button(f"{kind}-ranking" if kind else "ranking", table, ranking.provenance, "ranking")
