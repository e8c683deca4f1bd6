"""Split the margin between two answers into separation and prior, and say who carries each."""

from argparse import ArgumentParser, Namespace
from typing import Any

import pandas as pd

from rasteer_core.analyses.mechanism.component_tuning import curve_table
from rasteer_core.analyses.mechanism.mechanism import Mechanism
from rasteer_core.analyses.mechanism.words import follows_sentence
from rasteer_core.cli.inputs import plan_of, scoring_of, study_of
from rasteer_core.cli.output import Output, fields_of

OPTIONS = "model json run task scoring plan"
_SHOWN_ROWS = 8
_LEGEND = "One row for each head: how much mean-ablating it lowers the separation, and its direct effect."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--answers", nargs=2, metavar=("A", "B"), help="default: neighbouring or most confused answers")
    parser.add_argument("--by", metavar="FACTOR", help="give the figures for each of this factor's levels")


def run(arguments: Namespace) -> Output:
    plan = plan_of(arguments)
    result = study_of(arguments).mechanism(
        plan, answers=arguments.answers, by=arguments.by, scoring=scoring_of(arguments)
    )
    survey = result.survey
    factor = survey.settled(result.by)
    shown: list[str | pd.DataFrame] = [result.sentence, result.for_reading(result.table)]
    if arguments.by and (levels := result.levels) is not None:
        shown += [f"By {factor}:", result.for_reading(levels)]
    shown.append(result.who(result.leading))
    if len(carriers := result.carriers_of(result.leading).head(_SHOWN_ROWS)):
        shown += [_LEGEND, carriers[["name", "real_carries", "separation", "prior", "does"]].round(3)]
    shown += filter(None, [follows_sentence(survey)])
    by_level = None
    if survey.answer_by_level is not None:
        by_level = curve_table(survey.curve_of(survey.answer_by_level, factor), survey.levels[factor], [""])
        by_level = by_level.drop(columns="token").rename(columns={"logit": "expected"})
        shown += [f"What the model expects, by {factor}:", by_level.round(2)]
    fields = fields_of(result, "factors", "sentence", "notes") | {
        "pairs": _pairs(result),
        "unsteered": result.before and _pairs(result.before),
        "by": factor,
        "by_level": by_level,
    }
    return Output(fields, shown, result.notes)


def _pairs(result: Mechanism) -> list[dict[str, Any]]:
    return [
        pair._asdict()
        | {"levels": result.levels_of(number), "parts": result.parts_of(number).drop(columns=["first", "second"])}
        for number, pair in enumerate(result.pairs)
    ]
