"""The routes and places that one prompt's answer passes through."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from jaxtyping import Float

from rasteer_core.analyses.trace.glyphs import Drawing
from rasteer_core.drawing.style import (
    CONTROLS,
    INK,
    STEERED,
    Chart,
    finish,
    grid_axis,
    panels,
    signed_axis,
    token_text,
)
from rasteer_core.text.labels import plain_html

_TOKEN_LETTERS = 12
_ANCHORS = {"start": "left", "middle": "center", "end": "right"}


def arcs(drawing: Drawing, data: pd.DataFrame) -> Chart:
    """The page's drawing as a figure, in which a unit is a pixel."""
    shown = [glyph for glyph in drawing.glyphs if glyph.is_shown]
    shapes = [
        {
            "type": "path",
            "path": stroke.path,
            "fillcolor": "rgba(0,0,0,0)" if stroke.fill == "none" else stroke.fill,
            "line": {
                "color": stroke.colour or INK,
                "width": stroke.width,
                "dash": "4,3" if stroke.is_dashed else None,
            },
        }
        for glyph in shown
        for stroke in glyph.strokes
    ]
    annotations = [
        {
            "x": text.x,
            "y": text.y,
            "text": f"<b>{plain_html(text.text)}</b>" if text.is_bold else plain_html(text.text),
            "xanchor": _ANCHORS[text.anchor],
            "yanchor": "middle",
            "font": {"size": text.size} | ({"family": "Source Code Pro, monospace"} if text.is_code else {}),
            "bgcolor": "rgba(255,255,255,0.75)" if "of" in glyph.data else None,
            "borderpad": 0,
            "showarrow": False,
        }
        for glyph in shown
        for text in glyph.letterings
    ]
    across = {"range": [0, drawing.width], "visible": False}
    down = {"range": [drawing.height, 0], "visible": False}
    layout = {"xaxis": across, "yaxis": down, "shapes": shapes, "annotations": annotations}
    figure = go.Figure(go.Scatter(x=[], y=[]))
    return finish("routes", figure, data, int(drawing.height) + 36, 6, width=int(drawing.width) + 20, **layout)


def faithfulness(curve: pd.DataFrame) -> Chart:
    figure = go.Figure()
    for column, name, line in (
        ("faithfulness", "Largest scores", {"color": STEERED, "width": 3}),
        ("attention", "Most attention", {"color": CONTROLS[1], "dash": "dash"}),
        ("random", "Random", {"color": CONTROLS[0], "dash": "dot"}),
    ):
        hover = "%{x:,} routes keep %{y:.0%}"
        figure.add_scatter(x=curve["routes"], y=curve[column], name=name, line=line, hovertemplate=hover)
    across = {"title": {"text": "Routes kept"}, "type": "log", "tickvals": [4**power for power in range(9)]}
    up = {"title": {"text": "Effect kept"}, "tickformat": ".0%"}
    return finish("faithfulness-of-routes", figure, curve, 320, xaxis=across, yaxis=up, showlegend=True)


def patching_maps(
    maps: Mapping[str, Float[np.ndarray, "layer token"]], tokens: Sequence[str], data: pd.DataFrame
) -> Chart:
    """Token × layer heatmaps side by side, on one colour scale."""
    figure, places, _ = panels(list(maps))
    for values, place in zip(maps.values(), places, strict=True):
        hover = "layer %{y}: %{z:+.3f}<extra></extra>"
        figure.add_heatmap(z=values, xgap=1, ygap=1, coloraxis="coloraxis", hovertemplate=hover, **place)
    layers = len(next(iter(maps.values())))
    figure.update_xaxes(**grid_axis(len(tokens), labels=[token_text(token[:_TOKEN_LETTERS]) for token in tokens]))
    figure.update_yaxes(**grid_axis(layers))
    figure.update_yaxes(title_text="Layer", col=1)
    colours = signed_axis(maps.values(), "Margin lost")
    return finish("patching-by-token-and-layer", figure, data, min(520, 190 + 13 * layers), coloraxis=colours)
