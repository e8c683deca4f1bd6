"""Fit a linear probe to each layer, and compare it with the model's own output."""

from argparse import ArgumentParser, Namespace

from rasteer_core.cli.inputs import study_of
from rasteer_core.cli.output import Output, fields_of

OPTIONS = "model json run task"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--by", metavar="FACTOR", help="the factor to read (default: the answer)")


def run(arguments: Namespace) -> Output:
    found = study_of(arguments).probe(by=arguments.by)
    sentence, controls = found.summary()
    layers = found.table.assign(untrained=found.table["untrained"].map("{:.1%}".format, na_action="ignore"))
    fields = fields_of(found, "output", "reweighted", "length", "by_class", "finding", "sentence", "notes")
    fields |= {"layers": found.table, "best_layer": found.layer}
    return Output(fields, [f"Finding: {found.finding}. {sentence}", controls, layers], found.notes)
