"""The verdict on one prompt, and the interventions that decide it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import pandas as pd

from rasteer_core.analyses.common.query import Derivation, Query, derived
from rasteer_core.analyses.common.question import Ask, encode_ask
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.explain import migrations
from rasteer_core.analyses.explain.explanation import Explanation, Rescue, Sensitivity, explain, sensitivity
from rasteer_core.analyses.explain.line import has_open_brackets, line
from rasteer_core.analyses.explain.pathways import part_changes
from rasteer_core.analyses.explain.prediction import said_in
from rasteer_core.analyses.scan.ranking import Ranking
from rasteer_core.engine import lazy
from rasteer_core.errors import OutOfMemoryError
from rasteer_core.intervention import Intervention
from rasteer_core.method.judge import RIGHT
from rasteer_core.method.verdict import (
    CULPRIT_MARGIN,
    CULPRIT_SCALE,
    LADDER,
    OVERSHADOWED,
    UNSUPPORTED,
    rungs_for,
    suspects,
)
from rasteer_core.tasks.registry import BUILT_IN, load_task

_NAMED_TASKS = 3
# These take seconds to read from Python's library, and have the same answers as the default task.
_SLOW_TASKS = ("code", "mixed")
# Some fields of an Explanation, and a row for each intervention that was tried for them.
Evidence = tuple[dict[str, Any], list[tuple[Any, ...]]]


class RankedHeads(NamedTuple):
    """The top of the ranking, and all the heads that the scan found reliable, best first."""

    top: list[str]
    reliable: list[str]

    def ladder(self, active: Intervention) -> list[Intervention]:
        return [active.multiplied(self.reliable[:k], scale) for k, scale in rungs_for(len(self.reliable))]


def ladder_heads(ranking: Ranking | None) -> RankedHeads | None:
    if ranking is None:
        return None
    heads = ranking.of_kind("heads")
    reliable = [head.name for head in heads if ranking.generality[ranking.places[head]]]
    return RankedHeads([head.name for head in heads[: max(LADDER)[0]]], reliable)


@dataclass(frozen=True, eq=False)
class Interventions(Result):
    """One prompt under each of several interventions. A lead is by how much it is right, whatever the rival."""

    said: list[str]
    margins: list[float]
    right: list[bool]
    leads: list[float]


def intervene(setup: Setup, ask: Ask, interventions: Sequence[Intervention]) -> Query[Interventions]:
    def run() -> Interventions:
        judged = list(lazy.judging.judge_under_each(setup.runner, encode_ask(setup, ask).row, interventions))
        return Interventions(
            said=[setup.tokenizer.spell(said_in(judgement)) for judgement in judged],
            margins=[judgement.deciding.margin for judgement in judged],
            right=[bool(judgement.is_right) for judgement in judged],
            leads=[judgement.margin for judgement in judged],
        )

    # They differ only in their scales.
    settings = interventions[0].settings | {"plans": [intervention.scales for intervention in interventions]}
    del settings["scales"]
    return setup.query("interventions", ask.settings(**settings), Interventions, run)


@derived
def diagnose(
    setup: Setup, ask: Ask, active: Intervention, heads: RankedHeads | None, with_line: bool = True
) -> Derivation[Explanation]:
    """The whole explanation. `heads` is None where there is no scan."""
    explanation = yield from explain(setup, ask, active)
    warnings = list(explanation.warnings)
    fields: dict[str, Any] = {"reliable_heads": heads and heads.reliable}
    tried: list[tuple[Any, ...]] = []
    try:
        fields["gradient"] = yield from setup.if_possible(sensitivity(setup, ask, active))
    except OutOfMemoryError as error:
        warnings.append(f"There is no sensitivity, and so no culprits. {error}")
    if with_line and has_open_brackets(ask.prompt):
        fields["line"] = yield from setup.if_possible(line(setup, ask.prompt, active))
    if explanation.is_right is not False:
        fields |= {"verdict": RIGHT if explanation.is_right else None, "culprits": []}
    else:
        searches = [_climb(setup, ask, active, heads)] if heads and explanation.in_task else []
        searches += [_find_culprits(setup, ask, active, fields["gradient"])] if fields.get("gradient") else []
        for search in searches:
            more, rows = yield from search
            fields |= more
            tried += rows
        if explanation.in_task is False:
            fields["tasks_with_answer"] = _tasks_with(explanation.answer, setup.seed)
        example = setup.task.by_prompt.get(ask.prompt)
        if fields.get("verdict") and example and example.split == "train":
            warnings.append("This is a training prompt, one of those that ranked the heads.")
    table = pd.DataFrame(tried, columns=["intervention", "says", "margin", "right"]) if tried else None
    return replace(explanation, **fields, interventions=table, warnings=warnings)


def _tasks_with(answer: str | None, seed: int) -> list[str]:
    names = (name for name in BUILT_IN if name not in _SLOW_TASKS and answer in load_task(name, seed).answers)
    return list(islice(names, _NAMED_TASKS))


def _climb(setup: Setup, ask: Ask, active: Intervention, heads: RankedHeads) -> Derivation[Evidence]:
    rungs = rungs_for(len(heads.reliable))
    names = heads.reliable
    if not rungs:
        return {"verdict": UNSUPPORTED}, []
    runs = yield from setup.if_possible(intervene(setup, ask, heads.ladder(active)))
    if runs is None:
        rungs = list(LADDER)
        names = heads.top
        runs = migrations.released_ladder(setup, ask.settings(), active, names, Interventions)
    if runs is None:
        return {}, []
    rows = _rows([f"top {k} heads × {scale:g}" for k, scale in rungs], runs)
    if not any(runs.right):
        return {"verdict": UNSUPPORTED}, rows
    k, scale = rungs[runs.right.index(True)]
    changes = yield from setup.if_possible(part_changes(setup, ask, active, names[:k], scale))
    path = changes and changes.by_path(names[:k])
    return {"verdict": OVERSHADOWED, "rescue": Rescue(k, scale), "rescuers": names[:k], "rescue_path": path}, rows


def _find_culprits(setup: Setup, ask: Ask, active: Intervention, gradient: Sensitivity) -> Derivation[Evidence]:
    sets = suspects(gradient.heads)
    halved = [active.multiplied(names, CULPRIT_SCALE) for names in sets]
    runs = (yield from setup.if_possible(intervene(setup, ask, halved))) if sets else None
    if runs is None:
        return {"culprits": []}, []
    outcomes = zip(sets, runs.right, runs.leads, strict=True)
    culprits = next((names for names, is_right, lead in outcomes if is_right and lead >= CULPRIT_MARGIN), [])
    return {"culprits": culprits}, _rows([f"{' '.join(names)} × {CULPRIT_SCALE}" for names in sets], runs)


def _rows(labels: list[str], runs: Interventions) -> list[tuple[Any, ...]]:
    return list(zip(labels, runs.said, runs.margins, runs.right, strict=True))
