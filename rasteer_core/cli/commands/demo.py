"""Write the lesson's story and the steering board as one HTML file that works offline."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from rasteer_core.cli.inputs import scoring_of, study_of
from rasteer_core.cli.output import Output

OPTIONS = "model json run task scoring"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", metavar="FILE.html", required=True)
    parser.add_argument(
        "--prompt", metavar="TEXT", action="append", help="may be repeated (default: the lesson's story)"
    )


def run(arguments: Namespace) -> Output:
    scoring = scoring_of(arguments)
    prompts = arguments.prompt or []
    study = study_of(arguments)
    path = study.demo(arguments.out, prompts, scoring=scoring)
    provenance = study.provenance | {"result": "demo", "settings": {"prompts": prompts, **asdict(scoring)}}
    return Output({"path": str(path), "provenance": provenance}, [f"Wrote {path}. Any browser opens it, offline."])
