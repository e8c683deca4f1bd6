"""The places that one prompt's answer passes through."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from rasteer_core.drawing.style import (
    SIGNED,
    Chart,
    colour_axis,
    finish,
    grid_axis,
    panels,
    token_text,
)

_TOKEN_LETTERS = 12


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
    reach = float(max(np.abs(values).max() for values in maps.values())) or 1.0
    colours = colour_axis(SIGNED, -reach, reach, "Margin lost")
    return finish("patching-by-token-and-layer", figure, data, min(520, 190 + 13 * layers), coloraxis=colours)
