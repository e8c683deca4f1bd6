"""Accuracy by layer, above the lines that it has to beat."""

from collections.abc import Mapping

import pandas as pd
import plotly.graph_objects as go

from rasteer_core.drawing.style import CONTROL, CONTROLS, FOR, RULE, UNSTEERED, Chart, finish, grid_axis, translucent
from rasteer_core.text.labels import plain_html

# By name: a level line's label, colour, dashes and width.
_LEVELS = {
    "output": ("Model's output", UNSTEERED, "solid", 4),
    "reweighted": ("Reweighted", UNSTEERED, "dash", 2),
    "length": ("Length alone", CONTROLS[1], "dashdot", 2),
    "chance": ("Chance", UNSTEERED, "dot", 1),
}
# In accuracy, the height of a label.
_LABEL_HEIGHT = 0.07


def accuracy_by_layer(
    table: pd.DataFrame, best: int, levels: Mapping[str, float], untrained: float, subject: str
) -> Chart:
    """`untrained` is the accuracy of the untrained copy's best layer."""
    layers = table["layer"].tolist()
    figure = go.Figure()
    band = {"fill": "toself", "fillcolor": translucent(FOR), "line_width": 0, "mode": "lines", "hoverinfo": "skip"}
    figure.add_scatter(x=layers + layers[::-1], y=[*table["high"], *table["low"][::-1]], **band)
    # Each line is named at its right end: the label, its colour, and the line's height there.
    labels = []
    for name, level in levels.items():
        label, colour, dash, width = _LEVELS[name]
        figure.add_hline(level, line={"color": colour, "dash": dash, "width": width}, opacity=1, layer="below")
        labels.append((f"{label} {level:.0%}", colour, level))
    for column, label, colour in (("untrained", f"Untrained {untrained:.0%}", CONTROL), ("accuracy", "Probe", FOR)):
        if table[column].notna().all():
            hover = "Layer %{x}: %{y:.1%}<extra></extra>"
            line = {"color": colour, "width": 3}
            figure.add_scatter(x=layers, y=table[column], mode="lines+markers", line=line, hovertemplate=hover)
            labels.append((label, colour, table[column].iloc[-1]))
    labels.sort(key=lambda label: label[2])
    for (text, colour, end), height in zip(labels, _spread([label[2] for label in labels]), strict=True):
        # A short line in its colour leads from each line's end to its label.
        place = {"x": 1, "xref": "paper", "xanchor": "left", "y": end, "ax": 14, "ay": height, "ayref": "y"}
        figure.add_annotation(text=text, font_size=13, arrowcolor=colour, arrowwidth=2, arrowhead=0, **place)
    reached = table["accuracy"][best]
    gap = round(100 * reached) - round(100 * levels["output"])
    ends = {"x": best, "y": reached, "ax": best, "ay": levels["output"], "axref": "x", "ayref": "y"}
    figure.add_annotation(text="", arrowside="end+start", arrowhead=2, arrowcolor=RULE, visible=abs(gap) > 5, **ends)
    headline = (
        f"Reading {plain_html(subject)}, unsteered<br>"
        f"Layer {best}: <b>{reached:.0%}</b> · gap to the output: <b>{gap} points</b>"
    )
    place = {"x": 0, "xref": "paper", "xanchor": "left", "y": 1, "yref": "paper", "yanchor": "bottom"}
    figure.add_annotation(text=headline, align="left", font_size=14, showarrow=False, xshift=-56, yshift=12, **place)
    return finish(
        "probes",
        figure,
        table.assign(**levels),
        400,
        xaxis=grid_axis(len(layers), "After layer", most=8) | {"tickangle": 0},
        yaxis={"range": [-0.02, 1.02], "tickformat": ".0%", "showgrid": False, "title": {"text": "Test accuracy"}},
        margin={"l": 10, "r": 138, "t": 68, "b": 10},
        showlegend=False,
    )


def _spread(heights: list[float]) -> list[float]:
    """Rising heights, moved just enough that their labels neither overprint nor pass the top."""
    for place in range(1, len(heights)):
        heights[place] = max(heights[place], heights[place - 1] + _LABEL_HEIGHT)
    ceiling = 1.0
    for place in reversed(range(len(heights))):
        heights[place] = min(heights[place], ceiling)
        ceiling = heights[place] - _LABEL_HEIGHT
    return heights
