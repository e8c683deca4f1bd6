"""Trace how one prompt's answer travels between its tokens, and block routes for real."""

from argparse import ArgumentParser, Namespace

import pandas as pd

from rasteer_core.analyses.trace.scores import CONFIRMED
from rasteer_core.cli.inputs import plan_of, prompt_of, study_of
from rasteer_core.cli.output import Output, fields_of, records
from rasteer_core.text.labels import listed, quoted, token_label

OPTIONS = "model prompt pair json run task plan"
_FIELDS = (
    *("tokens", "counterfactual", "counterfactual_tokens", "expected", "rival", "margin", "counterfactual_margin"),
    *("brackets", "direct", "blocked_margin", "sentence", "curve", "warnings"),
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--counterfactual", metavar="TEXT", help="of as many tokens (default: the row's, or one open ( as +)")
    add("--bracket", type=int, metavar="J", help="the open ( that becomes + (default: the outermost that matters)")
    parser.add_argument(
        "--block",
        action="append",
        default=[],
        metavar="J[:I]",
        help="stop token I from attending to token J, or hide J from all later tokens; BOS is 0; may be repeated",
    )


def run(arguments: Namespace) -> Output:
    options = {name: getattr(arguments, name) for name in ("counterfactual", "bracket", "expect", "against", "block")}
    found = study_of(arguments).trace(prompt_of(arguments), plan_of(arguments), **options)
    assert found.map
    heads = [found.heads(*route) for route in found.largest(len(found.by_head))]
    routes = records(found.table)
    for rank, route in enumerate(routes):
        route["heads"] = heads[rank] if rank < len(heads) else []
    fields = fields_of(found, *_FIELDS) | {"routes": routes, "map": found.map.table}
    table = found.named(CONFIRMED).round(2)
    table[["from", "to"]] = table[["from", "to"]].map(token_label)
    table["heads"] = [
        ", ".join(f"{head.name} {head.score:+.2f}" for head in own.head(3).itertuples()) for own in heads[: len(table)]
    ]
    shown: list[str | pd.DataFrame] = [
        "Tokens: " + " | ".join(f"{position} {token_label(token)}" for position, token in enumerate(found.tokens)),
        found.contrast,
        found.sentence,
    ]
    if blocked := found.blocked:
        said = quoted(blocked.said)
        shown.append(f"With {listed(blocked.blocks)} blocked, the margin is {blocked.margin:+.2f} and it says {said}.")
    shown += ["The largest routes. A score is an estimate, and real is the margin lost by cutting that route:", table]
    if not found.is_ignored:
        curve = found.curve.rename(columns={"faithfulness": "by score", "attention": "by attention"}).round(2) + 0
        shown += ["Faithfulness, the share of the effect that some routes keep, by how they are chosen:", curve]
        shown.append(found.map.sentence)
    return Output(fields, shown, found.warnings)
