"""Figures about one prompt. Each takes the unsteered view, and the steered one beside it if there is one."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from jaxtyping import Float

from rasteer_core.analyses.common.parts import largest
from rasteer_core.drawing.style import (
    BOLD_ZERO_LINE,
    GREYS,
    RULE,
    SIDES,
    UNSTEERED,
    Chart,
    colour_axis,
    finish,
    grid_axis,
    padded_range,
    panels,
    point_labels,
    run_labels,
    sign_colour,
    signed_bars,
    token_text,
)
from rasteer_core.text.folding import fold_label, token_runs

MARGIN = "Margin"
_MOST_SOURCES = 24


def waterfall(parts: Mapping[str, pd.DataFrame], pairs: Mapping[str, tuple[str, str]]) -> Chart:
    """A waterfall from zero to the margin. `pairs` has each side's expected token and rival."""
    tables = {side: table.assign(start=table["value"].cumsum() - table["value"]) for side, table in parts.items()}
    for table in tables.values():
        table.loc[len(table)] = (MARGIN, table["value"].sum(), "", 0.0)
    figure, places, _ = panels(list(tables) if len(tables) > 1 else [""])
    ends = np.concatenate([[0], *((table["start"] + table["value"]) for table in tables.values())])
    span = np.ptp(ends) or 1
    for (side, table), place in zip(tables.items(), places, strict=True):
        subject, rival = pairs[side]
        last = len(table) - 1
        bars = go.Bar(
            y=list(table.index),
            x=table["value"],
            base=table["start"],
            orientation="h",
            marker={"color": list(map(sign_colour, table["value"]))},
            marker_pattern_shape=[""] * last + ["/"],
            customdata=[[name] for name in table["name"]],
            hovertext=[f"{name}: {value:+.3f}" for name, value in zip(table["name"], table["value"], strict=True)],
            hoverinfo="text",
            unselected_marker_opacity=1,
        )
        joints = [(end, y) for row, end in enumerate(table["start"] + table["value"]) for y in (row, row + 1, None)][
            :-3
        ]
        links = go.Scatter(x=[x for x, _ in joints], y=[y for _, y in joints], mode="lines", hoverinfo="skip")
        figure.add_trace(bars, **place).add_trace(links.update(line={"color": RULE, "width": 1}), **place)
        # The values stand in a column of their own, where no line crosses them.
        figure.add_scatter(
            x=[ends.max() + 0.04 * span] * len(table),
            y=list(table.index),
            mode="text",
            text=[f"{value:+.2f}" for value in table["value"]],
            textposition="middle right",
            textfont_size=15,
            cliponaxis=False,
            hoverinfo="skip",
            **place,
        )
        title = f"◀ {token_text(rival)}  ·  logits  ·  {token_text(subject)} ▶"
        figure.update_xaxes(title_text=title, **place)
    figure.update_xaxes(range=[ends.min() - 0.05 * span, ends.max() + 0.35 * span], showgrid=False, **BOLD_ZERO_LINE)
    labels = [f"{name} · {tag}" if tag else name for name, tag in zip(table["name"], table["tag"], strict=True)]
    figure.update_yaxes(
        tickvals=list(table.index),
        ticktext=[*map(_wrapped, labels[:-1]), f"<b>{MARGIN}</b>"],
        range=[last + 0.6, -0.6],
        showgrid=False,
        zeroline=False,
    )
    data = pd.concat([each.assign(side=side) for side, each in tables.items()])
    return finish("direct-effects", figure, data, max(350, 150 + 30 * len(table)), showlegend=False)


