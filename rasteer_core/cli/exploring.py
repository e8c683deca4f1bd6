"""scan, steer, explain, fit and generate."""

import sys
from argparse import Namespace

import pandas as pd

from rasteer_core.cli.inputs import plan_of, prompt_of, scoring_of, study_of
from rasteer_core.cli.output import Output, records
from rasteer_core.display import printable, to_csv, token_label
from rasteer_core.errors import RasteerError, require_range
from rasteer_core.plan import MAX_SCALE, Plan
from rasteer_core.saving import check_writable, write_file
from rasteer_core.steering.controls import DRAWS, most_common_answer
from rasteer_core.steering.fitting import LABEL
from rasteer_core.steering.generation import Generation
from rasteer_core.study import Study, workbench_of

_SHOWN_ROWS = 10


def scan(arguments: Namespace) -> Output:
    scoring = scoring_of(arguments)
    if arguments.csv:
        check_writable(arguments.csv)
    record = study_of(arguments).scan()
    ranking = record.rank(scoring)
    table = ranking.table
    if arguments.csv:
        write_file(arguments.csv, to_csv(table, ranking.provenance))
    components = [
        {name: row[name] for name in ("name", "kind", "tag", "generality", "precision", "recall", "f1")}
        | {"accuracy": dict(zip(ranking.subtasks, accuracy.tolist(), strict=True))}
        for row, accuracy in zip(records(table), ranking.accuracy, strict=True)
    ]
    shown: list[str | pd.DataFrame] = []
    brief = table.dropna(axis=1, how="all").round(3).rename(columns=lambda name: name.removeprefix("accuracy "))
    for kind in ("head", "neuron"):
        own = brief[table["kind"] == kind].drop(columns=["kind", "tag"])
        shown += [f"The best of {len(own)} scored {kind}s, with accuracy by sub-task:", own.head(_SHOWN_ROWS)]
    shown += [ranking.generality_counts] if ranking.has_generality else []
    return Output(
        {"components": components, "warnings": record.notes, "provenance": ranking.provenance}, shown, record.notes
    )


def steer(arguments: Namespace) -> Output:
    by_rank = (arguments.top_k, arguments.scale)
    if (None in by_rank) if arguments.plan is None else (by_rank != (None, None) or arguments.kind):
        raise RasteerError("Give either --top-k K and --scale S, or --plan FILE.")
    if arguments.save:
        check_writable(arguments.save)
    plan, scoring, warnings = plan_of(arguments), scoring_of(arguments), []
    study = study_of(arguments)
    if plan is None:
        require_range("--top-k", arguments.top_k, 0, 10**6)
        require_range("--scale", arguments.scale, 0, MAX_SCALE)
        plan = study.scan().rank(scoring).top(arguments.top_k, arguments.scale, arguments.kind or "heads")
        if len(plan.scales) < arguments.top_k:
            warnings.append(f"Only {len(plan.scales)} such components were scored, so all of them are steered.")
    return _tested(study, plan, arguments, warnings)


def fit(arguments: Namespace) -> Output:
    check_writable(arguments.save)
    study = study_of(arguments)
    return _tested(study, study.fit(steps=arguments.steps, max_heads=arguments.max_heads).plan, arguments, [LABEL])


def _tested(study: Study, plan: Plan, arguments: Namespace, warnings: list[str]) -> Output:
    bench = workbench_of(study)
    bench.scales_of(plan)
    if arguments.save:
        plan.save(arguments.save)
    split = getattr(arguments, "split", "test")
    found = study.evaluate(plan, split=split)
    warnings = [*warnings, *found.steered.notes]
    fields = {"scales": dict(plan.scales), "before": found.before, "after": found.after, "table": records(found.table)}
    table = found.steered.table
    table.insert(1, "before", [f"{share:.1%}" for share in found.before.values()])
    shown: list[str | pd.DataFrame] = []
    if len(bench.task.subtasks) == 1:
        usual = most_common_answer(bench, found.unsteered)["accuracy"][0]
        fields["most_common_answer"] = usual
        shown.append(f"Always giving the most common training answer scores {usual:.1%}.")
    if plan.changes and not arguments.no_controls:
        random, cost = study.random_control(plan, split=split, draws=DRAWS[split]), study.perplexity(plan)
        fields |= {"random": dict(zip(random["subtask"], random["accuracy"], strict=True)), "perplexity": records(cost)}
        table["random components"] = [f"{share:.1%}" for share in random["accuracy"]]
        shown += ["Perplexity on held-out text:", cost]
    lead = f"The plan changes {len(plan.changes)} components. {found.sentence}"
    return Output(fields | {"warnings": warnings, "provenance": found.provenance}, [lead, table, *shown], warnings)


def explain(arguments: Namespace) -> Output:
    prompt, plan, scoring = prompt_of(arguments), plan_of(arguments), scoring_of(arguments)
    found = study_of(arguments).explain(prompt, plan, expect=arguments.expect, scoring=scoring)
    names = ("tokens", "predicted", "expected", "rival", "margin", "verdict", "sentence", "warnings", "provenance")
    parts = found.parts
    shown: list[str | pd.DataFrame] = [
        "Tokens: " + " | ".join(map(token_label, found.tokens)),
        found.sentence,
        f"The margin of {token_label(found.subject)} over {token_label(found.rival)} is {found.margin:+.3f}. "
        "Its largest parts:",
        parts.loc[parts["value"].abs().nlargest(_SHOWN_ROWS).index].round(3),
    ]
    return Output({name: getattr(found, name) for name in names} | {"parts": records(parts)}, shown, found.warnings)


def generate(arguments: Namespace) -> Output:
    prompt, plan = prompt_of(arguments), plan_of(arguments)
    if arguments.guard and plan is None:
        raise RasteerError("--guard steers only at a fault, and needs a plan to steer with. Add --plan FILE.")
    written = 0

    def stream(so_far: Generation) -> None:
        nonlocal written
        for place in range(written, 0 if arguments.json else len(so_far.pieces)):
            piece = "\t".join(map(printable, so_far.pieces[place].split("\t")))
            marked = place == so_far.first_difference and sys.stdout.isatty()
            print(f"\x1b[7m{piece}\x1b[0m" if marked else piece, end="", flush=True)
        written = len(so_far.pieces)

    study = study_of(arguments)
    found = study.generate(prompt, plan, max_new_tokens=arguments.max_new_tokens, guard=arguments.guard, on_step=stream)
    stream(found)
    notes = [f"The prompt's line ends with its brackets {'balanced' if found.balanced else 'unbalanced'}."]
    if plan is not None:
        place = found.first_difference
        if place is None:
            notes.append("Steering changed nothing.")
        else:
            ours, theirs = ("".join(each[place : place + 1]) for each in (found.pieces, found.unsteered_pieces))
            notes.append(f"Token {place + 1} is the first to differ: {token_label(ours)}, not {token_label(theirs)}.")
    if not arguments.json:
        print(flush=True)
    names = ("text", "unsteered_text", "first_difference", "balanced", "guarded_steps", "provenance")
    return Output({name: getattr(found, name) for name in names}, [], notes)
