"""Download and compute ahead of time."""

from argparse import ArgumentParser, Namespace

import pandas as pd

from rasteer_core.cli.inputs import study_of
from rasteer_core.cli.output import Output
from rasteer_core.engine.store.cache import FORMAT
from rasteer_core.teaching.warming import SECONDS_BETWEEN_MOVES
from rasteer_core.text.labels import counted

OPTIONS = "json run task"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("models", metavar="MODEL", nargs="+")
    parser.add_argument("--experiments", action="store_true", help="also run the report's experiments, quick")


def run(arguments: Namespace) -> Output:
    # All are opened first, so that a misspelt name stops the command before the long work.
    studies = [study_of(arguments, model) for model in arguments.models]
    visitors = {study.provenance["model"]: study.warm(experiments=arguments.experiments) for study in studies}
    shown: list[str | pd.DataFrame] = [
        f"{name} is ready, and needs no network. This machine should hold about {counted(count, 'visitor')} who each "
        f"have a prompt of their own and move a slider every {SECONDS_BETWEEN_MOVES} seconds."
        for name, count in visitors.items()
    ]
    models = [study.provenance | {"result": "warm"} for study in studies]
    return Output({"models": models, "visitors": visitors, "provenance": {"format": FORMAT}}, shown)
