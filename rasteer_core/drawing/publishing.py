"""A figure outside the page: in a notebook, in a report, or in a file for a paper."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import plotly.graph_objects as go

from rasteer_core.drawing.style import Chart, captioned
from rasteer_core.errors import RasteerError, require_choice
from rasteer_core.text.methods import caption
from rasteer_core.text.saving import check_writable, user_path, write_file

FORMATS = (".svg", ".pdf", ".png")
_WIDTH = 900
_LINES = {"gridcolor": "#E6EAF1", "zerolinecolor": "#D5DAE5"}
# The light page. Our scales are transparent at zero, so the background must be white.
_LOOK = {
    "paper_bgcolor": "white",
    "plot_bgcolor": "white",
    "font": {"family": "Source Sans Pro, Helvetica, Arial, sans-serif", "color": "#31333F"},
    "xaxis": {**_LINES, "showgrid": False, "zeroline": False},
    "yaxis": _LINES,
}


def standalone(chart: Chart, provenance: Mapping[str, Any]) -> go.Figure:
    """The figure as the page shows it, with its caption, whatever Plotly's default template is."""
    spec = captioned(chart, caption(chart.name, provenance)).to_dict()
    return go.Figure(spec | {"layout": spec["layout"] | {"template": {"layout": _LOOK}}})


def save_figure(figure: go.Figure, path: str | Path) -> Path:
    """Write it in the format that the name's ending gives."""
    figure = go.Figure(figure)
    figure.layout.sliders = ()  # nobody can drag a picture
    target = user_path(path)
    require_choice("The ending of a figure's file", target.suffix.lower(), FORMATS)
    check_writable(target)
    try:
        import kaleido  # type: ignore[import-untyped]
        from kaleido.errors import ChromeNotFoundError  # type: ignore[import-untyped]
    except ImportError:
        raise RasteerError("Saving a figure needs an extra: pip install 'rasteer-explorer[figures]'") from None
    form = target.suffix.lower()[1:]
    options = {"format": form, "width": _WIDTH, "height": figure.layout.height, "scale": 2 if form == "png" else 1}
    try:
        # MathJax would be fetched from the web, and would typeset users' text that has dollar signs.
        data = kaleido.calc_fig_sync(figure, opts=options, kopts={"mathjax": False})
    except ChromeNotFoundError:
        raise RasteerError(
            "Saving a figure needs Chrome or Chromium. Install one, or run kaleido_get_chrome."
        ) from None
    write_file(target, data)
    return target
