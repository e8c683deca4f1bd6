"""Pass@1, unsteered and steered."""

import pandas as pd
import plotly.graph_objects as go

from rasteer_core.drawing import style
from rasteer_core.drawing.style import Chart, finish, interval_bars


def pass_rates(table: pd.DataFrame) -> Chart:
    colours = list(style.SIDES.values())[: len(table)]
    figure = go.Figure(
        go.Bar(x=table["run"], y=table["pass@1"], error_y=interval_bars(table, "pass@1"), marker_color=colours)
    )
    return finish(
        "humaneval",
        figure.update_yaxes(title_text="Solved at the first try", tickformat=".0%", rangemode="tozero"),
        table,
        260,
    )
