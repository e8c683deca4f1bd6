"""Continuations side by side, a token to a cell."""

from collections.abc import Mapping, Sequence

import pandas as pd
import plotly.graph_objects as go

from rasteer_core.drawing.style import SIDES, Chart, finish, token_text

_SHOWN = 12
_BEFORE_DIFFERENCE = 4


def continuations(sides: Mapping[str, Sequence[str]], first_difference: int | None) -> Chart:
    """The tokens around the first that differs. From there on, each side has its own colour."""
    rows = [(side, place, token) for side, tokens in sides.items() for place, token in enumerate(tokens, 1)]
    table = pd.DataFrame(rows, columns=["side", "place", "token"])
    start = max(0, (first_difference or 0) - _BEFORE_DIFFERENCE)
    figure = go.Figure()
    for side, tokens in sides.items():
        shown = range(start, min(len(tokens), start + _SHOWN))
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
