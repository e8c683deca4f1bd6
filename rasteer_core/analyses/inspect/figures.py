"""Figures about one head or neuron."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from jaxtyping import Float

from rasteer_core.drawing.style import (
    AGAINST,
    FOR,
    RULE,
    STEERED,
    UNSTEERED,
    Chart,
    colour_axis,
    finish,
    grid_axis,
    panels,
    run_labels,
    signed_bars,
    token_text,
    translucent,
)
from rasteer_core.text.folding import token_runs
from rasteer_core.text.labels import plain_html

_MOST_POSITIONS = 32
_NODES = 4


def token_logits(top: pd.DataFrame, bottom: pd.DataFrame) -> Chart:
    table = pd.concat([top, bottom[::-1]], ignore_index=True)
    return signed_bars("tokens", [token_text(token[:20]) for token in table["token"]], table, "logit", "Lens logit")


def attention(
    tokens: Sequence[str], pattern: Float[np.ndarray, "query key"], in_template: Sequence[bool] | None = None
) -> Chart:
    """Token × token. A long prompt shows its last tokens, and the tokens that they attend to most.

    A run of a chat template's tokens is read as one, and reads as its last token does.
    """
    runs = token_runs(len(tokens), in_template)
    first = len(tokens) - len(pattern)
    readers = [run for run in runs if run[-1] >= first][-_MOST_POSITIONS:]
    queries = [run[-1] for run in readers]
    rows = np.add.reduceat(pattern[np.array(queries) - first], [run[0] for run in runs], axis=1)
    keys = np.sort(np.argsort(-rows.max(0), kind="stable")[:_MOST_POSITIONS]).tolist()
    across = run_labels(tokens, [runs[key] for key in keys], 13)
    down = run_labels(tokens, readers, 13)
    hover = [[f"{query} reads {key}" for key in across] for query in down]
    heatmap = go.Heatmap(
        z=rows[:, keys],
        text=hover,
        hovertemplate="%{text}: %{z:.0%}<extra></extra>",
        xgap=1,
        ygap=1,
        coloraxis="coloraxis",
    )
    cells = [
        (query, tokens[query], runs[key][0], "".join(tokens[i] for i in runs[key]), row[key])
        for query, row in zip(queries, rows, strict=True)
        for key in keys
    ]
    return finish(
        "attention",
        go.Figure(heatmap),
        pd.DataFrame(cells, columns=["position", "token", "read_position", "read_token", "attention"]),
        220 + 18 * len(rows),
        xaxis=grid_axis(len(keys), "Token that is read", across) | {"tickangle": -90},
        yaxis=grid_axis(len(rows), "Token that reads", down) | {"range": [len(rows) - 0.5, -0.5]},
        coloraxis=colour_axis([[0, translucent(UNSTEERED, 0.05)], [1, UNSTEERED]], 0, 1, "Attention", tickformat=".0%"),
    )


def margin_by_scale(table: pd.DataFrame, now: float) -> Chart:
    figure = go.Figure(go.Scatter(x=table["scale"], y=table["margin"], mode="lines+markers", line_color=STEERED))
    figure.update_traces(hovertemplate="× %{x}: %{y:+.3f}<extra></extra>")
    figure.add_vline(now, line={"color": RULE, "dash": "dot"}, annotation_text="now")
    figure.update_xaxes(title_text="Its scale", zeroline=False)
    figure.update_yaxes(title_text="Margin", rangemode="tozero", zeroline=True, zerolinecolor=RULE, zerolinewidth=2)
    return finish("margin-by-scale", figure, table, 320)


def pathways(name: str, fed_by: pd.DataFrame | None, through: pd.DataFrame) -> Chart:
    """What feeds a component on its left, and what its effect passes through on its right."""
    later = through.rename(columns={"change": "value"})
    sides = {"fed by": (later[:0] if fed_by is None else fed_by).head(_NODES), "passes through": later.head(_NODES)}
    figure = go.Figure()
    for x, own in zip((-1, 1), sides.values(), strict=True):
        heights = (len(own) - 1) / 2 - np.arange(len(own))
        colours = [FOR if value >= 0 else AGAINST for value in own["value"]]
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
    centre = {"text": [f"<b>{name}</b>"], "textposition": "top center", "marker": {"size": 28, "color": UNSTEERED}}
    figure.add_scatter(x=[0], y=[0], mode="markers+text", hoverinfo="skip", **centre)
    bare = {"showgrid": False, "zeroline": False}
    titles = {"tickvals": [-1, 1], "ticktext": ["Fed by", "Passes through"], "side": "top", "range": [-1.9, 1.9]}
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
        colours = [FOR if logit >= 0 else AGAINST for logit in own["logit"]]
        figure.add_bar(y=own["logit"], marker_color=colours, hoverinfo="y", **place)
    figure.update_xaxes(tickvals=list(range(len(own))), ticktext=[token_text(token) for token in own["token"]])
    figure.update_yaxes(zerolinecolor=RULE).update_yaxes(title_text="Lens logit", col=1)
    return finish("candidate-logits", figure, profile, 270 * rows, showlegend=False)
