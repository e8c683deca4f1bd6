"""Figures about plans and what they do."""

import pandas as pd
import plotly.graph_objects as go

from rasteer_core.drawing.style import CONTROL, STEERED, UNSTEERED, Chart, finish, interval_bars
from rasteer_core.text.labels import plain_html


def accuracy_bars(
    split: str,
    unsteered: pd.DataFrame,
    steered: pd.DataFrame | None,
    random: pd.DataFrame | None,
    biased: pd.DataFrame | None = None,
) -> Chart:
    given = [("Unsteered", UNSTEERED, unsteered), ("Steered", STEERED, steered), ("Random components", CONTROL, random)]
    given.append(("Token biases alone", CONTROL, biased))
    sides = [(side, colour, table) for side, colour, table in given if table is not None]
    bars = [
        go.Bar(
            x=table["subtask"].map(plain_html),
            y=table["accuracy"],
            name=side,
            marker={"color": colour, "pattern_shape": "/" if table is biased else ""},
            error_y=interval_bars(table),
            hovertemplate="%{y:.1%}",
        )
        for side, colour, table in sides
    ]
    return finish(
        f"{split}-accuracy",
        go.Figure(bars),
        pd.concat([table.assign(series=side) for side, _, table in sides]),
        280,
        xaxis={"type": "category"},
        yaxis={"range": [0, 1.04], "tickformat": ".0%", "title": {"text": f"{split.title()} accuracy"}},
        showlegend=True,
    )
