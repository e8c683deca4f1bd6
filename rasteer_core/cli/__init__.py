"""The `rasteer` command. Each subcommand is a module in `commands/`."""

import atexit
import gc
import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from rasteer_core.cli.arguments import parse
from rasteer_core.cli.progress import showing_progress
from rasteer_core.errors import RasteerError
from rasteer_core.text.labels import printable
from rasteer_core.text.saving import refuse_inputs

# Importing torch makes a million objects that live to the end. Searching them for garbage takes seconds.
gc.set_threshold(200_000)
atexit.register(gc.freeze)


# The arguments that may name a file or a folder: those that are read, and those that are written.
_INPUTS = ("model", "base", "task", "plan", "prompt_file", "problems", "samples")
_OUTPUTS = ("csv", "save", "figure", "out", "file")


def _protect_inputs(arguments: Namespace) -> None:
    given = {name: value for name, value in vars(arguments).items() if isinstance(value, str)}
    inputs = [given[name] for name in _INPUTS if name in given]
    for name in given.keys() & _OUTPUTS:
        refuse_inputs(given[name], inputs)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A Windows pipe or a C locale cannot encode every token, nor our own τ and ×.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = parse(sys.argv[1:] if argv is None else argv)
    try:
        _protect_inputs(arguments)
        with showing_progress():
            output = arguments.run(arguments)
        if output is not None:
            output.emit(arguments.json)
        sys.stdout.flush()
    except RasteerError as error:
        print(f"rasteer: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("rasteer: interrupted. Run it again to go on from what was finished.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as after `| head`; Python would otherwise complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return 0
