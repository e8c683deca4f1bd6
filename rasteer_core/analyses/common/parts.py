"""Tables of components that several results show."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
from jaxtyping import Float

from rasteer_core.components import Component, Kind
from rasteer_core.drawing.style import Chart

# The page's own figures by name, with the usual one first.
Charts = dict[str, Callable[[], Chart]]


def by_component(values: Float[np.ndarray, "layer number"], kind: Kind, most: int | None = None) -> pd.DataFrame:
    """A row for each component in order, or for the few that are largest in size."""
    places = np.arange(values.size) if most is None else np.argsort(-np.abs(values), axis=None, kind="stable")[:most]
    names = [Component(place // values.shape[1], kind, place % values.shape[1]).name for place in places.tolist()]
    return pd.DataFrame({"name": names, "value": values.ravel()[places].astype(float)})


def heads_and_mlps(heads: Iterable[Float[np.ndarray, " head"]], mlps: Iterable[float]) -> dict[str, float]:
    """By name, in the order that the model runs them. Each argument has an item for each layer."""
    values: dict[str, float] = {}
    for layer, (own_heads, mlp) in enumerate(zip(heads, mlps, strict=True)):
        values |= {Component(layer, "head", number).name: float(value) for number, value in enumerate(own_heads)}
        values[Component(layer, "mlp").name] = float(mlp)
    return values


def largest(table: pd.DataFrame, column: str, count: int) -> pd.DataFrame:
    return table.loc[table[column].abs().nlargest(count).index]
