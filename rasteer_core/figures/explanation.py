"""Figures about one prompt. Each takes the unsteered view, and the steered one beside it if there is one."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from rasteer_core.analysis.explanation import Explanation
from rasteer_core.analysis.prediction import Prediction
from rasteer_core.analysis.verdict import Vote
from rasteer_core.display import token_label
from rasteer_core.figures.style import (
    AGAINST,
    FOR,
    RULE,
    SIDES,
    SIGNED,
    Chart,
    colour_axis,
    finish,
    head_maps,
    panels,
    token_text,
)

MARGIN = "Margin"
_MEMBERS = 10


def _tug_rows(vote: Vote, opened: str | None, members: list[str] | None) -> pd.DataFrame:
    rows = []
    for group, value in vote.groups.items():
        if group == opened:
            for name, part, tag, role in vote.members(group, _MEMBERS, members).itertuples(index=False):
                rows.append((name, f"{name} · {tag}" if tag else name, part, role))
        else:
            rows.append((group, group, value, ""))
    table = pd.DataFrame(rows, columns=["name", "label", "value", "here"])
    table["start"] = table["value"].cumsum() - table["value"]
    table.loc[len(table)] = (MARGIN, f"<b>{MARGIN}</b>", vote.explanation.margin, "", 0.0)
    return table


def tug_of_war(votes: Mapping[str, Vote], opened: str | None = None) -> Chart:
    """A waterfall from zero to the margin, with one group opened into its largest members."""
    tables: dict[str, pd.DataFrame] = {}
    for side, vote in votes.items():
        members = next(iter(tables.values()))["name"].tolist() if tables else None
        tables[side] = _tug_rows(vote, opened, members)
    figure, places, _ = panels(list(votes) if len(votes) > 1 else [""])
    ends = np.concatenate([[0], *((table["start"] + table["value"]) for table in tables.values())])
    room = 0.22 * len(votes) ** 0.5 * (np.ptp(ends) or 1)
    for (side, table), place in zip(tables.items(), places, strict=True):
        found, last = votes[side].explanation, len(table) - 1
        bars = go.Bar(
            y=list(table.index),
            x=table["value"],
            base=table["start"],
            orientation="h",
            marker={"color": [FOR if value >= 0 else AGAINST for value in table["value"]]},
            marker_pattern_shape=[""] * last + ["/"],
            text=[f"{value:+.2f}" for value in table["value"]],
            textposition="outside",
            textfont_size=15,
            cliponaxis=False,
            customdata=[[name] for name in table["name"]],
            hovertext=[
                f"{n}: {v:+.3f}{f' ({r} here)' if r else ''}" for n, _, v, r, _ in table.itertuples(index=False)
            ],
            hoverinfo="text",
            unselected_marker_opacity=1,
        )
        joints = [(end, y) for row, end in enumerate(table["start"] + table["value"]) for y in (row, row + 1, None)][
            :-3
        ]
        links = go.Scatter(x=[x for x, _ in joints], y=[y for _, y in joints], mode="lines", hoverinfo="skip")
        figure.add_trace(bars, **place).add_trace(links.update(line={"color": RULE, "width": 1}), **place)
        title = f"◀ for {token_text(found.rival)}   ·   logits   ·   for {token_text(found.subject)} ▶"
        figure.update_xaxes(title_text=title, **place)
    figure.update_xaxes(
        range=[ends.min() - room, ends.max() + room], zeroline=True, zerolinecolor=RULE, zerolinewidth=2
    )
    figure.update_yaxes(
        tickvals=list(table.index), ticktext=table["label"], range=[last + 0.6, -0.6], showgrid=False, zeroline=False
    )
    data = pd.concat([each.drop(columns="label").assign(side=side) for side, each in tables.items()])
    return finish("tug-of-war", figure, data, max(380, 150 + 28 * len(table)), showlegend=False)


def running_margin(explanations: Mapping[str, Explanation]) -> Chart:
    figure = go.Figure()
    tables = {side: found.running_margin for side, found in explanations.items()}
    for side, table in tables.items():
        line = {"color": SIDES[side], "width": 3}
        figure.add_scatter(x=table["after"], y=table["margin"], name=side, mode="lines+markers", line=line)
    figure.update_traces(hovertemplate="after %{x}: %{y:+.2f}")
    stride = -(-len(table) // 14)
    ticks = ["embed", *table["after"].iloc[stride : len(table) - stride : stride], "out"]
    figure.update_xaxes(type="category", title_text="After layer", tickvals=ticks, tickangle=0)
    figure.update_yaxes(title_text="Margin so far", zeroline=True, zerolinecolor=RULE, zerolinewidth=2)
    data = pd.concat([table.assign(side=side) for side, table in tables.items()])
    return finish("margin-by-layer", figure, data, 330, showlegend=len(tables) > 1)


def head_parts(explanations: Mapping[str, Explanation]) -> Chart:
    maps = {side: found.heads for side, found in explanations.items()}
    reach = float(max(np.abs(values).max() for values in maps.values())) or 1.0
    return head_maps("head-parts", maps, colour_axis(SIGNED, -reach, reach, "Part of the margin"), "+.3f")


def probabilities(predictions: Mapping[str, Prediction], which: str = "candidates", height: int = 250) -> Chart:
    """The candidates' probabilities, or the top tokens', on an axis that never moves."""
    rows = [(side, text, share) for side, found in predictions.items() for _, text, share in getattr(found, which)]
    data = pd.DataFrame(rows, columns=["side", "token", "probability"])
    bars = []
    for side, found in predictions.items():
        _, texts, shares = zip(*getattr(found, which), strict=True)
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
    marked = [
        f"<b>{label}</b> ✓" if text == found.expected else label for text, label in zip(texts, labels, strict=True)
    ]
    return finish(
        "probabilities",
        go.Figure(bars),
        data.assign(token=data["token"].map(token_label)),
        height,
        xaxis={"tickvals": list(range(len(marked))), "ticktext": marked},
        yaxis={"range": [0, 1.1], "tickformat": ".0%", "title": {"text": "Probability"}, "showgrid": False},
        showlegend=len(predictions) > 1,
    )
