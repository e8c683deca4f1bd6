"""Figures about plans and what they do."""

from collections.abc import Mapping, Sequence

import pandas as pd
import plotly.graph_objects as go

from rasteer_core.drawing.style import CONTROL, SIDES, STEERED, UNSTEERED, Chart, finish, interval_bars, token_text
from rasteer_core.text.labels import plain_html

_SHOWN_TOKENS = 12
_BEFORE_DIFFERENCE = 4


def accuracy_bars(
    split: str,
    measure: str,
    unsteered: pd.DataFrame,
    steered: pd.DataFrame | None,
    random: pd.DataFrame | None,
    biased: pd.DataFrame | None,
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
        pd.concat([table.assign(series=side, measure=measure) for side, _, table in sides]),
        280,
        xaxis={"type": "category"},
        yaxis={"range": [0, 1.04], "tickformat": ".0%", "title": {"text": f"{split.title()} accuracy, {measure}"}},
        showlegend=True,
    )


def continuations(sides: Mapping[str, Sequence[str]], first_difference: int | None) -> Chart:
    """A token to a cell, around the first that differs. From there on, each side has its own colour."""
    rows = [(side, place, token) for side, tokens in sides.items() for place, token in enumerate(tokens, 1)]
    table = pd.DataFrame(rows, columns=["side", "place", "token"])
    start = max(0, (first_difference or 0) - _BEFORE_DIFFERENCE)
    figure = go.Figure()
    for side, tokens in sides.items():
        shown = range(start, min(len(tokens), start + _SHOWN_TOKENS))
        parted = [first_difference is not None and place >= first_difference for place in shown]
        figure.add_bar(
            y=[side] * len(shown),
            x=[1] * len(shown),
            base=[place + 0.5 for place in shown],
            orientation="h",
            text=[token_text(tokens[place]) for place in shown],
            textposition="inside",
            insidetextanchor="middle",
            textangle=0,
            hoverinfo="text",
            marker={
                "color": [SIDES[side] if each else "rgba(128,128,128,0.15)" for each in parted],
                "line": {"color": "white", "width": 2},
            },
        )
    axes = {
        "xaxis": {"title": {"text": "New token"}, "dtick": 1, "showgrid": False},
        "yaxis": {"autorange": "reversed"},
    }
    return finish("continuations", figure, table, 90 + 55 * len(sides), 10, barmode="overlay", showlegend=False, **axes)
