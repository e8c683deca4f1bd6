"""Figures about a circuit."""

import base64
import re

import pandas as pd
import plotly.graph_objects as go

from rasteer_core.analyses.circuit.graph import FAITHFUL_HIGH, FAITHFUL_LOW
from rasteer_core.drawing.style import (
    CONTROL,
    STEERED,
    UNSTEERED,
    Chart,
    finish,
    interval_bars,
    padded_range,
    row_axes,
    row_bars,
    row_marks,
    translucent,
)


def faithfulness_curve(curve: pd.DataFrame, marked: int | None = None) -> Chart:
    figure = go.Figure()
    figure.add_scatter(
        x=curve["edges"],
        y=curve["faithfulness"],
        error_y=interval_bars(curve, "faithfulness"),
        name="Largest",
        mode="lines+markers",
        marker={"color": STEERED, "size": [16 if size == marked else 7 for size in curve["edges"]], "opacity": 1},
        hovertemplate="%{x:,} edges keep %{y:.0%}<extra></extra>",
    )
    figure.add_scatter(
        x=curve["edges"],
        y=curve["random"],
        name="Random",
        mode="lines+markers",
        line={"color": CONTROL, "dash": "dot"},
        hovertemplate="%{x:,} random edges keep %{y:.0%}<extra></extra>",
    )
    figure.add_hrect(
        FAITHFUL_LOW,
        FAITHFUL_HIGH,
        fillcolor=translucent(UNSTEERED, 0.18),
        line_width=0,
        layer="below",
        annotation={"text": "faithful"},
        annotation_position="top left",
    )
    across = {"title": {"text": "Edges kept"}, "type": "log", "dtick": 1, "tickformat": ","}
    reach = padded_range([*curve["low"], *curve["high"], *curve["random"], FAITHFUL_HIGH])
    up = {"title": {"text": "Behaviour kept"}, "tickformat": ".0%", "range": reach}
    return finish("faithfulness", figure, curve, 380, xaxis=across, yaxis=up, showlegend=True)


def confirmed_edges(edges: pd.DataFrame) -> Chart:
    """Each score as a bar, and what really cutting the edge gave as a mark on it."""
    bars = row_bars(edges, "score", "score %{x:+.3f}", showlegend=False)
    marks = row_marks(edges, "real", "really cut %{x:+.3f}", name="Really cut")
    labels = (edges["source"] + " → " + edges["destination"]).tolist()
    axes = row_axes(labels, "Margin lost (bars: the score)")
    return finish("edges-really-cut", go.Figure([bars, marks]), edges, 120 + 20 * len(edges), showlegend=True, **axes)


def graph_picture(svg: str, edges: pd.DataFrame) -> Chart:
    """The drawing as a figure, so that it is saved as the others are. It stays made of shapes and text."""
    width, height = map(int, re.findall(r'viewBox="0 0 (\d+) (\d+)"', svg)[0])
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    image = {"source": source, "xref": "paper", "yref": "paper", "x": 0, "y": 1, "sizex": 1, "sizey": 1}
    hidden = {"visible": False}
    figure = go.Figure(go.Scatter(x=[], y=[]))
    return finish("graph", figure, edges, height + 40, top=0, width=width, images=[image], xaxis=hidden, yaxis=hidden)
