"""Look closely at one component, on a prompt or over the task."""

from argparse import ArgumentParser, Namespace

import pandas as pd

from rasteer_core.analyses.inspect.attention import type_sentence
from rasteer_core.analyses.inspect.examples import Profile
from rasteer_core.analyses.inspect.inspection import NUDGE, Inspection
from rasteer_core.cli.inputs import plan_of, prompt_of, study_of
from rasteer_core.cli.output import Output, fields_of
from rasteer_core.text.labels import token_label

_SHOWN_ROWS = 5
_TABLES = {
    "promotes": "It promotes:",
    "suppresses": "It suppresses:",
    "through": f"Multiplied by {NUDGE}, it changes these parts most:",
    "fed_by": "Its part depends most on the scales of:",
}
OPTIONS = "model prompt? pair json run task plan"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("component", metavar="COMPONENT", help="such as L9H10, L6N705 or MLP8")
    parser.add_argument(
        "--query", type=int, metavar="I", help="the position that attends (BOS is 0; default: the last)"
    )
    parser.add_argument(
        "--key", type=int, metavar="J", help="the position attended to (default: the query's favourite)"
    )
    parser.add_argument(
        "--by", metavar="FACTOR", help="with no prompt, what its logits and attention are shown against"
    )


def run(arguments: Namespace) -> Output:
    prompt = prompt_of(arguments)
    plan = plan_of(arguments)
    options = {name: getattr(arguments, name) for name in ("expect", "against", "query", "key", "by")}
    found = study_of(arguments).inspect(arguments.component, prompt, plan, **options)
    return _over_the_task(found) if isinstance(found, Profile) else _on_a_prompt(found)


def _over_the_task(found: Profile) -> Output:
    fields = fields_of(found, "name", "by", "phrase", "explains", "head_type", "tuning", "attends", "examples")
    logits = "for the right answer less the wrong one" if found.survey.is_signed else "centred over the candidates"
    shown: list[str | pd.DataFrame] = [found.sentence, f"Its lens logits, {logits}:", found.logits]
    if found.attends is not None:
        shares = found.attends.pivot_table("share", "role", "level", sort=False).map("{:.0%}".format)
        shown += [f"Where it attends, by {found.by}:", shares.rename_axis(columns=None).reset_index()]
    if found.head_type:
        shown.append(type_sentence(found.head_type))
    if found.examples is not None:
        shown += ["It fires most at the «marked» tokens:", found.examples[["source", "activation", "context"]].round(2)]
    notes = [*found.survey.notes, *filter(None, [found.extent])]
    return Output(fields | {"warnings": notes}, shown, notes)


def _on_a_prompt(found: Inspection) -> Output:
    fields = fields_of(found, "name", "part", "sensitivity", "total_effect", "tokens", "warnings", "margins", *_TABLES)
    if found.attention is not None:
        fields |= {"attention": found.attention.tolist(), "sources": found.sources}
        fields |= {"head_type": found.head_type, "attention_score": None}
    shown: list[str | pd.DataFrame] = [*found.summary()]
    for name, title in _TABLES.items():
        if (table := getattr(found, name)) is not None:
            table = table.head(_SHOWN_ROWS).drop(columns="opens", errors="ignore").round(3)
            shown += [title, table.assign(token=table["token"].map(token_label)) if "token" in table else table]
    if found.head_type:
        shown.append(type_sentence(found.head_type))
    if score := found.attention_score:
        names = ("lead", "query_position", "key_position", "attention", "query", "key")
        fields["attention_score"] = {name: getattr(score, name) for name in names}
        shown += [score.sentence, "Who wrote the query:", score.query.head(_SHOWN_ROWS).round(3)]
        shown += ["Who wrote the keys:", score.key.head(_SHOWN_ROWS).round(3)]
    return Output(fields, shown, found.warnings)
