"""A figure outside the page: in a notebook, in a report, or in a file for a paper."""

import html
from collections.abc import Mapping
from pathlib import Path
from textwrap import wrap
from typing import Any

import plotly.graph_objects as go

from rasteer_core.drawing.adapting import panels_across, stacked
from rasteer_core.drawing.style import INK, Chart, captioned
from rasteer_core.errors import RasteerError, require_choice, require_range
from rasteer_core.text.documents import ASSETS
from rasteer_core.text.labels import plain_html
from rasteer_core.text.methods import caption
from rasteer_core.text.saving import check_writable, user_path, write_file

# In inches: a column of a two-column paper, and its height.
COLUMN = 3.3
_TALLEST = 9
# At any size, text of 14 pixels is printed at 7 points.
_PIXELS_AN_INCH = 144
_DOTS_AN_INCH = {".svg": 96, ".pdf": 96, ".png": 300}
# In pixels.
_NARROWEST_PANEL = 240
_CAPTION_LETTER = 6.5
_LINES = {"gridcolor": "#E6EAF1", "zerolinecolor": "#D5DAE5"}
# The light page. Our scales are transparent at zero, so the background must be white.
_LOOK = {
    "paper_bgcolor": "white",
    "plot_bgcolor": "white",
    "font": {"family": "Source Sans Pro, Helvetica, Arial, sans-serif", "color": INK},
    "xaxis": {**_LINES, "showgrid": False, "zeroline": False, "title": {"standoff": 6}},
    "yaxis": _LINES,
}


def standalone(chart: Chart, provenance: Mapping[str, Any]) -> go.Figure:
    """The figure as the page shows it, with its caption, whatever Plotly's default template is."""
    spec = captioned(chart, caption(chart.name, provenance)).to_dict()
    # Plotly takes a translucent cell for a dark one, and would write on it in white.
    template = {"layout": _LOOK, "data": {"heatmap": [{"textfont": {"color": INK}}]}}
    return go.Figure(spec | {"layout": spec["layout"] | {"template": template}})


def save_figure(figure: go.Figure, path: str | Path, width: float = COLUMN, height: float | None = None) -> Path:
    """Write it in the format that the name's ending gives, at a size in inches."""
    target = user_path(path)
    ending = target.suffix.lower()
    require_choice("The ending of a figure's file", ending, _DOTS_AN_INCH)
    require_range("A figure's width in inches", width, 2, 40)
    if height is not None:
        require_range("A figure's height in inches", height, 1, 40)
    check_writable(target)
    figure = _laid_out(figure, width, height)
    size = {"width": figure.layout.width, "height": figure.layout.height}
    scale = _DOTS_AN_INCH[ending] * width / figure.layout.width
    write_file(target, _rendered(figure, {"format": ending[1:], "scale": scale, **size}))
    return target


def _laid_out(figure: go.Figure, width: float, height: float | None) -> go.Figure:
    """A figure with a width of its own is a fixed drawing, and is only scaled."""
    pixels = figure.layout.width or round(width * _PIXELS_AN_INCH)
    panels = panels_across(figure)
    # Panels that would be cramped go below one another, unless a height was asked for.
    if height is None and panels > max(1, pixels // _NARROWEST_PANEL):
        figure = stacked(figure, 2 if panels > 3 and pixels >= 2 * _NARROWEST_PANEL else 1)
    figure = go.Figure(figure)
    layout = figure.layout
    layout.sliders = ()  # nobody can drag a picture
    layout.width = pixels
    inch = pixels / width
    layout.height = round(height * inch if height else min(layout.height, max(_TALLEST, 2 * width) * inch))
    lines = wrap(html.unescape(layout.title.text or ""), int(pixels / _CAPTION_LETTER))
    layout.title.text = "<br>".join(map(plain_html, lines))
    return figure


def _rendered(figure: go.Figure, options: dict[str, Any]) -> bytes:
    try:
        import kaleido  # type: ignore[import-untyped]
        from kaleido import errors
    except ImportError:
        raise RasteerError("Saving a figure needs an extra: pip install 'rasteer-explorer[figures]'") from None
    scripts = [(ASSETS / name).as_uri() for name in ("figure-cells.js", "figure-print.js")]
    # MathJax would be fetched from the web, and would typeset users' text that has dollar signs.
    page = kaleido.PageGenerator(mathjax=False, others=scripts)
    try:
        return kaleido.calc_fig_sync(figure, opts=options, kopts={"page_generator": page})
    except errors.ChromeNotFoundError:
        problem = "Saving a figure needs Chrome or Chromium, and none was found."
    except (errors.BrowserFailedError, errors.BrowserClosedError, OSError, TimeoutError) as error:
        problem = f"Saving a figure needs Chrome, which was found but did not start or answer ({type(error).__name__})."
    raise RasteerError(
        f"{problem} Install a working one, or run kaleido_get_chrome. BROWSER_PATH chooses which is used."
    )
