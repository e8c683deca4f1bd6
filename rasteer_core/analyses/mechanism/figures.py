"""Figures about separation, prior and tuning."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from rasteer_core.analyses.mechanism.separation import AnswerPair, accuracy_between, accuracy_interval
from rasteer_core.drawing.style import (
    AGAINST,
    CONTROL,
    FOR,
    GREYS,
    HALF_RELIABLE,
    RULE,
    SIDES,
    UNSTEERED,
    ZERO_LINE,
    Chart,
    colour_axis,
    downward_axis,
    finish,
    grid_axis,
    interval_bars,
    row_bars,
    row_marks,
    translucent,
)
from rasteer_core.text.labels import plain_html

_BINS = 48
_SLIDER_STEPS = 20
_CANDIDATE_COLOURS = ("#56B4E9", CONTROL, HALF_RELIABLE, "#7A5C3E")
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "star", "cross", "triangle-down")


def two_distributions(
    runs: Mapping[str, tuple[AnswerPair, Sequence[np.ndarray]]], answers: Sequence[str], kinds: Sequence[str]
) -> Chart:
    """Each run's held-out margins on the two kinds of prompt. The slider takes the prior away, within the browser."""
    first, second = map(plain_html, answers)
    every = np.concatenate(
        [[0], *(values - shift for pair, both in runs.values() for values in both for shift in (0, pair.prior))]
    )
    width = (np.ptp(every) or 1) / _BINS
    span = [every.min() - 2 * width, every.max() + 2 * width]
    edges = width * np.arange(np.floor(span[0] / width), np.ceil(span[1] / width) + 1)
    centres = edges[:-1] + width / 2
    figure = make_subplots(len(runs), 1, shared_xaxes=True, vertical_spacing=0.2)
    tables = []
    for row, (side, (_, both)) in enumerate(runs.items(), 1):
        for kind, values, colour, pattern in zip(kinds, both, (FOR, AGAINST), ("", "/"), strict=True):
            marker = {
                "color": translucent(colour, 0.75),
                "pattern": {"shape": pattern, "solidity": 0.15, "fillmode": "overlay"},
            }
            figure.add_bar(
                x=centres.tolist(),
                y=np.histogram(values, edges)[0].tolist(),
                width=width,
                name=plain_html(kind),
                marker=marker,
                showlegend=row == 1,
                hovertemplate="%{y} prompts<extra></extra>",
                row=row,
                col=1,
            )
            tables.append(pd.DataFrame({"side": side, "prompts": kind, "margin": values}))
        figure.add_vline(0, line={"color": RULE, "width": 3}, row=row, col=1)

    def headlines(share: float) -> list[dict[str, Any]]:
        notes = []
        for row, (side, (pair, both)) in enumerate(runs.items(), 1):
            accuracy = accuracy_between(both[0], both[1], share * pair.prior)
            start = f"{side}: " if len(runs) > 1 else ""
            prior = (1 - share) * pair.prior + 0  # adding 0 drops the sign of -0
            low, high = accuracy_interval(accuracy, *both)
            text = f"{start}<b>{accuracy:.0%} right</b> ({100 * low:.0f}–{high:.0%})"
            text += f"<br>on train: separation {pair.separation:.2f} · prior {prior:+.2f}"
            place = {
                "x": 0,
                "xref": "paper",
                "xanchor": "left",
                "y": 1,
                "yref": f"y{row if row > 1 else ''} domain",
                "yanchor": "bottom",
            }
            notes.append({"text": text, "showarrow": False, "font": {"size": 16}, "align": "left", **place})
        return notes

    steps = []
    for share in np.linspace(0, 1, _SLIDER_STEPS + 1).tolist():
        counts = [
            np.histogram(values - share * pair.prior, edges)[0].tolist()
            for pair, both in runs.values()
            for values in both
        ]
        steps.append(
            {"method": "update", "label": f"{share:.0%}", "args": [{"y": counts}, {"annotations": headlines(share)}]}
        )
    tallest = max(max(counts) for step in steps for counts in step["args"][0]["y"])  # type: ignore[index]
    whole = 1 if tallest < 6 else None
    figure.update_yaxes(title_text="Test prompts", range=[0, 1.05 * tallest], dtick=whole, showgrid=False)
    figure.update_xaxes(range=span, zeroline=False)
    figure.update_xaxes(title_text=f"◀ {second}  ·  margin in logits  ·  {first} ▶", row=len(runs))
    slider = {
        "steps": steps,
        "pad": {"t": 58},
        "currentvalue": {"prefix": "Drag the prior away: ", "suffix": " removed"},
        "bgcolor": translucent(UNSTEERED, 0.6),
        "activebgcolor": UNSTEERED,
        "borderwidth": 0,
        "ticklen": 0,
        "minorticklen": 0,
        "transition": {"duration": 0},
    }
    layout = {"barmode": "overlay", "sliders": [slider], "annotations": headlines(0)}
    return finish("separation-and-prior", figure, pd.concat(tables), 235 + 185 * len(runs), top=96, **layout)


