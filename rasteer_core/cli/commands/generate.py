"""Continue a prompt."""

import sys
from argparse import ArgumentParser, Namespace

from rasteer_core.analyses.steer.generation import Generation
from rasteer_core.cli.inputs import plan_of, prompt_of, study_of
from rasteer_core.cli.output import Output, fields_of
from rasteer_core.errors import RasteerError
from rasteer_core.text.labels import printable

OPTIONS = "model prompt json run plan"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--guard", action="store_true", help="steer only where a bracket check finds a fault")
    parser.add_argument("--max-new-tokens", type=int, default=32, metavar="N")


def run(arguments: Namespace) -> Output:
    prompt = prompt_of(arguments)
    plan = plan_of(arguments)
    if arguments.guard and plan is None:
        raise RasteerError("--guard steers only at a fault, and needs a plan to steer with. Add --plan FILE.")
    written = 0

    def stream(so_far: Generation) -> None:
        nonlocal written
        for place in range(written, 0 if arguments.json else len(so_far.pieces)):
            piece = "\t".join(map(printable, so_far.pieces[place].split("\t")))
            marked = place == so_far.first_difference and sys.stdout.isatty()
            print(f"\x1b[7m{piece}\x1b[0m" if marked else piece, end="", flush=True)
        written = len(so_far.pieces)

    study = study_of(arguments)
    found = study.generate(prompt, plan, max_new_tokens=arguments.max_new_tokens, guard=arguments.guard, on_step=stream)
    stream(found)
    notes = [found.sentence] if found.is_steered or found.has_brackets else []
    if not arguments.json:
        print(flush=True)
    fields = fields_of(found, "text", "unsteered_text", "first_difference", "balanced", "guarded_steps")
    return Output(fields, [], notes)
