"""The lesson's own figures. Each is one panel with its numbers on it, so that it reads on a phone and on paper."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from rasteer_core.analyses.mechanism.separation import AnswerPair
from rasteer_core.analyses.trace.routes import Routes
from rasteer_core.drawing.style import (
    AGAINST,
    CONTROL,
    FOR,
    STEERED,
    UNSTEERED,
    ZERO_LINE,
    Chart,
    finish,
    padded_range,
    sign_colour,
)
from rasteer_core.text.labels import plain_html, token_label

# Each series' colour and hatching.
_LOOKS = {
    "Unsteered": (UNSTEERED, ""),
    "The model's answer": (UNSTEERED, ""),
    "The probe": (FOR, ""),
    "Best heads": (STEERED, ""),
    "Random heads": (CONTROL, ""),
    "Token biases": (CONTROL, "/"),
    "New read-out": (FOR, ""),
}
_NUMBERED = {"textposition": "outside", "cliponaxis": False, "constraintext": "none", "hoverinfo": "skip"}


def accuracy_by_depth(series: Mapping[str, Iterable[float]]) -> Chart:
    """Each series has an accuracy for each depth from 1."""
    rows = [(name, depth, share) for name, shares in series.items() for depth, share in enumerate(shares, 1)]
    data = pd.DataFrame(rows, columns=["series", "depth", "accuracy"])
    figure = go.Figure()
    for name, table in data.groupby("series", sort=False):
        colour, hatching = _LOOKS[str(name)]
        figure.add_bar(
            x=[f"Depth {depth}" for depth in table["depth"]],
            y=table["accuracy"],
            name=name,
            marker={"color": colour, "pattern_shape": hatching},
            texttemplate="%{y:.0%}",
            textangle=-90 if len(series) > 2 else 0,
            textfont_size=12,
            **_NUMBERED,
        )
    up = {"range": [0, 1.22], "tickformat": ".0%", "dtick": 0.5, "title": {"text": "Test prompts right"}}
    return finish("accuracy-by-depth", figure, data, 320, top=50, yaxis=up, showlegend=len(series) > 1)


def shortened(chart: Chart) -> Chart:
    """So that a tall figure and its slider share a small screen."""
    chart.figure.update_layout(height=545)
    return chart


def twin_margins(found: Routes) -> Chart:
    data = pd.DataFrame({"prompt": ["The prompt", "Its twin"], "margin": [found.margin, found.counterfactual_margin]})
    colours = list(map(sign_colour, data["margin"]))
    bars = go.Bar(x=data["prompt"], y=data["margin"], marker_color=colours, texttemplate="%{y:+.2f}", **_NUMBERED)
    title = f"◀ {plain_html(token_label(found.rival))}  ·  margin  ·  {plain_html(token_label(found.expected))} ▶"
    span = padded_range(np.append(1.2 * data["margin"], 0))
    up = {"range": span, "title": {"text": title}, **ZERO_LINE}
    return finish("margins-of-twins", go.Figure(bars), data, 320, yaxis=up)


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
        **ZERO_LINE,
    }
    across = {"type": "category", "tickangle": 0}
    table = data[["first", "second", "separation", "prior"]].assign(bars=list(pairs))
    return finish("separation-against-prior", figure, table, 340, xaxis=across, yaxis=up, showlegend=True)
