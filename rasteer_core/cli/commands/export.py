"""Bake a plan into a Hugging Face folder."""

from argparse import ArgumentParser, Namespace

from rasteer_core.cli.inputs import study_of
from rasteer_core.cli.output import Output
from rasteer_core.plan import Plan

OPTIONS = "model json run"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--plan", metavar="FILE", required=True)
    parser.add_argument("--out", metavar="DIR", required=True)


def run(arguments: Namespace) -> Output:
    plan = Plan.load(arguments.plan)
    study = study_of(arguments)
    path = study.export(plan, arguments.out)
    settings = plan.intervention.with_scales(plan.scales).settings
    provenance = study.provenance | {"result": "export", "settings": settings}
    return Output({"path": str(path), "provenance": provenance}, [f"Wrote the steered model to {path}."])
