"""Accuracy with a set of components taken out."""

import pandas as pd
import plotly.graph_objects as go

from rasteer_core.drawing.style import CONTROL, STEERED, UNSTEERED, Chart, finish, interval_bars
from rasteer_core.text.labels import plain_html


def ablated_accuracy(table: pd.DataFrame, chosen: str, measured: str) -> Chart:
    figure = go.Figure()
    subtasks = list(map(plain_html, table["subtask"]))
    figure.add_bar(x=subtasks, y=table["before"], name="Whole model", marker_color=UNSTEERED)
    intervals = interval_bars(table, "after")
    figure.add_bar(x=subtasks, y=table["after"], error_y=intervals, name=chosen, marker_color=STEERED)
    figure.add_bar(x=subtasks, y=table["random"], name="Random sets of that size", marker_color=CONTROL)
    up = {"title": {"text": measured}, "tickformat": ".0%", "range": [0, 1.05]}
    return finish("ablation", figure, table, 340, xaxis={"type": "category"}, yaxis=up, showlegend=True)
