"""Figures about all the scored components."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from rasteer_core.analysis.scores import TAGS, Ranking
from rasteer_core.components import Shape
from rasteer_core.display import plain_html
from rasteer_core.figures.style import (
    HALF_RELIABLE,
    RELIABILITY,
    RELIABLE,
    RULE,
    UNSTEERED,
    Chart,
    cells,
    colour_axis,
    finish,
    grid_axis,
    head_maps,
    panels,
)

NEURONS_ON_A_PAGE = 20
MOST_PANELS = 16
_TAG_COLOURS = dict(zip(TAGS, (UNSTEERED, HALF_RELIABLE, RELIABLE), strict=True))
_ACCURACY = colour_axis(RELIABILITY, 0, 1, "Accuracy", tickformat=".0%")


def head_grid(ranking: Ranking, shape: Shape, values: np.ndarray) -> np.ndarray:
    """Values in rank order, rearranged as [layer, head, ...]."""
    places = [ranking.places[head] for head in shape.all_heads()]
    return values[places].reshape(shape.layers, shape.heads, *values.shape[1:])


def head_accuracy(ranking: Ranking, shape: Shape) -> Chart:
    grid = head_grid(ranking, shape, ranking.accuracy)
    maps = {name: grid[..., number] for number, name in enumerate(ranking.subtasks[:MOST_PANELS])}
    return head_maps("head-accuracy", maps, _ACCURACY, ".0%")


def head_scores(ranking: Ranking, shape: Shape) -> Chart:
    metric = str(ranking.scoring.metric)
    grid = head_grid(ranking, shape, ranking.metrics[metric].mean(1))
    return head_maps(
        "head-scores", {f"RaSTEER's score ({metric})": grid}, colour_axis(RELIABILITY, 0, 1, metric), ".2f"
    )


def neuron_accuracy(ranking: Ranking, page: int) -> Chart:
    """One page of the scored neurons, in rank order, counted from 1."""
    neurons = ranking.of_kind("neurons")[(page - 1) * NEURONS_ON_A_PAGE :][:NEURONS_ON_A_PAGE]
    values, labels = (ranking.accuracy[[ranking.places[each] for each in neurons]], [each.name for each in neurons])
    names = np.repeat(np.array(labels)[:, None], len(ranking.subtasks), 1)
    hover = np.array([f"{name}: {value:.0%}" for name, value in zip(names.flat, values.flat, strict=True)])
    figure = go.Figure(cells(values, names, hover, coloraxis="coloraxis"))
    figure.update_xaxes(**_subtask_axis(ranking))
    figure.update_yaxes(**grid_axis(len(labels), labels=labels) | {"range": [len(labels) - 0.5, -0.5]})
    data = pd.DataFrame(values, columns=ranking.subtasks, index=labels).reset_index(
        names="neuron", allow_duplicates=True
    )
    return finish("neuron-accuracy", figure, data, 500, coloraxis=_ACCURACY)


def reliable_neurons(ranking: Ranking, shape: Shape) -> Chart:
    counts = np.zeros((shape.layers, len(ranking.subtasks)), dtype=int)
    for neuron in ranking.of_kind("neurons"):
        counts[neuron.layer] += ranking.reliable[ranking.places[neuron]]
    text = np.where(counts > 0, counts.astype(str), "")
    heatmap = go.Heatmap(z=counts, text=text, texttemplate="%{text}", xgap=1, ygap=1, coloraxis="coloraxis")
    figure = go.Figure(heatmap.update(hovertemplate="layer %{y}: %{z}<extra></extra>"))
    figure.update_xaxes(**_subtask_axis(ranking)).update_yaxes(**grid_axis(shape.layers, "Layer"))
    data = pd.DataFrame(counts, columns=ranking.subtasks).reset_index(names="layer", allow_duplicates=True)
    # The scale stops short of its darkest, so that the numbers on the cells stay legible.
    axis = colour_axis(RELIABILITY, 0, 1.4 * max(1, counts.max()), "Reliable neurons")
    return finish("reliable-neurons", figure, data, 500, coloraxis=axis)


def _subtask_axis(ranking: Ranking) -> dict[str, object]:
    return grid_axis(len(ranking.subtasks), labels=[plain_html(name) for name in ranking.subtasks])


def precision_recall(ranking: Ranking) -> Chart:
    """The paper's Figure 2. A task with no precision gets accuracy in its place."""
    table = ranking.table.assign(accuracy=ranking.accuracy.mean(1))
    vertical = "precision" if "precision" in ranking.metrics else "accuracy"
    figure, places, _ = panels(["Heads", "Neurons"])
    for kind, place in zip(("head", "neuron"), places, strict=True):
        for size, (tag, colour) in zip((6, 8, 13), _TAG_COLOURS.items(), strict=True):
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


def accuracy_histograms(ranking: Ranking, kind: str) -> Chart:
    subtasks = ranking.subtasks[:MOST_PANELS]
    figure, places, rows = panels(subtasks)
    accuracy, edges = (ranking.accuracy[[ranking.places[each] for each in ranking.of_kind(kind)]], np.arange(11) / 10)
    counts = {name: np.histogram(accuracy[:, number], edges)[0] for number, name in enumerate(subtasks)}
    for own, place in zip(counts.values(), places, strict=True):
        figure.add_bar(x=edges[:-1] + 0.05, y=own, marker_color=RELIABLE, hovertemplate="%{y}<extra></extra>", **place)
        figure.add_vline(ranking.scoring.accuracy_threshold, line={"color": RULE, "dash": "dot"}, **place)
    figure.update_xaxes(title_text="Accuracy", tickformat=".0%", range=[0, 1], tickvals=[0.1, 0.5, 0.9])
    figure.update_yaxes(type="log", dtick=1).update_yaxes(title_text=kind.title(), col=1)
    data = pd.DataFrame(counts, index=edges[:-1]).reset_index(names="accuracy from")
    return finish(f"accuracy-of-{kind}", figure, data, 230 * rows, showlegend=False, bargap=0.08)
