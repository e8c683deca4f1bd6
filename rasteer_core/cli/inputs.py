"""Parsed arguments as the values that `Study` takes."""

from argparse import Namespace
from typing import Any

from rasteer_core.analyses.scan.ranking import Scoring
from rasteer_core.plan import Plan
from rasteer_core.study import Study
from rasteer_core.text.reading import decode_text, read_file

_MAX_PROMPT_BYTES = 5_000_000
_TASK_OPTIONS = ("task", "seed", "add_space", "columns", "template", "shots", "own_shots", "chat")


def task_options(arguments: Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in _TASK_OPTIONS if name in arguments}


def study_of(arguments: Namespace, model: str | None = None) -> Study:
    return Study(
        model or arguments.model,
        device=arguments.device,
        dtype=arguments.dtype,
        bos=not arguments.no_bos,
        base=arguments.base,
        **task_options(arguments),
    )


def scoring_of(arguments: Namespace) -> Scoring:
    return Scoring(arguments.metric, arguments.threshold, arguments.tau, not arguments.no_gate)


def plan_of(arguments: Namespace) -> Plan | None:
    return None if arguments.plan is None else Plan.load(arguments.plan)


def prompt_of(arguments: Namespace) -> str:
    path = arguments.prompt_file
    return arguments.prompt if path is None else decode_text(read_file(path, _MAX_PROMPT_BYTES), path)
