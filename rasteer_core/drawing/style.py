"""One palette, with one meaning a colour, and the pieces that every figure is built from.

The colours are Okabe and Ito's, which stay apart under colour blindness. Scales start from a transparent
grey, so the same figure reads on a light and on a dark page.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from rasteer_core.components import Shape, head_names
from rasteer_core.text.folding import fold_label
from rasteer_core.text.labels import plain_html, token_label

FOR = "#1F83C3"  # pushes for the expected token
AGAINST = "#D55E00"  # pushes for the rival
UNSTEERED = "#8A8F98"
STEERED = "#009E73"
CONTROL = "#E69F00"
RELIABLE = "#8E4FC2"
HALF_RELIABLE = "#CC79A7"
# Where an experiment has several plans or several controls: cool colours for plans, and warm ones for controls.
PLANS = (STEERED, "#56B4E9", "#4A56D6", "#9BC53D", "#14707E", "#B3A2F0")
CONTROLS = (CONTROL, "#E377A8", "#9C6644", "#CFC52B")
RULE = "rgba(128,128,128,0.7)"
# Text, where a figure cannot take the page's own colour.
INK = "#31333F"
# For an axis of signed values.
ZERO_LINE = {"zeroline": True, "zerolinecolor": RULE}
BOLD_ZERO_LINE = ZERO_LINE | {"zerolinewidth": 2}
_NOTHING = "rgba(128,128,128,0.07)"

SIGNED = [[0, AGAINST], [0.499, "rgba(213,94,0,0.03)"], [0.5, _NOTHING], [0.501, "rgba(31,131,195,0.03)"], [1, FOR]]
RELIABILITY = [[0, "rgba(142,79,194,0.05)"], [1, RELIABLE]]
GREYS = [[0, "rgba(138,143,152,0.05)"], [1, "rgba(138,143,152,0.75)"]]
SIDES = {"Unsteered": UNSTEERED, "Steered": STEERED}
PANELS_IN_A_ROW = 4
_LABELLED_HEADS = 5
# In pixels: the narrowest plot that labels are spaced for, and the room that a label takes.
_NARROWEST = 260
_LETTER_WIDTH = 7.5
_LABEL_HEIGHT = 15
_LIFTS = (20, -20, 37, -37, 54, -54)


@dataclass(frozen=True)
class Chart:
    name: str
    figure: go.Figure
    data: pd.DataFrame


def sign_colour(value: float) -> str:
    return FOR if value >= 0 else AGAINST


def token_text(token: str) -> str:
    return plain_html(token_label(token))


def run_labels(tokens: Sequence[str], runs: Sequence[list[int]], most: int) -> list[str]:
    """For an axis: each run's first position, and its token or else how many were folded."""
    return [f"{run[0]}: {fold_label(run) if len(run) > 1 else token_text(tokens[run[0]][:most])}" for run in runs]


def finish(name: str, figure: go.Figure, data: pd.DataFrame, height: int, top: int = 36, **layout: Any) -> Chart:
    """Add the common look and `layout`, as plain dicts: Plotly's own updates cost more than a forward."""
    spec = figure.to_dict()
    whole = spec["layout"] | {
        "height": height,
        "margin": {"l": 10, "r": 10, "t": top, "b": 10},
        "font": {"size": 14},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yref": "container", "yanchor": "top"},
        "hovermode": "closest",
        "dragmode": False,
        **layout,
    }
    for axis in {"xaxis", "yaxis", *(key for key in whole if key.startswith(("xaxis", "yaxis")))}:
        whole[axis] = whole.get(axis, {}) | {"automargin": True, "tickfont": {"size": 13}}
    return Chart(name, go.Figure({"data": spec["data"], "layout": whole}, _validate=False), data)


