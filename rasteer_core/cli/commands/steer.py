"""Measure a plan's test accuracy."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from rasteer_core.analyses.fit.words import against_biases, early_sentence
from rasteer_core.analyses.steer.controls import DRAWS
from rasteer_core.analyses.steer.evaluation import most_common_answer
from rasteer_core.analyses.steer.words import changed
from rasteer_core.cli.inputs import plan_of, scoring_of, study_of
from rasteer_core.cli.output import Output, fields_of, records
from rasteer_core.components import KINDS
from rasteer_core.errors import RasteerError, require_choice, require_count, require_range
from rasteer_core.method.effects import EFFECTS
from rasteer_core.method.promotion import METRICS
from rasteer_core.plan import MAX_SCALE, Plan
from rasteer_core.study import Study
from rasteer_core.tasks.task import FORCED_CHOICE
from rasteer_core.text.labels import counted, listed
from rasteer_core.text.saving import check_writable

OPTIONS = "model json run task scoring plan controls"
_AMONG = {"before": "unsteered", "after": "under the plan", "token_biases": "under token biases alone"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--top-k", type=int, metavar="K")
    parser.add_argument("--scale", type=float, metavar="S")
    parser.add_argument("--kind", choices=list(KINDS), help="default heads")
    parser.add_argument("--ranking", metavar="EFFECT", help="rank by patching, sensitivity or direct, not reliability")
    parser.add_argument(
        "--split", choices=("dev", "test", "all"), default="test", help="choose settings on dev; all is every row"
    )
    parser.add_argument("--by", metavar="FACTOR", help="break accuracy down by a factor's levels, or two: A,B")
    parser.add_argument("--save", metavar="FILE", help="write the plan")


def run(arguments: Namespace) -> Output:
    by_rank = (arguments.top_k, arguments.scale)
    if (
        (None in by_rank)
        if arguments.plan is None
        else (by_rank != (None, None) or arguments.kind or arguments.ranking)
    ):
        raise RasteerError("Give either --top-k K and --scale S, or --plan FILE.")
    if arguments.save:
        check_writable(arguments.save)
    plan = plan_of(arguments)
    scoring = scoring_of(arguments)
    warnings = []
    study = study_of(arguments)
    if plan is None:
        require_count("--top-k", arguments.top_k, 0, 10**6)
        require_range("--scale", arguments.scale, 0, MAX_SCALE)
        chosen = (arguments.top_k, arguments.scale, arguments.kind or "heads")
        if arguments.ranking is not None:
            require_choice("--ranking", arguments.ranking, (*METRICS, *EFFECTS))
        if arguments.ranking in EFFECTS:
            plan = study.effects().top(*chosen, by=arguments.ranking)
        else:
            plan = study.scan().rank(replace(scoring, metric=arguments.ranking or scoring.metric)).top(*chosen)
        if len(plan.scales) < arguments.top_k:
            warnings.append(
                f"The ranking has only {counted(len(plan.scales), 'such component')}, so it is all steered."
            )
    return tested(study, plan, arguments, warnings)


def _percentages(shares: Iterable[float]) -> list[str]:
    return [f"{share:.1%}" for share in shares]


def tested(study: Study, plan: Plan, arguments: Namespace, warnings: list[str]) -> Output:
    split = getattr(arguments, "split", "test")
    by = getattr(arguments, "by", None)
    found = study.evaluate(plan, split=split, by=by)
    if arguments.save:
        plan.save(arguments.save)
    warnings = [*warnings, *found.steered.notes]
    fields = fields_of(found, "before", "after", "table", "measure", "top1")
    fields |= {"scales": dict(plan.scales), "biases": dict(plan.biases), "readout": list(plan.readout)}
    table = found.steered.table.drop(columns="top1", errors="ignore")
    table.insert(1, "before", _percentages(found.before.values()))
    if found.measure == FORCED_CHOICE:
        table = table.assign(**{f"top-1 {side}": _percentages(own.values()) for side, own in found.top1.items()})
    shown: list[str | pd.DataFrame] = []
    if len(found.steered.subtasks) == 1 and any(row.split == "train" for row in found.examples):
        usual = most_common_answer(found.examples, found.unsteered)["accuracy"][0]
        fields["most_common_answer"] = usual
        shown.append(f"Always giving the most common training answer scores {usual:.1%}.")
    lead = [f"The plan changes {changed(plan.intervention)}.", found.sentence]
    if plan.changes and not arguments.no_controls:
        random = study.random_control(plan, split=split, draws=DRAWS[split], by=by)
        fields["random"] = dict(zip(random["subtask"], random["accuracy"], strict=True))
        table["random components"] = _percentages(random["accuracy"])
    among = {"before": found.unsteered.among_candidates(), "after": found.steered.among_candidates()}
    has_rival = (plan.changes or plan.readout) and not arguments.no_controls
    if has_rival and (biased := study.token_biases(split=split, by=by)):
        fields["token_biases"] = biased.after
        table["token biases"] = _percentages(biased.after.values())
        lead.append(against_biases(found, biased))
        among["token_biases"] = biased.steered.among_candidates()
    fields["among_candidates"] = {name: run.accuracy for name, run in among.items()}
    if found.measure != FORCED_CHOICE:
        means = listed([f"{run.mean:.1%} {_AMONG[name]}" for name, run in among.items()])
        shown.append(f"If the model could say only one of the task's answers, mean accuracy would be {means}.")
    if found.is_steered and not arguments.no_controls:
        cost = study.perplexity(plan)
        early = study.early_closes(plan)
        fields |= {"perplexity": records(cost), "early_closes": early}
        shown += ["Perplexity on held-out text:", cost, *([] if early is None else [early_sentence(early)])]
    table = table.rename(columns={"subtask": by or "subtask"})
    return Output(fields | {"warnings": warnings}, [" ".join(lead), table, *shown], warnings)
