"""Figures about how much components matter. Each takes a table with a row for each component, by `name`."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from rasteer_core.analyses.scan.figures import MOST_PANELS, TAG_COLOURS
from rasteer_core.components import Shape
from rasteer_core.drawing.style import (
    RULE,
    ZERO_LINE,
    Chart,
    finish,
    head_grid,
    padded_range,
    point_labels,
    row_axes,
    row_bars,
    row_marks,
    signed_bars,
    signed_head_maps,
)

TITLES = {"patching": "Patching effect", "sensitivity": "Sensitivity", "direct": "Direct effect"}
_AXES = TITLES | {"patching": "Patching (estimate)"}
_LABELLED = 8
_NEURONS = 13
_RELIABILITY = (-0.08, 1.08)


def effect_maps(by_group: pd.DataFrame, effect: str, shape: Shape) -> Chart:
    """A map of the heads for each column."""
    groups = by_group.dropna(axis=1, how="all").iloc[:, :MOST_PANELS]
    maps = {str(name): head_grid(own, shape) for name, own in groups.items()}
    return signed_head_maps(f"{effect}-of-heads" + "-by-subtask" * (len(maps) > 1), maps, _AXES[effect])


def largest_neurons(table: pd.DataFrame, effect: str) -> Chart:
    own = table[table["kind"] == "neuron"].sort_values(effect, key=abs, ascending=False).head(_NEURONS)
    return signed_bars(f"{effect}-of-neurons", list(own["name"]), own, effect, _AXES[effect])


def confirmation(table: pd.DataFrame) -> Chart:
    """Each estimate as a bar, and what real patching gave as a mark on it."""
    bars = row_bars(table, "patching", "estimate %{x:+.3f}", showlegend=False)
    errors = {"array": table["real_patching_error"], "color": RULE, "thickness": 1.2, "width": 3}
    marks = row_marks(table, "real_patching", "real %{x:+.3f}", name="Real patching ± standard error", error_x=errors)
    axes = row_axes(list(table["name"]), "Margin lost (bars: the estimate)")
    return finish("real-patching", go.Figure([bars, marks]), table, 100 + 18 * len(table), showlegend=True, **axes)


def against_reliability(table: pd.DataFrame, ranking: pd.DataFrame, effect: str, metric: str) -> Chart:
    """The paper's ranking across and the field's usual one up, for the heads. The largest effects are named."""
    heads = ranking[ranking["kind"] == "head"]
    heads = heads[["name", "tag", metric]].assign(rank=np.arange(1, len(heads) + 1))
    both = heads.merge(table[["name", effect, f"{effect}_error"]], on="name")
    figure = go.Figure()
    for size, (tag, colour) in zip((7, 9, 13), TAG_COLOURS.items(), strict=True):
        own = both[both["tag"] == tag]
        figure.add_scatter(
            x=own[metric],
            y=own[effect],
            error_y={"array": own[f"{effect}_error"], "color": RULE, "thickness": 1, "width": 0},
            mode="markers",
            cliponaxis=False,
            name=tag,
            marker={"color": colour, "size": size, "opacity": 0.85},
            customdata=own[["name", "rank"]].to_numpy().tolist(),
            hovertemplate="%{customdata[0]}: %{y:+.3f}; number %{customdata[1]} by reliability<extra></extra>",
        )
    errors = both[f"{effect}_error"].fillna(0)
    reach = padded_range([both[effect] - errors, both[effect] + errors])
    # The sentence names the heads at either end, by their real values where they have them.
    by_head = table.set_index("name").loc[both["name"]]
    values = by_head["real_patching"].fillna(by_head[effect]) if effect == "patching" else by_head[effect]
    named = dict.fromkeys([values.idxmax(), values.idxmin(), *values.abs().nlargest(_LABELLED).index])
    largest = both.set_index("name").loc[list(named)[:_LABELLED], [metric, effect]].reset_index()
    labels = point_labels(list(largest.itertuples(index=False)), _RELIABILITY, reach, 290)
    across = {"title": {"text": f"Reliability ({'F1' if metric == 'f1' else metric})"}, "range": _RELIABILITY}
    up = {"title": {"text": _AXES[effect]}, "range": reach, **ZERO_LINE}
    return finish(
        f"{effect}-against-reliability", figure, both, 420, xaxis=across, yaxis=up, showlegend=True, annotations=labels
    )
