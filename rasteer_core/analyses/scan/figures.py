"""Figures about all the scored components. Each takes the ranking's table."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from rasteer_core.components import Component, Kind, Shape
from rasteer_core.drawing.style import (
    HALF_RELIABLE,
    RELIABILITY,
    RELIABLE,
    RULE,
    UNSTEERED,
    Chart,
    cells,
    colour_axis,
    downward_axis,
    finish,
    grid_axis,
    head_grid,
    head_maps,
    panels,
)
from rasteer_core.method.ranking import TAGS
from rasteer_core.text.labels import plain_html

NEURONS_ON_A_PAGE = 20
MOST_PANELS = 16
_LEGEND_HEIGHT = 22
TAG_COLOURS = dict(zip(TAGS, (UNSTEERED, HALF_RELIABLE, RELIABLE), strict=True))
_ACCURACY = colour_axis(RELIABILITY, 0, 1, "Accuracy", tickformat=".0%")


def _accuracy(table: pd.DataFrame, kind: Kind | None = None) -> pd.DataFrame:
    """A row for each component, by name, and a column for each sub-task."""
    own = table if kind is None else table[table["kind"] == kind]
    return own.set_index("name").filter(regex="^accuracy ").rename(columns=lambda name: name.removeprefix("accuracy "))


def shape_of_heads(names: Iterable[str]) -> Shape:
    """The layers and heads of a model, from the names of all its heads."""
    layer, _, number = max(map(Component.parse, names))
    return Shape(layer + 1, number + 1, 0)


def head_accuracy(table: pd.DataFrame, shape: Shape, threshold: float | None = None) -> Chart:
    maps = {str(name): head_grid(own, shape) for name, own in _accuracy(table).iloc[:, :MOST_PANELS].items()}
    chart = head_maps("head-accuracy", maps, _ACCURACY, ".0%", dotted=threshold is not None)
    return _reliable_marked(chart, list(maps.values()), threshold)


def _reliable_marked(chart: Chart, grids: Sequence[np.ndarray], threshold: float | None) -> Chart:
    """The chart with a dot on each cell that reaches the threshold. `grids` has each panel's accuracies."""
    if threshold is None:
        return chart
    spec = chart.figure.to_dict()
    for panel, accuracy in enumerate(grids, 1):
        rows, columns = np.nonzero(accuracy >= threshold)
        number = panel if panel > 1 else ""
        dots = go.Scatter(
            x=columns.tolist(),
            y=rows.tolist(),
            xaxis=f"x{number}",
            yaxis=f"y{number}",
            mode="markers",
            marker={"size": 7, "color": "white", "line": {"width": 1.5, "color": "black"}},
            name=f"Reliable: {threshold:.0%} or more",
            legendgroup="reliable",
            showlegend=bool(len(rows)) and not any(trace.get("showlegend") for trace in spec["data"]),
            hoverinfo="skip",
        )
        spec["data"].append(dots.to_plotly_json())
    spec["layout"]["showlegend"] = True
    spec["layout"]["margin"]["t"] += _LEGEND_HEIGHT
    spec["layout"]["height"] += _LEGEND_HEIGHT
    return replace(chart, figure=go.Figure(spec, _validate=False))


def neuron_accuracy(table: pd.DataFrame, page: int, threshold: float | None = None) -> Chart:
    """One page of the scored neurons, in rank order, counted from 1."""
    neurons = _accuracy(table, "neuron")[(page - 1) * NEURONS_ON_A_PAGE :][:NEURONS_ON_A_PAGE]
    values = neurons.to_numpy()
    labels = list(neurons.index)
    names = np.repeat(np.array(labels)[:, None], values.shape[1], 1)
    hover = np.array([f"{name}: {value:.0%}" for name, value in zip(names.flat, values.flat, strict=True)])
    figure = go.Figure(cells(values, names, hover, coloraxis="coloraxis"))
    figure.update_xaxes(**_subtask_axis(neurons))
    figure.update_yaxes(**downward_axis(labels))
    data = neurons.reset_index(names="neuron", allow_duplicates=True)
    return _reliable_marked(finish("neuron-accuracy", figure, data, 478, coloraxis=_ACCURACY), [values], threshold)


