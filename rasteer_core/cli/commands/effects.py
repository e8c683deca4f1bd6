"""Measure how much each head and neuron matters."""

from argparse import ArgumentParser, Namespace
from typing import Any

import pandas as pd

from rasteer_core.analyses.effects.effects import PROMPTS, Effects
from rasteer_core.cli.inputs import study_of
from rasteer_core.cli.output import Output, fields_of, records
from rasteer_core.text.saving import check_writable, write_file
from rasteer_core.text.tables import to_csv

_SHOWN_ROWS = {"head": 10, "neuron": 5}
OPTIONS = "model json run task"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--prompts",
        type=int,
        default=PROMPTS,
        metavar="N",
        help=f"training prompts to average over (default {PROMPTS})",
    )
    parser.add_argument("--csv", metavar="FILE", help="write every component's effects")


def run(arguments: Namespace) -> Output:
    if arguments.csv:
        check_writable(arguments.csv)
    found = study_of(arguments).effects(prompts=arguments.prompts)
    table = found.table
    if arguments.csv:
        write_file(arguments.csv, to_csv(table, found.provenance))
    margins = f"The mean margin is {found.margin:+.2f}"
    if found.counterfactual_margin is not None:
        margins += f", and {found.counterfactual_margin:+.2f} on the counterfactuals"
    shown: list[str | pd.DataFrame] = [f"{found.sentence} {margins}."]
    for kind, count in _SHOWN_ROWS.items():
        own = table[table["kind"] == kind].head(count)
        columns = {
            name: list(map(_with_error, own[name], own[f"{name}_error"]))
            for name in ("patching", "real_patching", "sensitivity", "direct")
            if own[name].notna().any()
        }
        shown += [f"The {kind}s with the largest effects, ± standard error:", own[["name"]].assign(**columns)]
    fields = fields_of(found, "margin", "counterfactual_margin", "prompts", "sentence")
    fields |= {"components": _components(found) if arguments.json else None, "warnings": found.notes}
    return Output(fields, shown, found.notes)


def _with_error(mean: float, error: float) -> str:
    return "" if pd.isna(mean) else f"{mean:+.3f}" + ("" if pd.isna(error) else f" ± {error:.3f}")


def _components(found: Effects) -> list[dict[str, Any]]:
    by_subtask = {
        name: own.drop(columns=["subtask", "kind"]).set_index("name").to_dict("index")
        for name, own in found.by_subtask.groupby("subtask", sort=False)
    }
    return [
        row | {"by_subtask": {name: own[row["name"]] for name, own in by_subtask.items()}}
        for row in records(found.table)
    ]
