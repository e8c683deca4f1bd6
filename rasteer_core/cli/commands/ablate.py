"""Remove a set of components, or keep only a set of heads, beside random sets of that size."""

from argparse import ArgumentParser, Namespace

from rasteer_core.cli.inputs import plan_of, study_of
from rasteer_core.cli.output import Output, fields_of
from rasteer_core.method.ablation import EVERY_POSITION, MEAN, REPLACEMENTS
from rasteer_core.tasks.task import ALL, SPLITS

OPTIONS = "model json run task plan"
_FIELDS = ("before", "after", "random", "margin_before", "margin_after", "margin_random", "at", "prompts")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("components", nargs="+", metavar="COMPONENT", help="such as L9H10, L6N705 or MLP8")
    add("--with", dest="replacement", choices=REPLACEMENTS, default=MEAN, help="what takes their place (default mean)")
    add("--keep", action="store_true", help="keep these heads, and remove all the others")
    add(
        "--at",
        type=_position,
        default=EVERY_POSITION,
        metavar="all|last|POSITION",
        help="where to replace them (default all); BOS is 0, and -2 is the token before the last",
    )
    add("--split", choices=(*SPLITS, ALL), default="test", help="the rows to measure on (default test)")
    add("--prompts", type=int, metavar="N", help="how many of them (default all)")


def _position(text: str) -> str | int:
    return int(text) if text.removeprefix("-").isdecimal() else text


def run(arguments: Namespace) -> Output:
    options = {name: getattr(arguments, name) for name in ("replacement", "keep", "at", "split", "prompts")}
    ablation = study_of(arguments).ablate(arguments.components, plan_of(arguments), **options)
    fields = fields_of(ablation, *_FIELDS, "table", "sentence") | {"warnings": ablation.notes}
    shown = ablation.table.round(3)
    for column in ("before", "after", "random", "low", "high"):
        shown[column] = ablation.table[column].map("{:.1%}".format)
    shown = shown[["subtask", "n", "before", "after", "low", "high", "random", *shown.filter(like="margin")]]
    return Output(fields, [ablation.sentence, shown], ablation.notes)