def reliable_neurons(table: pd.DataFrame, threshold: float, shape: Shape) -> Chart:
    neurons = _accuracy(table, "neuron")
    counts = np.zeros((shape.layers, neurons.shape[1]), dtype=int)
    np.add.at(counts, [Component.parse(name).layer for name in neurons.index], neurons.to_numpy() >= threshold)
    text = np.where(counts > 0, counts.astype(str), "")
    heatmap = go.Heatmap(z=counts, text=text, texttemplate="%{text}", xgap=1, ygap=1, coloraxis="coloraxis")
    figure = go.Figure(heatmap.update(hovertemplate="layer %{y}: %{z}<extra></extra>"))
    figure.update_xaxes(**_subtask_axis(neurons)).update_yaxes(**grid_axis(shape.layers, "Layer"))
    data = pd.DataFrame(counts, columns=neurons.columns).reset_index(names="layer", allow_duplicates=True)
    # The scale stops short of its darkest, so that the numbers on the cells stay legible.
    axis = colour_axis(RELIABILITY, 0, 1.4 * max(1, counts.max()), "Reliable neurons")
    return finish("reliable-neurons", figure, data, 500, coloraxis=axis)


def _subtask_axis(accuracy: pd.DataFrame) -> dict[str, object]:
    return grid_axis(accuracy.shape[1], labels=[plain_html(name) for name in accuracy])


def precision_recall(table: pd.DataFrame) -> Chart:
    """The paper's Figure 2. A task with no precision gets accuracy in its place."""
    table = table.assign(accuracy=_accuracy(table).mean(axis=1).to_numpy())
    vertical = "precision" if table["precision"].notna().any() else "accuracy"
    figure, places, _ = panels(["Heads", "Neurons"])
    for kind, place in zip(("head", "neuron"), places, strict=True):
        for size, (tag, colour) in zip((6, 8, 13), TAG_COLOURS.items(), strict=True):
            own = table[(table["kind"] == kind) & (table["tag"] == tag)]
            figure.add_scatter(
                x=own["recall"],
                y=own[vertical],
                mode="markers",
                name=tag,
                legendgroup=tag,
                showlegend=kind == "head",
                marker={"color": colour, "size": size, "opacity": 0.8},
                customdata=[[name] for name in own["name"]],
                hovertemplate="%{customdata[0]}: %{x:.2f}, %{y:.2f}<extra></extra>",
                **place,
            )
    figure.update_xaxes(title_text="Recall", range=[-0.04, 1.04]).update_yaxes(range=[-0.04, 1.04])
    figure.update_yaxes(title_text=vertical.title(), col=1)
    return finish("precision-recall", figure, table, 420, top=60)


def accuracy_histograms(table: pd.DataFrame, kind: Kind, threshold: float) -> Chart:
    accuracy = _accuracy(table, kind).iloc[:, :MOST_PANELS]
    edges = np.arange(11) / 10
    figure, places, rows = panels(list(accuracy.columns))
    counts = {name: np.histogram(own, edges)[0] for name, own in accuracy.items()}
    for own, place in zip(counts.values(), places, strict=True):
        figure.add_bar(x=edges[:-1] + 0.05, y=own, marker_color=RELIABLE, hovertemplate="%{y}<extra></extra>", **place)
        figure.add_vline(threshold, line={"color": RULE, "dash": "dot"}, **place)
    figure.update_xaxes(title_text="Accuracy", tickformat=".0%", range=[0, 1], tickvals=[0.1, 0.5, 0.9])
    figure.update_yaxes(type="log", dtick=1).update_yaxes(title_text=f"{kind.title()}s", col=1)
    data = pd.DataFrame(counts, index=edges[:-1]).reset_index(names="accuracy from")
    return finish(f"accuracy-of-{kind}s", figure, data, 230 * rows, showlegend=False, bargap=0.08)