def running_margin(tables: Mapping[str, pd.DataFrame]) -> Chart:
    figure = go.Figure()
    for side, table in tables.items():
        line = {"color": SIDES[side], "width": 3}
        figure.add_scatter(x=table["after"], y=table["margin"], name=side, mode="lines+markers", line=line)
    figure.update_traces(hovertemplate="after %{x}: %{y:+.2f}")
    stride = -(-len(table) // 14)
    ticks = ["embed", *table["after"].iloc[stride : len(table) - stride : stride], "out"]
    figure.update_xaxes(type="category", title_text="After layer", tickvals=ticks, tickangle=0)
    figure.update_yaxes(title_text="Margin so far", **BOLD_ZERO_LINE)
    data = pd.concat([table.assign(side=side) for side, table in tables.items()])
    return finish("margin-by-layer", figure, data, 330, showlegend=len(tables) > 1)


def probabilities(listed: Mapping[str, list[list[Any]]], expected: str | None, height: int = 250) -> Chart:
    """Each side's tokens, listed as [id, text, probability], on an axis that never moves."""
    rows = [(side, text, share) for side, found in listed.items() for _, text, share in found]
    data = pd.DataFrame(rows, columns=["side", "token", "probability"])
    bars = []
    for side, found in listed.items():
        _, texts, shares = zip(*found, strict=True)
        labels = [token_text(text) for text in texts]
        bars.append(
            go.Bar(
                y=shares,
                name=side,
                marker_color=SIDES[side],
                hovertext=labels,
                hoverinfo="text+name",
                text=[f"{share:.1%}" for share in shares],
                textposition="outside",
                cliponaxis=False,
            )
        )
    marked = [f"<b>{label}</b> ✓" if text == expected else label for text, label in zip(texts, labels, strict=True)]
    return finish(
        "probabilities",
        go.Figure(bars),
        data,
        height,
        xaxis={"tickvals": list(range(len(marked))), "ticktext": marked},
        yaxis={"range": [0, 1.1], "tickformat": ".0%", "title": {"text": "Probability"}, "showgrid": False},
        showlegend=len(listed) > 1,
    )


def sources(tokens: Sequence[str], values: Sequence[float], in_template: Sequence[bool] | None = None) -> Chart:
    """A long prompt shows only the tokens that are read most. A run of a chat template's tokens is one bar."""
    runs = token_runs(len(tokens), in_template)
    rows = [(run[0], "".join(tokens[i] for i in run), sum(values[i] for i in run)) for run in runs]
    table = pd.DataFrame(rows, columns=["position", "token", "value"])
    shown = largest(table, "value", _MOST_SOURCES).sort_index()
    labels = run_labels(tokens, [runs[row] for row in shown.index], 20)
    return signed_bars("sources", labels, shown, "value", "Direct effect read from this token")


def largest_neurons(table: pd.DataFrame) -> Chart:
    return signed_bars("neuron-sensitivity", list(table["name"]), table, "value", "Sensitivity")


def part_against_sensitivity(parts: pd.DataFrame, sensitivity: Float[np.ndarray, " head"]) -> Chart:
    """A point for each head. Those whose two signs differ are marked, and the furthest out are named."""
    table = parts.rename(columns={"value": "direct_effect"}).assign(sensitivity=sensitivity)
    differ = table["direct_effect"] * table["sensitivity"] < 0
    ends = [end for axis in ("sensitivity", "direct_effect") for end in (table[axis].idxmin(), table[axis].idxmax())]
    named = table.loc[list(dict.fromkeys(ends)), ["name", "direct_effect", "sensitivity"]]
    across = padded_range(table["direct_effect"])
    up = padded_range(table["sensitivity"])
    figure = go.Figure()
    for title, own, symbol in (
        ("Signs agree", table[~differ], "circle-open"),
        ("Signs differ", table[differ], "diamond"),
    ):
        figure.add_scatter(
            x=own["direct_effect"],
            y=own["sensitivity"],
            name=f"{title} ({len(own)})",
            mode="markers",
            cliponaxis=False,
            marker={"symbol": symbol, "size": 9, "color": UNSTEERED},
            customdata=[[name] for name in own["name"]],
            hovertemplate="%{customdata[0]}: direct effect %{x:+.3f}, sensitivity %{y:+.3f}<extra></extra>",
        )
    figure.update_xaxes(title_text="Direct effect", range=across, **BOLD_ZERO_LINE)
    figure.update_yaxes(title_text="Sensitivity", range=up, **BOLD_ZERO_LINE)
    labels = point_labels(list(named.itertuples(index=False)), across, up, 250)
    return finish("direct-effect-and-sensitivity", figure, table, 380, annotations=labels)


def layer_tokens(
    tokens: Sequence[str],
    top: list[list[str]],
    probability: np.ndarray,
    rank: np.ndarray,
    by_rank: bool,
    in_template: Sequence[bool] | None = None,
) -> Chart:
    """Layer × token. A cell has the top token, shaded by its probability, or the expected token's rank.

    `in_template` covers the whole prompt, of which `tokens` are the last. A run of a chat template's tokens is one
    column, with the guess after its last token.
    """
    runs = token_runs(len(tokens), in_template[-len(tokens) :] if in_template else None)
    labels = [fold_label(run) if len(run) > 1 else token_text(tokens[run[0]][:9]) for run in runs]
    tokens = ["".join(tokens[place] for place in run) for run in runs]
    ends = [run[-1] for run in runs]
    top = [[row[end] for end in ends] for row in top]
    probability = probability[:, ends]
    rank = rank[:, ends]
    layers, places = np.indices(rank.shape)
    text = rank.astype(str) if by_rank else np.array([[token_text(token[:9]) for token in row] for row in top])
    heatmap = go.Heatmap(
        z=np.log10(rank) if by_rank else probability,
        text=text,
        texttemplate="%{text}",
        textfont_size=12,
        customdata=probability,
        hovertemplate="after layer %{y}: %{text}" + ("" if by_rank else ", %{customdata:.0%}") + "<extra></extra>",
        xgap=1,
        ygap=1,
        coloraxis="coloraxis",
    )
    ranks = {"tickvals": [0, 1, 2, 3], "ticktext": ["1", "10", "100", "1,000+"]}
    axis = (
        colour_axis(GREYS, 0, 3, "Rank", **ranks) | {"reversescale": True}
        if by_rank
        else colour_axis(GREYS, 0, 1, "Probability", tickformat=".0%")
    )
    columns = {
        "layer": layers,
        "after_token": np.array(tokens)[places],
        "top": np.array(top),
        "probability": probability,
        "rank": rank,
    }
    return finish(
        "logit-lens",
        go.Figure(heatmap),
        pd.DataFrame({name: values.ravel() for name, values in columns.items()}),
        110 + 26 * len(rank),
        xaxis=grid_axis(len(tokens), "After this token of the prompt", labels),
        yaxis=grid_axis(len(rank), "After layer", most=40),
        coloraxis=axis,
    )


def _wrapped(label: str) -> str:
    """A long label would leave a phone no room for the bars."""
    return "<br>".join(textwrap.wrap(label, 20 if "·" in label else 15))