def panels(titles: Sequence[str], across: int = PANELS_IN_A_ROW) -> tuple[go.Figure, list[dict[str, int]], int]:
    """A figure with a titled panel for each name, each panel's place, and the number of rows."""
    across = min(across, len(titles))
    rows = -(-len(titles) // across)
    figure = make_subplots(
        rows,
        across,
        shared_yaxes=True,
        subplot_titles=[plain_html(title) for title in titles],
        horizontal_spacing=0.025,
        vertical_spacing=0.3 / rows,
    )
    return figure, [{"row": i // across + 1, "col": i % across + 1} for i in range(len(titles))], rows


def cells(values: np.ndarray, names: np.ndarray, hover: np.ndarray, **heatmap: Any) -> list[Any]:
    """A heatmap, and invisible points over its cells, because a heatmap itself reports no clicks."""
    rows, columns = np.indices(values.shape)
    points = go.Scatter(
        x=columns.ravel(),
        y=rows.ravel(),
        mode="markers",
        marker={"size": 16, "symbol": "square", "color": "rgba(0,0,0,0)"},
        customdata=names.reshape(-1, 1).tolist(),
        hovertext=hover.ravel().tolist(),
        hoverinfo="text",
        showlegend=False,
    )
    return [go.Heatmap(z=values, xgap=1, ygap=1, hoverinfo="skip", **heatmap), points]


def grid_axis(
    size: int, title: str | None = None, labels: Sequence[str] | None = None, most: int = 16
) -> dict[str, Any]:
    """An axis that fits a row or column of cells exactly."""
    ticks = list(range(0, size, 1 if labels else -(-size // most)))
    return {
        "range": [-0.5, size - 0.5],
        "tickvals": ticks,
        "ticktext": list(labels or map(str, ticks)),
        "title": {"text": title},
        "showgrid": False,
        "zeroline": False,
    }


def downward_axis(labels: Sequence[str], title: str | None = None) -> dict[str, Any]:
    """For rows that are read from the top."""
    return grid_axis(len(labels), title, labels) | {"range": [len(labels) - 0.5, -0.5]}


def colour_axis(scale: list[Any], low: float, high: float, title: str, **bar: Any) -> dict[str, Any]:
    colorbar = {"title": {"text": title, "side": "right"}, "thickness": 12, "outlinewidth": 0, **bar}
    return {"colorscale": scale, "cmin": low, "cmax": high, "colorbar": colorbar}


def signed_axis(maps: Iterable[np.ndarray], title: str) -> dict[str, Any]:
    """One colour scale for all these maps, centred on 0."""
    reach = float(max(np.abs(values).max() for values in maps)) or 1.0
    return colour_axis(SIGNED, -reach, reach, title)


def point_labels(
    points: Sequence[tuple[str, float, float]],
    across: Sequence[float],
    up: Sequence[float],
    height: float,
    width: float = _NARROWEST,
    panel: int = 1,
    lifts: Sequence[int] = _LIFTS,
) -> list[dict[str, Any]]:
    """Annotations that name points and do not overprint. Earlier points choose first; one with no room gets none.

    `across` and `up` are the axes' ranges, and `height` and `width` the plot's size in pixels. A label moves only up or
    down, by the first of `lifts` that is free, so a wider plot only parts them further.
    """
    pixels = [((x - across[0]) / np.ptp(across) * width, (y - up[0]) / np.ptp(up) * height) for _, x, y in points]
    taken: list[tuple[float, float, float]] = []
    labels = []
    for (name, x, y), (left, level) in zip(points, pixels, strict=True):
        size = _LETTER_WIDTH * len(name)
        for lift in lifts:
            points_too = [(*pixel, 8.0) for pixel in pixels] if lift else []
            clear = (
                abs(left - other_left) > (size + other_size) / 2 or abs(level + lift - other_level) > _LABEL_HEIGHT
                for other_left, other_level, other_size in taken + points_too
            )
            is_inside = not lift or _LABEL_HEIGHT / 2 < level + lift < height - _LABEL_HEIGHT / 2
            if is_inside and all(clear):
                taken.append((left, level + lift, size))
                number = "" if panel == 1 else panel
                place = {"x": x, "y": y, "xref": f"x{number}", "yref": f"y{number}", "ax": 0, "ay": -lift}
                look = {"font": {"size": 12}, "borderpad": 0, "arrowwidth": 1, "arrowhead": 0, "arrowcolor": UNSTEERED}
                labels.append({"text": name, "showarrow": bool(lift), **place, **look})
                break
    return labels


def padded_range(values: Any) -> list[float]:
    """An axis that holds these values and zero, with room for a label beyond each end."""
    low = min(0.0, float(np.nanmin(values)))
    high = max(0.0, float(np.nanmax(values)))
    room = 0.12 * (high - low or 1)
    return [low - room, high + room]


def head_maps(
    name: str,
    maps: dict[str, np.ndarray],
    axis: dict[str, Any],
    form: str,
    shown: Any = np.asarray,
    dotted: bool = False,
) -> Chart:
    """Layer × head heatmaps side by side on one colour scale, with the largest heads named.

    `shown` maps values to what is coloured. `dotted` cells get a mark in the middle, which a name must not cover.
    """
    figure, places, rows = panels(list(maps))
    layers, heads = next(iter(maps.values())).shape
    names = np.array(head_names(layers, heads))
    height = min(500, 170 + 13 * layers)
    # Panels side by side scroll on a phone, so they are never narrower than this.
    width = min(_NARROWEST, 2 * _NARROWEST / min(len(maps), PANELS_IN_A_ROW))
    # Where cells are wide, a name goes on its own.
    lifts = (0, *_LIFTS) if heads * len(maps) <= 24 and not dotted else _LIFTS
    annotations = [title.to_plotly_json() for title in figure.layout.annotations]
    for panel, (values, place) in enumerate(zip(maps.values(), places, strict=True), 1):
        largest = _largest_heads(shown(values), _LABELLED_HEADS if len(maps) < 3 else 2)
        annotations += point_labels(
            largest, (-0.5, heads - 0.5), (-0.5, layers - 0.5), height - 130, width, panel, lifts
        )
        hover = np.array([f"{head}: {value:{form}}" for head, value in zip(names, values.flat, strict=True)])
        for trace in cells(shown(values), names, hover, coloraxis="coloraxis"):
            figure.add_trace(trace, **place)
    figure.update_xaxes(**grid_axis(heads, "Head", most=16 if len(maps) < 2 else 8), tickangle=0)
    figure.update_yaxes(**grid_axis(layers))
    figure.update_yaxes(title_text="Layer", col=1)
    data = pd.concat([pd.Series(names, name="name"), pd.DataFrame({k: v.ravel() for k, v in maps.items()})], axis=1)
    return finish(name, figure, data, rows * height, coloraxis=axis, annotations=annotations)


def _largest_heads(values: np.ndarray, count: int) -> list[tuple[str, float, float]]:
    """Names and places. Heads that tie with one that is left out are left out too, since none is the larger."""
    sizes = np.nan_to_num(np.abs(values))
    order = np.argsort(-sizes, axis=None, kind="stable")
    cut = sizes.flat[order[count]] if count < len(order) else 0
    places = (divmod(int(index), values.shape[1]) for index in order[:count] if sizes.flat[index] > cut)
    return [(f"L{layer}H{head}", head, layer) for layer, head in places]


def interval_bars(table: pd.DataFrame, value: str = "accuracy") -> dict[str, Any]:
    above = table["high"] - table[value]
    below = table[value] - table["low"]
    return {"array": above, "arrayminus": below, "thickness": 1.2, "width": 3, "color": RULE}


def translucent(colour: str, alpha: float = 0.2) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{alpha})"


def head_grid(by_name: pd.Series, shape: Shape) -> np.ndarray:
    return by_name[head_names(shape.layers, shape.heads)].to_numpy().reshape(shape.layers, shape.heads)


def signed_head_maps(name: str, maps: dict[str, np.ndarray], title: str) -> Chart:
    return head_maps(name, maps, signed_axis(maps.values(), title), "+.3f")


def row_bars(table: pd.DataFrame, column: str, hover: str, **more: Any) -> go.Bar:
    """A horizontal bar for each row, in the colour of its sign."""
    colours = list(map(sign_colour, table[column]))
    return go.Bar(orientation="h", marker_color=colours, **_row_values(table, column, hover), **more)


def row_marks(
    table: pd.DataFrame, column: str, hover: str, symbol: str = "diamond", outline: float = 2, **more: Any
) -> go.Scatter:
    """A second value for each row, as a mark on its bar."""
    marker = {"symbol": symbol, "size": 10, "color": "white", "line": {"width": outline, "color": "black"}}
    return go.Scatter(
        y=np.arange(len(table)), mode="markers", marker=marker, **_row_values(table, column, hover), **more
    )


def _row_values(table: pd.DataFrame, column: str, hover: str) -> dict[str, Any]:
    """A row with a name can be clicked."""
    names = [[each] for each in table["name"]] if "name" in table else None
    return {"x": table[column], "customdata": names, "hovertemplate": f"{hover}<extra></extra>"}


def row_axes(labels: Sequence[str], title: str) -> dict[str, Any]:
    return {"xaxis": {"title": {"text": title}, **ZERO_LINE}, "yaxis": downward_axis(labels)}


def signed_bars(name: str, labels: Sequence[str], table: pd.DataFrame, column: str, title: str) -> Chart:
    figure = go.Figure(row_bars(table, column, "%{x:+.3f}"))
    return finish(name, figure, table, max(260, 100 + 20 * len(labels)), **row_axes(labels, title))


def captioned(chart: Chart, caption: str) -> go.Figure:
    """The figure with a line at its foot, so that a downloaded image says what it shows."""
    place = {"x": 0.99, "xanchor": "right", "y": 0.005, "yanchor": "bottom", "yref": "container", "automargin": True}
    title = {
        "text": plain_html(caption),
        "font": {"size": 11, "color": UNSTEERED, "weight": 400},
        "pad": {"t": 8},
        **place,
    }
    spec = chart.figure.to_dict()
    return go.Figure(spec | {"layout": spec["layout"] | {"title": title}}, _validate=False)


def described(figure: go.Figure, describe: Callable[[str], str]) -> go.Figure:
    """The figure with a few words on each component's hover label."""
    spec = figure.to_dict()
    for trace in spec["data"]:
        if isinstance(trace.get("customdata"), list | tuple):
            trace["customdata"] = [[*point, plain_html(describe(point[0]))] for point in trace["customdata"]]
            label = trace.get("hovertemplate", "%{hovertext}").removesuffix("<extra></extra>")
            last = max(map(len, trace["customdata"]), default=1) - 1
            trace.update(hovertemplate=f"{label}<br>%{{customdata[{last}]}}<extra></extra>", hoverinfo=None)
    return go.Figure(spec, _validate=False)
