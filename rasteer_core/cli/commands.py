"""Which function serves each command."""

from argparse import Namespace

from rasteer_core.cli import experimenting, exploring, storing
from rasteer_core.cli.output import emit, showing_progress

_COMMANDS = {
    "scan": exploring.scan,
    "steer": exploring.steer,
    "explain": exploring.explain,
    "fit": exploring.fit,
    "generate": exploring.generate,
    "sweep": experimenting.sweep,
    "experiment": experimenting.experiment,
    "humaneval": experimenting.humaneval,
    "report": experimenting.report,
    "export": storing.export,
    "warm": storing.warm,
    "cache": storing.cache,
}


def run(arguments: Namespace) -> None:
    with showing_progress():
        output = _COMMANDS[arguments.command](arguments)
    emit(output, arguments.json)
