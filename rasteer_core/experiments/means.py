"""A finding's table boiled down to one mean for each series, with its 95% interval."""

import pandas as pd

from rasteer_core.experiments.comparison import Estimate, mean_of
from rasteer_core.experiments.series import BASELINE, PLACES, is_curve
from rasteer_core.method.intervals import wilson

Means = dict[str, Estimate]


def mean_accuracy(rows: pd.DataFrame) -> Estimate:
    """Over sub-tasks and templates. Where heads or seeds were drawn, each interval is widened to hold every draw."""
    rows = rows.assign(
        low=rows.filter(["low", "lowest_draw"]).min(axis=1), high=rows.filter(["high", "highest_draw"]).max(axis=1)
    )
    # Every k runs on the same prompts, so more of them do not narrow the interval.
    cells = rows.groupby(list(rows.filter(["template", "subtask"])))[["accuracy", "low", "high"]].mean()
    return mean_of([Estimate(*cell) for cell in cells.to_numpy().tolist()])


def series_means(table: pd.DataFrame) -> Means:
    """A curve is averaged over k: to quote its peak would be to choose k on test. At k = 0 it is unsteered."""
    if is_curve(table):
        table = table.assign(series=table["series"].where(table["top_k"] > 0, BASELINE))
    return {str(series): mean_accuracy(rows) for series, rows in table.groupby("series", sort=False)}


def means_by_place(table: pd.DataFrame, task: str) -> dict[str, Means]:
    """On the task, on the other templates together, and on real code."""
    places = table["template"].map({"code": "code", task: "task"}).fillna("unseen")
    return {PLACES[str(place)]: series_means(rows) for place, rows in table.groupby(places, sort=False)}


def pooled_shares(table: pd.DataFrame) -> Means:
    """For cases that are not spread evenly over the sub-tasks, as mistakes are not."""
    shares = {}
    for series, rows in table.groupby("series", sort=False):
        count = int(rows["n"].sum())
        share = float(rows["accuracy"] @ rows["n"]) / count
        shares[str(series)] = Estimate(share, *wilson(share, count))
    return shares


def means_table(by_place: dict[str, Means]) -> pd.DataFrame:
    rows = [(place, series, *mean) for place, means in by_place.items() for series, mean in means.items()]
    table = pd.DataFrame(rows, columns=["where", "series", "accuracy", "low", "high"])
    return table if any(by_place) else table.drop(columns="where")
