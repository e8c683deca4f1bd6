"""Figures for experiments, chosen by what a finding holds."""

from collections.abc import Mapping
from itertools import cycle
from textwrap import wrap

import pandas as pd
import plotly.graph_objects as go

from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.scan.figures import shape_of_heads
from rasteer_core.drawing import style
from rasteer_core.drawing.style import Chart, finish, head_grid, interval_bars, panels, signed_head_maps, translucent
from rasteer_core.experiments.series import PLACES, is_curve, series_label
from rasteer_core.method.patching import FAITHFUL
from rasteer_core.text.labels import plain_html

_CONTROLS = (
    "random",
    "bottom",
    "most common answer",
    "mean output",
    "circuit",
    "false alarm",
    "token biases",
    "few-shot",
    "steering vector",
    "LoRA",
    "unsteered, candidates only",
)
# Colour tells the series apart, and these do so again in print and for a reader who cannot see it.
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "x", "triangle-down", "star", "cross", "hexagon")
_ANSWER_CHARTS = ("means", "counts")


def series_colours(table: pd.DataFrame) -> dict[str, str]:
    """A colour for each series, of the family that says what it is. The unsteered model is grey."""
    plans = cycle(style.PLANS)
    controls = cycle(style.CONTROLS)
    colours = {}
    for series in table["series"].unique():
        if series in ("unsteered", "trained"):
            colours[series] = style.UNSTEERED
        else:
            colours[series] = next(controls if series.startswith(_CONTROLS) else plans)
    return colours


def _band(x: pd.Series, low: pd.Series, high: pd.Series, colour: str) -> go.Scatter:
    outline = {"x": [*x, *x[::-1]], "y": [*high, *low[::-1]], "mode": "none", "fill": "toself"}
    return go.Scatter(**outline, fillcolor=translucent(colour), hoverinfo="skip", showlegend=False)


def accuracy_curves(table: pd.DataFrame, measure: str) -> Chart:
    subtasks = list(table["subtask"].unique()[:16])
    figure, places, rows = panels(subtasks)
    for subtask, place in zip(subtasks, places, strict=True):
        for variant, (series, colour) in enumerate(series_colours(table).items()):
            own = table[(table["series"] == series) & (table["subtask"] == subtask)].sort_values("top_k")
            if "lowest_draw" in own and own["lowest_draw"].notna().all():
                figure.add_trace(_band(own["top_k"], own["lowest_draw"], own["highest_draw"], colour), **place)
            figure.add_scatter(
                x=own["top_k"],
                y=own["accuracy"],
                error_y=interval_bars(own),
                name=series_label(series),
                legendgroup=series,
                showlegend=subtask == subtasks[0],
                line={"color": colour, "dash": _DASHES[variant % len(_DASHES)]},
                marker={"symbol": _SYMBOLS[variant % len(_SYMBOLS)], "size": 8},
                customdata=own["scale"],
                hovertemplate="%{y:.1%} with %{x} multiplied by %{customdata}",
                **place,
            )
    figure.update_xaxes(title_text="Number turned up", zeroline=False).update_yaxes(
        range=[-0.04, 1.04], tickformat=".0%"
    )
    return finish("accuracy", figure.update_yaxes(title_text=measure, col=1), table, 360 * rows, top=64)


def accuracy_groups(table: pd.DataFrame, measure: str) -> Chart:
    groups = dict(list(table.groupby("template", sort=False))) if "template" in table else {"": table}
    figure, places, rows = panels([str(name) for name in groups], across=3)
    for group, place in zip(groups.values(), places, strict=True):
        for series, colour in series_colours(table).items():
            own = group[group["series"] == series]
            figure.add_bar(
                x=own["subtask"].map(plain_html),
                y=own["accuracy"],
                error_y=interval_bars(own),
                name=series_label(series),
                legendgroup=series,
                showlegend=place == places[0],
                marker_color=colour,
                hovertemplate="%{y:.1%}",
                **place,
            )
    # Where every accuracy is tiny, as on arithmetic, a full axis would show nothing.
    top = 1.04 if table["high"].max() > 0.5 else 1.1 * table["high"].max()
    figure.update_xaxes(type="category").update_yaxes(range=[0, top], tickformat=".0%")
    figure.update_yaxes(title_text=measure, col=1)
    return finish("accuracy", figure, table, 120 + 240 * rows, top=64)


