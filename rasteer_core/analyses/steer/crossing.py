"""Accuracy by two factors at once. They are named together, as in "depth,closed"."""

from collections.abc import Mapping, Sequence
from itertools import permutations, product
from typing import Any

import numpy as np
import pandas as pd

from rasteer_core.drawing.style import GREYS, Chart, colour_axis, finish, grid_axis, panels
from rasteer_core.errors import require_choice
from rasteer_core.tasks.levels import SUBTASK, Levels, factors_of, levels_by
from rasteer_core.tasks.task import Example, Task
from rasteer_core.text.labels import plain_html


def two_factors(examples: Sequence[Example], by: str | None) -> tuple[str, str] | None:
    """A factor's own name may have a comma, so the text is matched and not split."""
    if not isinstance(by, str) or "," not in by:
        return None
    names = {SUBTASK} | {name for example in examples for name, _ in example.factors}
    return None if by in names else next((pair for pair in permutations(names, 2) if ",".join(pair) == by), None)


def require_factors(task: Task, by: str | None) -> None:
    if by is not None and not two_factors(task.examples, by):
        require_choice("The factor", by, factors_of(task))


def crossed(down: Levels, across: Levels) -> Levels:
    names = [", ".join(cell) for cell in product(down.names, across.names)]
    return Levels(names, down.of_row * len(across.names) + across.of_row, is_ordered=False)


def accuracy_heatmap(
    name: str, title: str, tables: Mapping[str, pd.DataFrame], rows: Sequence[Example], factors: tuple[str, str]
) -> Chart:
    """A panel for each table of accuracy by crossed level. A cell with no prompts is left empty."""
    down, across = (levels_by(rows, factor) for factor in factors)
    shape = (len(down.names), len(across.names))
    cells = pd.DataFrame(
        product(down.names, across.names), crossed(down, across).names, [f"{each} (factor)" for each in factors]
    )
    figure, places, _ = panels(list(tables))
    data = {side: cells.join(table.set_index("subtask")).assign(series=side) for side, table in tables.items()}
    for table, place in zip(data.values(), places, strict=True):
        texts = ["" if np.isnan(share) else f"{share:.0%}" for share in table["accuracy"]]
        hovers = [f"{row.low:.0%} to {row.high:.0%}, on {row.n:.0f} prompts" for row in table.itertuples()]
        heatmap: dict[str, Any] = {"z": table["accuracy"], "text": texts, "hovertext": hovers}
        look = {"texttemplate": "%{text}", "hoverinfo": "text", "hoverongaps": False, "xgap": 1, "ygap": 1}
        grids = {key: np.reshape(list(values), shape).tolist() for key, values in heatmap.items()}
        figure.add_heatmap(**grids, **look, coloraxis="coloraxis", **place)
    figure.update_xaxes(**grid_axis(shape[1], plain_html(factors[1]), list(map(plain_html, across.names))))
    figure.update_yaxes(**grid_axis(shape[0], labels=list(map(plain_html, down.names))))
    figure.update_yaxes(title_text=plain_html(factors[0]), col=1)
    axis = colour_axis(GREYS, 0, 1, title, tickformat=".0%")
    measured = pd.concat(data.values()).dropna(subset="accuracy").astype({"n": int})
    return finish(name, figure, measured, max(300, 130 + 30 * shape[0]), coloraxis=axis)
