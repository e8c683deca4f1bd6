"""The lesson's own figures. Each is one panel with its numbers on it, so that it reads on a phone and on paper."""

from collections.abc import Mapping

import pandas as pd
import plotly.graph_objects as go

from rasteer_core.analyses.mechanism.separation import AnswerPair
from rasteer_core.drawing.style import (
    AGAINST,
    CONTROL,
    FOR,
    RELIABLE,
    RULE,
    STEERED,
    UNSTEERED,
    Chart,
    colour_axis,
    finish,
    grid_axis,
    padded_range,
    translucent,
)

# The order of the bars, with each one's colour and hatching.
METHODS = {
    "Unsteered": (UNSTEERED, ""),
    "Ranked heads": (STEERED, ""),
    "Random heads": (CONTROL, ""),
    "Token biases": (CONTROL, "/"),
}
_NUMBERED = {"textposition": "outside", "cliponaxis": False, "constraintext": "none", "hoverinfo": "skip"}


def accuracy_by_depth(tables: Mapping[str, pd.DataFrame]) -> Chart:
    """A table for each of some `METHODS`, with a row for each depth from 1."""
    figure = go.Figure()
    for method, table in tables.items():
        colour, hatching = METHODS[method]
        figure.add_bar(
            x=[f"Depth {depth}" for depth in range(1, len(table) + 1)],
            y=table["accuracy"],
            name=method,
            marker={"color": colour, "pattern_shape": hatching},
            texttemplate="%{y:.0%}",
            textangle=-90 if len(tables) > 2 else 0,
            textfont_size=12,
            **_NUMBERED,
        )
    data = pd.concat([table.assign(series=method) for method, table in tables.items()])
    up = {"range": [0, 1.22], "tickformat": ".0%", "dtick": 0.5, "title": {"text": "Test prompts right"}}
    return finish("accuracy-by-depth", figure, data, 300, top=50, yaxis=up, showlegend=len(tables) > 1)


def separation_against_prior(pairs: Mapping[str, AnswerPair]) -> Chart:
    """The two sum to the mean margin on the deeper prompts, so the longer bar decides those."""
    data = pd.DataFrame(list(pairs.values()))
    figure = go.Figure()
    for name, colour, hatching in (("separation", FOR, ""), ("prior", AGAINST, "/")):
        marker = {"color": colour, "pattern": {"shape": hatching, "solidity": 0.15, "fillmode": "overlay"}}
        labels = [f"{value:+.2f}" for value in data[name]]
        figure.add_bar(x=list(pairs), y=data[name], name=name.title(), marker=marker, text=labels, **_NUMBERED)
    up = {
        "range": padded_range(data[["separation", "prior"]].to_numpy() * 1.1),
        "title": {"text": "◀ fewer  ·  logits  ·  more ▶"},
        "zeroline": True,
        "zerolinecolor": RULE,
    }
    across = {"type": "category", "tickangle": 0}
    table = data[["first", "second", "separation", "prior"]].assign(bars=list(pairs))
    return finish("separation-against-prior", figure, table, 340, xaxis=across, yaxis=up, showlegend=True)


def heads_by_depth(accuracy: pd.DataFrame) -> Chart:
    """A row for each head, by name and best first, and a column for each depth from 1."""
    heatmap = go.Heatmap(
        z=accuracy.to_numpy(), texttemplate="%{z:.0%}", hoverinfo="skip", xgap=1, ygap=1, coloraxis="coloraxis"
    )
    places = [f"{place}. {name}" for place, name in enumerate(accuracy.index, 1)]
    # The scale stops short of its darkest, so that the numbers on the cells stay legible.
    shades = [[0, translucent(RELIABLE, 0.05)], [1, translucent(RELIABLE, 0.65)]]
    return finish(
        "best-heads-by-depth",
        go.Figure(heatmap),
        accuracy.reset_index(),
        110 + 26 * len(accuracy),
        top=10,
        xaxis=grid_axis(accuracy.shape[1], "Depth", [str(depth + 1) for depth in range(accuracy.shape[1])]),
        yaxis=grid_axis(len(places), labels=places) | {"range": [len(places) - 0.5, -0.5]},
        coloraxis=colour_axis(shades, 0, 1, "Points to the answer", tickformat=".0%"),
    )
