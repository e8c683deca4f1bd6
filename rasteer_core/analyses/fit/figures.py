"""A fit's scales and biases, its accuracy round by round, and the settings that it chose among."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from rasteer_core.components import Component
from rasteer_core.drawing.style import (
    CONTROL,
    HALF_RELIABLE,
    RULE,
    STEERED,
    UNSTEERED,
    Chart,
    colour_axis,
    finish,
    grid_axis,
    head_maps,
    signed_bars,
    translucent,
)
from rasteer_core.text.labels import plain_html, token_label

# A sub-task's column in the curve begins with this, so that no name of a user's can be taken for another column.
ACCURACY_OF = "accuracy: "
_COLOURS = (UNSTEERED, "#56B4E9", CONTROL, HALF_RELIABLE)
_MOST_BIASES = 20
_DASHES = ("solid", "dot")
# As on the board: brown for a head that is turned down, and green for one that is turned up.
_DOWN_TO_UP = [[0, "#A6761D"], [0.499, translucent("#A6761D", 0.05)], [0.501, translucent(STEERED, 0.05)], [1, STEERED]]


def scale_map(scales: Mapping[str, float], layers: int, heads: int) -> Chart:
    grid = np.ones((layers, heads))
    for name, scale in scales.items():
        head = Component.parse(name)
        grid[head.layer, head.number] = scale
    marks = [1 / 3, 0.5, 1, 2, 3]
    labels = ["≤ ×⅓", "×½", "×1", "×2", "×3"]
    axis = colour_axis(_DOWN_TO_UP, -np.log(3), np.log(3), "Scale", tickvals=np.log(marks), ticktext=labels)
    chart = head_maps("plan", {"The fitted scales": grid}, axis, ".2f", lambda values: np.log(values.clip(1e-3)))
    chart.figure.update_xaxes(**grid_axis(heads, "Head", most=6))  # it stands in a narrow column
    return chart


def bias_bars(biases: Mapping[str, float]) -> Chart:
    largest = sorted(biases, key=lambda text: -abs(biases[text]))[:_MOST_BIASES]
    table = pd.DataFrame({"token": list(map(token_label, largest)), "bias": [biases[text] for text in largest]})
    return signed_bars("biases", list(map(plain_html, table["token"])), table, "bias", "Added to the token's logit")


def trade_off(trials: pd.DataFrame, allowed: float) -> Chart:
    figure = go.Figure()
    for name, is_chosen, colour, size in (
        ("A setting that was tried", False, CONTROL, 9),
        ("Chosen", True, STEERED, 14),
    ):
        own = trials[trials["chosen"] == is_chosen]
        marker = {"color": colour, "size": size, "symbol": "diamond" if is_chosen else "circle"}
        figure.add_scatter(x=own["dev_cost"], y=own["dev_accuracy"], name=name, marker=marker, mode="markers")
    figure.update_traces(hovertemplate="%{y:.1%} for %{x:+.1%}")
    line = {"color": RULE, "dash": "dash", "width": 1}
    figure.add_scatter(x=[allowed, allowed], y=[0, 1], name="Most allowed on dev", line=line, mode="lines")
    across = {"title": {"text": "Rise in dev perplexity"}, "tickformat": ".1%", "zeroline": False}
    up = {"title": {"text": "Mean dev accuracy"}, "range": [-0.04, 1.06], "tickformat": ".0%"}
    return finish("settings", figure, trials, 300, xaxis=across, yaxis=up, showlegend=True)


def fit_curve(curve: pd.DataFrame, target: float | None) -> Chart:
    """A round measures its prompts before it moves, so they stand one round back: 0 is the unsteered model."""
    lines = {name.removeprefix(ACCURACY_OF): curve[name] for name in curve if str(name).startswith(ACCURACY_OF)}  # type: ignore[attr-defined]
    styles = [{"color": colour, "dash": dash} for dash in _DASHES for colour in _COLOURS]
    if len(lines) > len(styles):
        lines = {"Mean of the sub-tasks": pd.DataFrame(lines).mean(axis=1)}
    figure = go.Figure()
    for (name, shares), style in zip(lines.items(), cycle(styles)):
        figure.add_scatter(x=curve["step"] - 1, y=shares, name=plain_html(name), line=style, mode="lines+markers")
    if "dev_accuracy" in curve:
        checks = curve.dropna(subset="dev_accuracy")
        marker = {"color": STEERED, "size": 13, "symbol": "diamond"}
        figure.add_scatter(x=checks["step"], y=checks["dev_accuracy"], name="Dev mean", marker=marker, mode="markers")
    figure.update_traces(hovertemplate="%{y:.1%}")
    if target:
        figure.add_hline(y=target, line={"color": RULE, "dash": "dash", "width": 1})
    across = {"title": {"text": "Rounds done"}, "range": [-0.3, max(12, len(curve)) + 0.5], "zeroline": False}
    up = {"title": {"text": "Accuracy on new prompts"}, "range": [-0.04, 1.06], "tickformat": ".0%"}
    return finish("fit", figure, curve, 300, xaxis=across, yaxis=up, showlegend=True)
