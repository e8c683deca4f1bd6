"""Split the margin between two answers into separation and prior, and say who carries each."""

from argparse import ArgumentParser, Namespace
from typing import Any

import pandas as pd

from rasteer_core.analyses.mechanism.mechanism import Mechanism
from rasteer_core.analyses.mechanism.tuning_words import curve_table
from rasteer_core.analyses.mechanism.words import follows_sentence, notes, who_sentence
from rasteer_core.cli.inputs import plan_of, scoring_of, study_of
from rasteer_core.cli.output import Output, records

OPTIONS = "model json run task scoring plan"
_SHOWN_ROWS = 8
_LEGEND = (
    "For that pair, the separation lost when each head is really held at its mean, and the separation and prior that "
    "it writes itself. What it does is over the whole task."
)
_NOT_NUMBERS = "These answers are not numbers, so --by changes nothing here. `steer` and `inspect` take it too."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--answers", nargs=2, metavar=("A", "B"), help="default: neighbouring or most confused answers")
    parser.add_argument("--by", metavar="FACTOR", help="what the model's answer is broken down by")


def run(arguments: Namespace) -> Output:
    plan = plan_of(arguments)
    result = study_of(arguments).mechanism(
        plan, answers=arguments.answers, by=arguments.by, scoring=scoring_of(arguments)
    )
    survey = result.survey
    factor = survey.settled(result.by)
    parts = result.parts_of(result.leading).drop(columns=["first", "second"])
    shown: list[str | pd.DataFrame] = [*result.summary(), who_sentence(result, result.leading)]
    if result.carrying:
        carriers = parts.nlargest(_SHOWN_ROWS, "real_carries")[["name", "real_carries", "separation", "prior", "does"]]
        shown += [_LEGEND, carriers.round(3)]
    shown += filter(None, [follows_sentence(survey)])
    by_level = None
    if survey.answer_by_level is not None:
        by_level = curve_table(survey.curve_of(survey.answer_by_level, factor), survey.levels[factor], [""])
        by_level = by_level.drop(columns="token").rename(columns={"logit": "expected"})
        shown += [f"What the model expects, by {factor}:", by_level.round(2)]
    fields = {
        "pairs": _pairs(result),
        "unsteered": result.before and _pairs(result.before),
        "factors": records(result.factors),
        "by_level": records(by_level),
        "sentence": result.sentence,
        "notes": notes(result),
        "provenance": result.provenance,
    }
    return Output(fields, shown, notes(result) + ([_NOT_NUMBERS] if arguments.by and by_level is None else []))


def _pairs(result: Mechanism) -> list[dict[str, Any]]:
    parts = [result.parts_of(number).drop(columns=["first", "second"]) for number in range(len(result.pairs))]
    return [pair._asdict() | {"parts": records(table)} for pair, table in zip(result.pairs, parts, strict=True)]
