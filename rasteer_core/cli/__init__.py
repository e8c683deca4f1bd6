"""The `rasteer` command. Arguments are parsed before anything heavy is imported."""

import io
import os
import sys
from collections.abc import Sequence

from rasteer_core.cli.arguments import parse
from rasteer_core.errors import RasteerError


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A Windows pipe or a C locale cannot encode every token, nor our own τ and ×.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = parse(sys.argv[1:] if argv is None else argv)
    from rasteer_core.display import printable

    try:
        if arguments.command == "app":
            from rasteer_core.cli.serve import serve

            return serve(arguments)
        from rasteer_core.cli.commands import run

        run(arguments)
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
