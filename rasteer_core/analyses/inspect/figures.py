"""Figures about one head or neuron, and about where all the heads attend."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from jaxtyping import Float

from rasteer_core.components import Shape, head_names
from rasteer_core.drawing.style import (
    BOLD_ZERO_LINE,
    CONTROL,
    RULE,
    STEERED,
    UNSTEERED,
    Chart,
    cells,
    colour_axis,
    downward_axis,
    finish,
    grid_axis,
    head_grid,
    panels,
    run_labels,
    sign_colour,
    signed_bars,
    token_text,
    translucent,
)
from rasteer_core.text.folding import token_runs
from rasteer_core.text.labels import plain_html

MOST_POSITIONS = 32
_NODES = 4
_INDIGO = "#6C76F0"
# Beside the first token's share most attention is small, so the colour rises fast.
_SHADES = [[0, translucent(UNSTEERED, 0.12)], [0.3, translucent(_INDIGO, 0.6)], [1, _INDIGO]]
_ATTENTION = colour_axis(_SHADES, 0, 1, "Attention", tickformat=".0%")
_TYPE_COLOURS = {"previous-token": "#56B4E9", "duplicate-token": "#CFC52B", "induction": "#CC79A7"}


def token_logits(top: pd.DataFrame, bottom: pd.DataFrame) -> Chart:
    table = pd.concat([top, bottom[::-1]], ignore_index=True)
    return signed_bars("tokens", [token_text(token[:20]) for token in table["token"]], table, "logit", "Lens logit")


def attention(
    tokens: Sequence[str],
    pattern: Float[np.ndarray, "query key"],
    in_template: Sequence[bool] | None = None,
    chosen: tuple[int | None, int | None] = (None, None),
    most: int = MOST_POSITIONS,
) -> Chart:
    """Token × token. A long prompt shows its last tokens, and the tokens that they attend to most.

    A run of a chat template's tokens is read as one, and reads as its last token does. The `chosen` cell is framed.
    """
    runs = token_runs(len(tokens), in_template)
    first = len(tokens) - len(pattern)
    readers = [run for run in runs if run[-1] >= first][-most:]
    queries = [run[-1] for run in readers]
    rows = np.add.reduceat(pattern[np.array(queries) - first], [run[0] for run in runs], axis=1)
    keys = np.sort(np.argsort(-rows.max(0), kind="stable")[:most]).tolist()
    across = run_labels(tokens, [runs[key] for key in keys], 13)
    down = run_labels(tokens, readers, 13)
    shown = np.where(np.greater_equal.outer(queries, [runs[key][0] for key in keys]), rows[:, keys], np.nan)
    hover = np.array([f"{down[row]} reads {across[key]}: {share:.0%}" for (row, key), share in np.ndenumerate(shown)])
    # A click names a query and a key. Of a folded run, that is the token that gets most attention.
    names = [f"{query} {max(runs[key], key=pattern[query - first].__getitem__)}" for query in queries for key in keys]
    heatmap, points = cells(shown, np.array(names), hover, coloraxis="coloraxis")
    # A token cannot look ahead, so those cells take no click.
    is_seen = ~np.isnan(shown.ravel())
    points.x = np.where(is_seen, points.x, np.nan)
    figure = go.Figure([heatmap, points])
    if (name := f"{chosen[0]} {chosen[1]}") in names:
        row, column = divmod(names.index(name), len(keys))
        box = {"x0": column - 0.5, "x1": column + 0.5, "y0": row - 0.5, "y1": row + 0.5}
        figure.add_shape(type="rect", line={"color": CONTROL, "width": 3}, **box)
    table = [
        (query, tokens[query], runs[key][0], "".join(tokens[i] for i in runs[key]), row[key])
        for query, row in zip(queries, rows, strict=True)
        for key in keys
    ]
    return finish(
        "attention",
        figure,
        pd.DataFrame(table, columns=["position", "token", "read_position", "read_token", "attention"]),
        220 + 18 * len(rows),
        xaxis=grid_axis(len(keys), "Key: the token that is read", across) | {"tickangle": -90},
        yaxis=downward_axis(down, "Query: the token that reads"),
        coloraxis=_ATTENTION,
    )


def every_head(attention: Float[np.ndarray, "layer head query key"], starts: Sequence[int], width: int) -> Chart:
    """A small map for each head, about `width` pixels in all. It is one heatmap, since panels are slow to draw."""
    layers, heads, size, _ = attention.shape
    gap = max(1, size // 8)
    side = size + gap
    tiles = np.full((layers, heads, side, side), np.nan, np.float32)
    # Rows run upwards, and each small map reads downwards as the large one does.
    tiles[..., :size, :size] = np.where(np.tri(size), attention, np.nan)[..., ::-1, :]
    mosaic = go.Heatmap(
        z=tiles.transpose(0, 2, 1, 3).reshape(layers * side, heads * side),
        x0=(1 - size) / 2 / side,
        y0=(1 - size) / 2 / side,
        dx=1 / side,
        dy=1 / side,
        hoverinfo="skip",
        coloraxis="coloraxis",
    )
    names = np.array(head_names(layers, heads))
    _, points = cells(attention[..., 0, 0], names, names)
    queries, keys = np.tril_indices(size)
    table = {
        "name": names.repeat(len(keys)),
        "position": np.tile(np.take(starts, queries), len(names)),
        "read_position": np.tile(np.take(starts, keys), len(names)),
        "attention": attention[..., queries, keys].ravel(),
    }
    return finish(
        "every-head-attention",
        go.Figure([mosaic, points]),
        pd.DataFrame(table),
        110 + layers * max(24, min(60, width // heads)),
        xaxis=grid_axis(heads, "Head", most=width // 40) | {"tickangle": 0},
        yaxis=grid_axis(layers, "Layer", most=40),
        coloraxis=_ATTENTION,
        hoverdistance=-1,
    )


def head_types(table: pd.DataFrame, shape: Shape) -> Chart:
    """Layer × head, from `HeadTypes.table`. A cell has its type's colour and first letter."""
    scores = table.drop(columns="type")
    best = head_grid(scores.max(axis=1), shape)
    types = head_grid(table["type"], shape)
    words = "{}: previous token {:.0%}, duplicate token {:.0%}, induction {:.0%}"
    hover = np.array([words.format(*row) for row in scores.itertuples()])
    faint = {"colorscale": [[0, translucent(UNSTEERED, 0.1)], [1, translucent(UNSTEERED, 0.1)]], "showscale": False}
    ground, points = cells(best, table.index.to_numpy(), hover, **faint)
    figure = go.Figure(ground)
    for title, solid in _TYPE_COLOURS.items():
        # Half clear, so that a letter reads on it in both themes.
        colour = translucent(solid, 0.6)
        own = types == title
        text = np.where(own, title[0].upper(), "")
        look = {"colorscale": [[0, colour], [1, colour]], "showscale": False, "xgap": 1, "ygap": 1}
        figure.add_heatmap(z=np.where(own, best, np.nan), text=text, texttemplate="%{text}", hoverinfo="skip", **look)
        key = {"symbol": "square", "size": 12, "color": colour}
        figure.add_scatter(x=[None], y=[None], mode="markers", marker=key, name=f"{title[0].upper()}: {title}")
    axes = {"xaxis": grid_axis(shape.heads, "Head"), "yaxis": grid_axis(shape.layers, "Layer")}
    height = min(640, 170 + 20 * shape.layers)
    return finish("head-types", figure.add_trace(points), table.reset_index(), height, 56, showlegend=True, **axes)


