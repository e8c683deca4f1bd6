"""Fit a finished figure to where it is shown: a phone's width, or a page's own words."""

from collections.abc import Callable
from typing import Any

import numpy as np
import plotly.graph_objects as go

# In pixels: the tallest that a stacked panel is, and the room for its axis and the next one's title.
_PANEL_HEIGHT = 250
_GAP = 110
# Between columns, as a share of the width.
_BETWEEN = 0.05
# A legend wraps on a phone.
_LEGEND_ROOM = 24


def panels_across(figure: go.Figure) -> int:
    layout = figure.layout.to_plotly_json()
    return len({tuple(layout[axis].get("domain", (0, 1))) for axis in layout if axis.startswith("xaxis")})


def stacked(figure: go.Figure, columns: int = 1) -> go.Figure:
    """The figure's panels in this many columns. Each row has its own axis labels."""
    spec = figure.to_dict()
    layout = spec["layout"]
    numbers = sorted({trace.get("xaxis", "x")[1:] for trace in spec["data"]}, key=lambda number: int(number or 1))
    first = dict(layout["yaxis"])
    height = min(_PANEL_HEIGHT, layout["height"] * np.ptp(first.get("domain", (0, 1))) - _GAP)
    height = max(height, 22 * len(first.get("ticktext", ())) if layout["height"] > 400 else 0, _GAP)
    whole = -(-len(numbers) // columns) * (height + _GAP) - _GAP
    for place, number in enumerate(numbers):
        across = layout[f"xaxis{number}"]
        up = layout[f"yaxis{number}"]
        row, column = divmod(place, columns)
        top = 1 - row * (height + _GAP) / whole
        for title in layout.get("annotations", ()):
            is_unmoved = title.get("xref") == title.get("yref") == "paper"
            if is_unmoved and np.allclose((title["x"], title["y"]), (np.mean(across["domain"]), up["domain"][1])):
                title.update(x=0.5, y=1, xref=f"x{number} domain", yref=f"y{number} domain")
        left = column * (1 + _BETWEEN) / columns
        across.update(domain=[left, min(1, left + (1 + _BETWEEN) / columns - _BETWEEN)], showticklabels=True)
        up.update(domain=[max(0, top - height / whole), top], showticklabels=not column)
        if up.get("matches") and not column and not up.get("title", {}).get("text"):
            up["title"] = first.get("title", {})
    for axis in [axis for axis in layout if axis[1:5] == "axis" and axis[5:] not in numbers]:
        del layout[axis]
    if "coloraxis" in layout:
        layout["coloraxis"].setdefault("colorbar", {}).update(len=height / whole, y=1, yanchor="top")
    layout["margin"]["t"] += _LEGEND_ROOM * bool(layout.get("showlegend"))
    layout["height"] = int(whole + layout["margin"]["t"] + _GAP)
    return go.Figure(spec, _validate=False)


def reworded(figure: go.Figure, reword: Callable[[str], str]) -> go.Figure:
    def visit(value: Any) -> Any:
        if isinstance(value, dict):
            # Plotly keeps an array of numbers as base64, under "bdata".
            return {key: inner if key == "bdata" else visit(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype.kind in "OU"):
            return [visit(inner) for inner in value]
        return reword(value) if isinstance(value, str) else value

    return go.Figure(visit(figure.to_dict()), _validate=False)
