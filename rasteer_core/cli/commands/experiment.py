"""Run one experiment."""

from argparse import ArgumentParser, Namespace

import pandas as pd

from rasteer_core.cli.inputs import plan_of, scoring_of, study_of
from rasteer_core.cli.output import Output, fields_of
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.registry import EXPERIMENTS
from rasteer_core.experiments.series import plain_table, table_title

OPTIONS = "json run task scoring plan quick"
_MOST_ROWS = 24


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help=", ".join(EXPERIMENTS))
    parser.add_argument("model", metavar="MODEL")


def run(arguments: Namespace) -> Output:
    plan = plan_of(arguments)
    finding = study_of(arguments).experiment(arguments.name, plan, quick=arguments.quick, scoring=scoring_of(arguments))
    return finding_output(finding, finding.table)


def finding_output(found: Finding, rows: pd.DataFrame | list[object]) -> Output:
    shown: list[str | pd.DataFrame] = [found.sentence, plain_table(found.table)]
    for name, table in found.details.items():
        cut = f" (the first {_MOST_ROWS} of {len(table)} rows; --json has all)" if len(table) > _MOST_ROWS else ""
        shown += [f"{table_title(name)}{cut}:", plain_table(table.head(_MOST_ROWS))]
    fields = fields_of(found, "answer", "sentence", "details", "notes", "measure") | {"rows": rows}
    return Output(fields, shown, found.notes)
