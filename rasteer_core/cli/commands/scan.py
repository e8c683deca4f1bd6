"""Score and rank the heads and neurons."""

from argparse import ArgumentParser, Namespace

import pandas as pd

from rasteer_core.analyses.scan.scan import gate_notes
from rasteer_core.cli.inputs import scoring_of, study_of
from rasteer_core.cli.output import Output, fields_of, records
from rasteer_core.method.promotion import METRICS
from rasteer_core.text.labels import counted
from rasteer_core.text.saving import check_writable, write_file
from rasteer_core.text.tables import to_csv

_SHOWN_ROWS = 10
OPTIONS = "model json run task scoring"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--csv", metavar="FILE", help="write the whole ranking")


def run(arguments: Namespace) -> Output:
    scoring = scoring_of(arguments)
    if arguments.csv:
        check_writable(arguments.csv)
    record = study_of(arguments).scan()
    ranking = record.rank(scoring)
    table = ranking.table
    if arguments.csv:
        write_file(arguments.csv, to_csv(table, ranking.provenance))
    components = [
        {name: row[name] for name in ("name", "kind", "tag", "generality", *reversed(METRICS))}
        | {"accuracy": dict(zip(ranking.subtasks, shares.tolist(), strict=True))}
        for row, shares in zip(records(table), ranking.accuracy, strict=True)
    ]
    shown: list[str | pd.DataFrame] = []
    brief = table.dropna(axis=1, how="all").round(3).rename(columns=lambda name: name.removeprefix("accuracy "))
    for kind in ("head", "neuron"):
        own = brief[table["kind"] == kind].drop(columns=["kind", "tag"])
        shown += [
            f"The best of {counted(len(own), f'scored {kind}')}, by how often the lens prefers the answer:",
            own.head(_SHOWN_ROWS),
        ]
    shown += [ranking.generality_counts] if ranking.has_generality else []
    notes = [*record.notes, *gate_notes(record, scoring)]
    fields = fields_of(ranking) | {"components": components, "warnings": notes}
    return Output(fields, shown, notes)