def answer_bars(name: str, table: pd.DataFrame, colours: Mapping[str, str], measure: str) -> Chart:
    """The numbers that a headline rests on, each named and printed beside its bar."""
    is_share = "accuracy" in table
    column = "accuracy" if is_share else "count"
    groups = dict(list(table.groupby("where", sort=False))) if "where" in table else {"": table}
    figure, places, _ = panels([str(title).capitalize() for title in groups], across=3)
    for rows, place in zip(groups.values(), places, strict=True):
        labels = [_wrapped(series_label(series)) for series in rows["series"]]
        ends = rows["high" if is_share else "count"]
        bars = {"marker_color": [colours.get(series, style.UNSTEERED) for series in rows["series"]]}
        intervals = interval_bars(rows) if is_share else None
        figure.add_bar(x=rows[column], y=labels, orientation="h", error_x=intervals, hoverinfo="skip", **bars, **place)
        numbers = [f" {value:.1%}" if is_share else f" {value:,}" for value in rows[column]]
        figure.add_scatter(
            x=ends, y=labels, text=numbers, mode="text", textposition="middle right", hoverinfo="skip", **place
        )
        longest = (table["high"] if is_share else ends).max() or 1
        figure.update_xaxes(range=[0, 1.35 * longest], showticklabels=False, showgrid=False, **place)
    what = f"{measure},<br>with 95% intervals" if is_share else "Reliable on some sub-task"
    figure.update_xaxes(title_text=what, col=(len(groups) + 1) // 2)
    figure.update_yaxes(type="category", autorange="reversed")
    return finish(name, figure, table, 130 + 38 * table["series"].nunique(), showlegend=False)


def _wrapped(label: str) -> str:
    """A long label on one line would leave a phone no room for the bars."""
    return "<br>".join(map(plain_html, wrap(label, 22)))


def faithfulness_curve(table: pd.DataFrame) -> Chart:
    """Where faithfulness is undefined, the normalised logit that it is made from is drawn instead."""
    figure = go.Figure()
    column = "faithfulness" if "faithfulness" in table else "normalised_logit"
    if column == "faithfulness":
        figure.add_trace(_band(table["heads"], table["low"], table["high"], style.UNSTEERED))
        figure.add_hline(FAITHFUL, line={"color": style.RULE, "dash": "dot"}, annotation_text="the paper's 0.9")
    figure.add_scatter(x=table["heads"], y=table[column], mode="lines+markers", line_color=style.UNSTEERED)
    figure.update_xaxes(title_text="Heads in the circuit").update_yaxes(
        title_text=column.replace("_", " ").capitalize()
    )
    return finish("faithfulness", figure, table, 320, showlegend=False)


def effect_map(table: pd.DataFrame) -> Chart:
    grid = head_grid(table.set_index("name")["effect"], shape_of_heads(table["name"]))
    return signed_head_maps("effects", {"Effect of patching": grid}, "Effect")


def accuracy_against_cost(methods: pd.DataFrame) -> Chart:
    groups = [group for group in PLACES if group in methods]
    figure, places, _ = panels([PLACES[group] for group in groups], across=3)
    colours = series_colours(methods)
    for group, place in zip(groups, places, strict=True):
        for (_, method), symbol in zip(methods.iterrows(), cycle(_SYMBOLS)):
            reach = {
                "array": [method[f"{group}_high"] - method[group]],
                "arrayminus": [method[group] - method[f"{group}_low"]],
            }
            figure.add_scatter(
                x=[max(method["prose_cost"], method["code_cost"])],
                y=[method[group]],
                error_y={"thickness": 1.2, "width": 0, **reach},
                mode="markers",
                marker={"color": colours[method["series"]], "symbol": symbol, "size": 13},
                name=series_label(method["series"]),
                legendgroup=method["series"],
                showlegend=place == places[0],
                hovertemplate="%{y:.1%} for %{x:+.1%}",
                **place,
            )
    figure.update_xaxes(title_text="Rise in perplexity, prose or code", tickformat="+.0%", zeroline=False)
    figure.update_yaxes(tickformat=".0%", range=[0, 1.04]).update_yaxes(title_text="Mean test accuracy", col=1)
    return finish("accuracy-against-cost", figure, methods, 440, top=90, showlegend=True)


def finding_charts(table: pd.DataFrame, details: Mapping[str, pd.DataFrame], measure: str) -> list[Chart]:
    charts = [accuracy_curves(table, measure) if is_curve(table) else accuracy_groups(table, measure)]
    if "methods" in details:
        charts.insert(0, accuracy_against_cost(details["methods"]))
    if "effects" in details:
        charts += [effect_map(details["effects"]), faithfulness_curve(details["faithfulness"])]
    colours = series_colours(table)
    return charts + [answer_bars(name, details[name], colours, measure) for name in _ANSWER_CHARTS if name in details]


def answer_first(charts: Charts) -> list[Chart]:
    """For a page, where the figure under a headline should be the one that holds its numbers."""
    return [charts[name]() for name in sorted(charts, key=lambda name: name not in _ANSWER_CHARTS)]
