"""Say why the model answers as it does, and test that."""

from argparse import Namespace
from dataclasses import asdict

import pandas as pd

from rasteer_core.analyses.common.parts import largest
from rasteer_core.cli.inputs import plan_of, prompt_of, scoring_of, study_of
from rasteer_core.cli.output import Output, fields_of
from rasteer_core.method.verdict import UNSUPPORTED
from rasteer_core.text.labels import quoted, token_label

_SHOWN_ROWS = 10
_FIELDS = (
    "tokens",
    "token_ids",
    "predicted",
    "expected",
    "rival",
    "margin",
    "fed",
    "verdict",
    "sentence",
    "sources",
    "rescuers",
    "rescue_path",
    "culprits",
    "warnings",
    "parts",
    "sensitivity",
)
OPTIONS = "model prompt pair json run task scoring plan"


def run(arguments: Namespace) -> Output:
    prompt = prompt_of(arguments)
    plan = plan_of(arguments)
    scoring = scoring_of(arguments)
    found = study_of(arguments).explain(
        prompt, plan, expect=arguments.expect, against=arguments.against, scoring=scoring
    )
    fields = fields_of(found, *_FIELDS) | {
        "outcome": found.bracket_outcome,
        "rescue": found.rescue and asdict(found.rescue),
        "line": found.line and {"text": found.line.text, "balanced": found.line.balanced},
    }
    shown: list[str | pd.DataFrame] = ["Tokens: " + " | ".join(map(token_label, found.tokens)), found.sentence]
    if found.line:
        shown.append(f"The line goes on {found.line.ending}.")
    if found.verdict == UNSUPPORTED and plan is None:
        shown.append("A fitted plan may still mend it: see `rasteer fit`.")
    if found.interventions is not None:
        shown.append(f"The changes that were tried, with the margin of {quoted(found.subject)} after each:")
        shown.append(found.interventions.assign(says=found.interventions["says"].map(token_label)).round(3))
    shown.append(f"The margin of {quoted(found.subject)} over {quoted(found.rival)} is {found.margin:+.3f}.")
    for title, table in (
        ("Who wrote it (direct effects):", found.parts),
        ("What would change it (sensitivity):", found.sensitivity),
    ):
        if table is not None:
            shown += [title, largest(table, "value", _SHOWN_ROWS).round(3)]
    return Output(fields, shown, found.warnings)