def margin_by_scale(table: pd.DataFrame, now: float) -> Chart:
    figure = go.Figure(go.Scatter(x=table["scale"], y=table["margin"], mode="lines+markers", line_color=STEERED))
    figure.update_traces(hovertemplate="× %{x}: %{y:+.3f}<extra></extra>")
    figure.add_vline(now, line={"color": RULE, "dash": "dot"}, annotation_text="now")
    figure.update_xaxes(title_text="Its scale", zeroline=False)
    figure.update_yaxes(title_text="Margin", rangemode="tozero", **BOLD_ZERO_LINE)
    return finish("margin-by-scale", figure, table, 320)


def pathways(name: str, fed_by: pd.DataFrame | None, through: pd.DataFrame) -> Chart:
    """What feeds a component on its left, and what its effect passes through on its right."""
    later = through.rename(columns={"change": "value"})
    sides = {"fed by": (later[:0] if fed_by is None else fed_by).head(_NODES), "passes through": later.head(_NODES)}
    figure = go.Figure()
    for x, own in zip((-1, 1), sides.values(), strict=True):
        heights = (len(own) - 1) / 2 - np.arange(len(own))
        colours = list(map(sign_colour, own["value"]))
        for y, value, colour in zip(heights, own["value"], colours, strict=True):
            width = 1 + 7 * abs(value) / (own["value"].abs().max() or 1)
            figure.add_scatter(
                x=[0, x],
                y=[0, y],
                mode="lines",
                line={"color": translucent(colour, 0.5), "width": width},
                hoverinfo="skip",
            )
        figure.add_scatter(
            x=[x] * len(own),
            y=heights,
            mode="markers+text",
            marker={"size": 20, "color": colours},
            text=[f"{node}<br>{value:+.2f}" for node, value in zip(own["name"], own["value"], strict=True)],
            textposition="middle right" if x > 0 else "middle left",
            customdata=[[each] for each in own["name"]],
            hovertemplate="Open %{customdata[0]}<extra></extra>",
        )
    figure.add_scatter(x=[0], y=[0], mode="markers", hoverinfo="skip", marker={"size": 28, "color": UNSTEERED})
    bare = {"showgrid": False, "zeroline": False}
    columns = ["Fed by", f"<b>{name}</b>", "Acts through"]
    titles = {"tickvals": [-1, 0, 1], "ticktext": columns, "tickangle": 0, "side": "top", "range": [-1.9, 1.9]}
    data = pd.concat([own.assign(side=side) for side, own in sides.items()])
    return finish(
        "pathways",
        figure,
        data,
        320,
        xaxis=bare | titles,
        yaxis=bare | {"visible": False, "range": [-2, 2]},
        showlegend=False,
    )


