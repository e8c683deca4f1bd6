"""The options that commands share, and finding the command that was asked for."""

import argparse
import ast
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from rasteer_core.version import VERSION


def shared_options() -> dict[str, argparse.ArgumentParser]:
    names = ("json", "model", "run", "task", "scoring", "plan", "prompt", "prompt?", "pair", "quick", "controls")
    groups = {name: argparse.ArgumentParser(add_help=False) for name in names}
    groups["json"].add_argument("--json", action="store_true", help="print one JSON object")
    groups["model"].add_argument(
        "model", metavar="MODEL", help="a Hugging Face id, ID@REVISION, a folder, or a LoRA adapter"
    )
    add = groups["run"].add_argument
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--dtype", default="auto", help="how the weights are kept: auto, float32, bfloat16 or int8")
    add("--base", metavar="MODEL", help="merge an adapter onto this model, and not the one that it names")
    add("--no-bos", action="store_true", help="do not prepend a BOS token")
    add = groups["task"].add_argument
    add(
        "--task",
        default="parentheses",
        metavar="NAME|FILE",
        help="a built-in task, or a CSV, JSON, Parquet or xlsx file",
    )
    add("--seed", type=int, default=0, help="seeds the splits and fitting")
    add("--add-space", action="store_true", help="put a space before a task file's answers that lack one")
    add(
        "--columns",
        metavar="ROLE=NAME,...",
        help="which column is the prompt, messages, answer, answer_id, wrong, wrong_id, counterfactual, subtask or "
        "split, as in prompt=clean, or a path into a record, as in answer=target.str",
    )
    add("--template", metavar="TEXT", help="make each prompt from its row, as in 'The capital of {subject} is'")
    add("--shots", type=int, default=0, metavar="N", help="put N solved training rows before each prompt")
    add("--own-shots", action="store_true", help="take shots from a row's own sub-task, which may give its answer away")
    add("--chat", action="store_true", help="put each prompt through the model's chat template")
    add = groups["scoring"].add_argument
    add("--metric", help="what ranks components, such as f1, recall or precision")
    add("--threshold", type=float, default=0.7, help="the accuracy that counts as reliable (default 0.7)")
    add("--tau", type=float, default=0.5, help="the promotion threshold, 0.4 to 0.9 (default 0.5)")
    add("--no-gate", action="store_true", help="count prompts whose best candidate is not in the top 100")
    groups["plan"].add_argument("--plan", metavar="FILE", help="a saved plan")
    for name in ("prompt", "prompt?"):
        prompt = groups[name].add_mutually_exclusive_group(required=name == "prompt")
        prompt.add_argument("--prompt", metavar="TEXT")
        prompt.add_argument("--prompt-file", metavar="FILE", help="taken as it is, with any final newline")
    add = groups["pair"].add_argument
    add(
        "--expect",
        metavar="TEXT",
        help="the right continuation (default: the task's answer, or the open brackets' closers)",
    )
    add("--against", metavar="TEXT", help="the rival (default: the likeliest other token)")
    groups["quick"].add_argument("--quick", action="store_true", help="fewer prompts and scales, for a CPU")
    groups["controls"].add_argument("--no-controls", action="store_true", help="skip the controls and the costs")
    return groups


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Only the chosen command is imported, so that the list of them comes at once."""
    if not argv or (argv[0].startswith("-") and argv[0] not in ("-h", "--help", "--version")):
        argv = ["app", *argv]
    parser = argparse.ArgumentParser(
        prog="rasteer",
        description="See why a language model closes the wrong number of parentheses, and fix it. "
        "With no command, the dashboard starts.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {VERSION}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")
    files = {path.stem: path for path in sorted(Path(__file__).with_name("commands").glob("[a-z]*.py"))}
    if argv[0] in files:
        command = import_module(f"rasteer_core.cli.commands.{argv[0]}")
        parents = [group for name, group in shared_options().items() if name in command.OPTIONS.split()]
        subparser = subparsers.add_parser(argv[0], description=command.__doc__, parents=parents, allow_abbrev=False)
        subparser.set_defaults(run=command.run)
        getattr(command, "add_arguments", lambda _: None)(subparser)
    else:
        for name, path in files.items():
            subparsers.add_parser(name, help=ast.get_docstring(ast.parse(path.read_bytes())))
    return parser.parse_args(argv)
