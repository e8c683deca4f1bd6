"""Accuracy and margin with a set of components taken out."""

import pandas as pd
import plotly.graph_objects as go

from rasteer_core.drawing.style import CONTROL, STEERED, UNSTEERED, Chart, finish, interval_bars
from rasteer_core.text.labels import plain_html


def ablated_accuracy(table: pd.DataFrame, chosen: str, measured: str) -> Chart:
    figure = _bars(table, "", chosen).update_traces(error_y=interval_bars(table, "after"), selector=1)
    up = {"title": {"text": f"Accuracy on {measured}"}, "tickformat": ".0%", "range": [0, 1.05]}
    return finish("ablation", figure, table, 340, xaxis={"type": "category"}, yaxis=up, showlegend=True)


def ablated_margin(table: pd.DataFrame, chosen: str, measured: str) -> Chart:
    figure = _bars(table, "margin_", chosen)
    up = {"title": {"text": f"Mean margin on {measured}"}}
    return finish("ablation-margin", figure, table, 340, xaxis={"type": "category"}, yaxis=up, showlegend=True)


def _bars(table: pd.DataFrame, prefix: str, chosen: str) -> go.Figure:
    figure = go.Figure()
    subtasks = list(map(plain_html, table["subtask"]))
    figure.add_bar(x=subtasks, y=table[f"{prefix}before"], name="Whole model", marker_color=UNSTEERED)
    figure.add_bar(x=subtasks, y=table[f"{prefix}after"], name=chosen, marker_color=STEERED)
    figure.add_bar(x=subtasks, y=table[f"{prefix}random"], name="Random sets of that size", marker_color=CONTROL)
    return figure