def carriers_and_writers(carriers: pd.DataFrame, writers: pd.DataFrame, answers: Sequence[str]) -> Chart:
    """Beside each other: the heads that carry the separation, and the parts that write the prior."""
    first, second = map(plain_html, answers)
    sides = [
        (carriers, "real_carries", "Heads that carry the separation", "Separation lost when held at its mean"),
        (writers, "prior", "Parts that write the prior", f"◀ {second}  ·  logits  ·  {first} ▶"),
    ]
    sides = [side for side in sides if len(side[0])]
    figure = make_subplots(1, len(sides), subplot_titles=[title for _, _, title, _ in sides], horizontal_spacing=0.2)
    for column, (table, value, _, across) in enumerate(sides, 1):
        place = {"row": 1, "col": column}
        figure.add_trace(row_bars(table, value, "%{customdata[0]}: %{x:+.2f}", showlegend=False), **place)
        marks = {"separation": ("What it writes itself", "diamond")} if value == "real_carries" else {}
        marks |= {f"{value}_unsteered": ("Unsteered", "circle")} if f"{value}_unsteered" in table else {}
        for mark, (title, symbol) in marks.items():
            trace = row_marks(table, mark, "%{x:+.2f}", symbol, outline=1.5, name=title, showlegend=column == 1)
            figure.add_trace(trace, **place)
        labels = [
            f"★ {name}" if is_top else name.replace(" and ", " and<br>")
            for name, is_top in zip(table["name"], table["top_five"], strict=True)
        ]
        figure.update_yaxes(**downward_axis(labels), **place)
        figure.update_xaxes(title_text=across, **ZERO_LINE, **place)
    if any(table["top_five"].any() for table, *_ in sides):
        star = {"symbol": "star", "size": 10, "color": UNSTEERED}
        figure.add_scatter(x=[None], y=[None], mode="markers", marker=star, name="In the scan's top five")
    data = pd.concat([table.assign(panel=title) for table, _, title, _ in sides])
    return finish("carriers-and-prior", figure, data, 430, top=64, showlegend=True)


def tuning_curves(
    components: Mapping[str, pd.DataFrame], answers: Mapping[str, pd.DataFrame], factor: str, unit: str = ""
) -> Chart:
    """A panel for each component's lens logits by level, and one for the model's own answer."""
    tables = dict(components) | ({"The model's own answer": pd.concat(answers.values())} if answers else {})
    titles = ["<br>".join(map(plain_html, textwrap.wrap(title, 26))) for title in tables]
    figure = make_subplots(1, len(tables), subplot_titles=titles, horizontal_spacing=0.07)
    for column, table in enumerate(tables.values(), 1):
        is_answer = column > len(components)
        for number, (token, curve) in enumerate(table.groupby("token", sort=False)):
            colour = SIDES[str(token)] if is_answer else _CANDIDATE_COLOURS[number % len(_CANDIDATE_COLOURS)]
            figure.add_scatter(
                x=curve["level"].map(plain_html),
                y=curve["logit"],
                error_y=interval_bars(curve, "logit"),
                name=plain_html(token),
                line={"color": colour, "width": 3},
                marker={"symbol": _SYMBOLS[number % len(_SYMBOLS)], "size": 8},
                legendgroup=str(token),
                showlegend=column == 1 or (is_answer and len(answers) > 1),
                hovertemplate="%{y:.2f}",
                row=1,
                col=column,
            )
        if is_answer or column == 1:
            figure.update_yaxes(title={"text": unit if is_answer else "Lens logit", "standoff": 2}, col=column)
    figure.update_xaxes(type="category", title_text=plain_html(factor)).update_annotations(font_size=14)
    data = pd.concat([table.assign(panel=title) for title, table in tables.items()])
    return finish("tuning", figure, data, 340, top=84, showlegend=True)


def attention_by_role(attends: pd.DataFrame, factor: str) -> Chart:
    shares = attends.pivot_table("share", "role", "level", sort=False)
    shares = shares.loc[shares.mean(axis=1).sort_values().index]
    heatmap = go.Heatmap(
        z=shares.to_numpy(), texttemplate="%{z:.0%}", hoverinfo="skip", xgap=1, ygap=1, coloraxis="coloraxis"
    )
    return finish(
        "attention-by-role",
        go.Figure(heatmap),
        attends,
        max(340, 110 + 24 * len(shares)),
        xaxis=grid_axis(shares.shape[1], plain_html(factor), list(map(plain_html, shares.columns))),
        yaxis=grid_axis(len(shares), labels=list(map(plain_html, shares.index))),
        coloraxis=colour_axis(GREYS, 0, 1, "Attention", tickformat=".0%"),
    )