def neuron_activation(profile: pd.DataFrame) -> Chart:
    own = profile.drop_duplicates("subtask")[["subtask", "activation", "spread"]]
    spread = {"array": own["spread"], "color": RULE}
    figure = go.Figure(
        go.Bar(x=own["subtask"].map(plain_html), y=own["activation"], error_y=spread, marker_color=UNSTEERED)
    )
    figure.update_xaxes(type="category").update_yaxes(title_text="Mean ± s.d.", zerolinecolor=RULE)
    return finish("activation", figure, own, 260)


def neuron_logits(profile: pd.DataFrame) -> Chart:
    """The paper's Figure 1: the candidates' lens logits at the neuron's mean activation on each sub-task."""
    groups = dict(list(profile.groupby("subtask", sort=False))[:16])
    figure, places, rows = panels([str(name) for name in groups])
    for own, place in zip(groups.values(), places, strict=True):
        colours = list(map(sign_colour, own["logit"]))
        figure.add_bar(y=own["logit"], marker_color=colours, hoverinfo="y", **place)
    figure.update_xaxes(tickvals=list(range(len(own))), ticktext=[token_text(token) for token in own["token"]])
    figure.update_yaxes(zerolinecolor=RULE).update_yaxes(title_text="Lens logit", col=1)
    return finish("candidate-logits", figure, profile, 270 * rows, showlegend=False)
