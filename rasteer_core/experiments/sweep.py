"""Accuracy against k under any one ranking."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.effects.effects import effects
from rasteer_core.components import KINDS
from rasteer_core.errors import RasteerError, require_choice, require_count, require_range
from rasteer_core.experiments.definitions.circuit import patched_heads
from rasteer_core.experiments.experiment import Cost
from rasteer_core.experiments.finding import Finding, measure_of
from rasteer_core.experiments.registry import announce, described, finding_query
from rasteer_core.experiments.series import RANDOM, is_curve, series_label
from rasteer_core.experiments.trial import Trial
from rasteer_core.method.effects import EFFECTS
from rasteer_core.method.promotion import METRICS
from rasteer_core.plan import MAX_SCALE
from rasteer_core.tasks.task import accuracy_name
from rasteer_core.text.labels import counted

RANKINGS = (*METRICS, *EFFECTS, "circuit", RANDOM, "bottom")


def sweep(
    trial: Trial, ranking: str | None, top_ks: Sequence[int] | None, scale: float | None, kind: str
) -> Query[Finding]:
    """With no scale given it is chosen on dev for each k; the two controls then take RaSTEER's."""
    require_choice("The kind", kind, KINDS)
    if ranking is not None:
        require_choice("The ranking", ranking, RANKINGS)
    if ranking == "circuit" and kind != "heads":
        raise RasteerError("The circuit ranking covers heads alone. Use --kind heads.")
    for k in top_ks or ():
        require_count("Top-k", k, 0, 10**6)
    require_range("The scale", scale or 0, 0, MAX_SCALE)
    ks = tuple(dict.fromkeys(map(int, top_ks or trial.effort.top_ks)))
    own = replace(trial, effort=replace(trial.effort, top_ks=ks))

    def compute() -> Finding:
        searched = replace(own.effort, top_ks=(0, *filter(None, ks)), scales=own.effort.scales if scale is None else ())
        announce(replace(own, effort=searched), [Cost(curves=1, patched_positions=ranking == "circuit")])
        notes: list[str] = []
        if ranking == "circuit":
            found = patched_heads(own.setup, own.effort.patched_prompts, each_position=False)
            order = found.order
            notes = found.notes
        elif ranking in EFFECTS:
            measured = effects(own.setup).compute()
            order = measured.order(ranking, kind)
            notes = [measured.procedure(), *measured.notes]
        else:
            order = own.order(kind, metric=ranking) if ranking in METRICS else own.order(kind)
        scales = [own.best_scale(order, k) if scale is None else scale for k in ks]
        if ranking == RANDOM:
            table = own.random_curve(order, scales)
        else:
            name = ranking or own.ranking().scoring.metric
            table = own.curve(str(name), order[::-1] if ranking == "bottom" else order, scales)
        return Finding(table, notes=notes, sentence=compare_series(table))

    patches = trial.setup.task.patching_settings if ranking in ("patching", "circuit") else {}
    measured = finding_query(own, "sweep", {"ranking": ranking, "scale": scale, "kind": kind, **patches}, compute)
    scored = replace(own, scoring=replace(own.scoring, metric=ranking)) if ranking in METRICS else own
    return described(scored, _procedure(ranking, scale, series_label(kind), own.effort.draws), measured)


def _procedure(ranking: str | None, scale: float | None, kind: str, draws: int) -> str:
    by_effect = ranking in (*EFFECTS, "circuit")
    ranked = f"Components were ranked by their effect ({ranking})." if by_effect else "{ranked}"
    tuned = "{tuned}" if scale is None else f"The outputs of the top {{top_ks}} were multiplied by {scale:g}."
    control = {
        RANDOM: f" As many random ones then took their place, in {counted(draws, 'draw')}.",
        "bottom": " As many from the bottom of the ranking then took their place.",
    }
    return f"We steered {kind}. {ranked} {tuned}{control.get(str(ranking), '')}"


def compare_series(table: pd.DataFrame) -> str:
    """Each series' mean. A curve is averaged over k: to quote its peak would be to choose k on test."""
    lead = f"Mean {accuracy_name('test', measure_of(table))}"
    if is_curve(table):
        unsteered = table[table["top_k"] == 0]["accuracy"].mean()
        lead += " over all k" + ("" if pd.isna(unsteered) else f", from {unsteered:.1%} unsteered")
        table = table[table["top_k"] > 0]
    means = table.groupby("series", sort=False)["accuracy"].mean()
    return f"{lead}: {'; '.join(f'{series_label(str(series))} {mean:.1%}' for series, mean in means.items())}."
