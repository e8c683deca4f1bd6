"""A scan's ranking and an experiment's finding, in words and figures."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.scan import figures
from rasteer_core.components import KINDS
from rasteer_core.method.accuracy import GATE_RANK
from rasteer_core.method.promotion import METRICS
from rasteer_core.text.labels import counted, listed

if TYPE_CHECKING:
    from rasteer_core.analyses.scan.ranking import Ranking, Scoring
    from rasteer_core.analyses.scan.scan import Scan

_MOST_NAMED = 4


def sentence_on(ranking: "Ranking", kinds: str) -> str:
    """How many of the `kinds`, "heads" or "neurons", are reliable, and which is the best.

    >>> study.scan().rank().sentence_on("heads")
    '... sound head... among ...'
    """
    (kind,) = KINDS[kinds]
    scored = ranking.of_kind(kinds)
    if not scored:
        return f"No {kind} passes the filter, so none is scored."
    place = ranking.places[scored[0]]
    counts = ranking.generality_counts[kinds]
    metric = str(ranking.scoring.metric)
    best = f"{scored[0].name} ({'F1' if metric == 'f1' else metric} {ranking.metrics[metric][place].mean():.2f})"
    if not ranking.has_generality:
        return f"{counted(counts[1], f'reliable {kind}')} among {len(scored):,}. The first in the ranking is {best}."
    where = [name for name, reliable in zip(ranking.subtasks, ranking.reliable[place], strict=True) if reliable]
    on = counted(len(where), "sub-task") if len(where) > _MOST_NAMED else listed(where) or "no sub-task"
    reliable = f"{counted(counts[2:].sum(), f'sound {kind}')} and {counted(counts[1], 'specialist')}"
    return f"{reliable} among {len(scored):,}: the best, {best}, is reliable on {on}."


def reliability_sentence(ranking: "Ranking", kind: str) -> str:
    """What the words of `sentence_on` mean, at the chosen threshold."""
    share = f"{ranking.scoring.accuracy_threshold:.0%}"
    words = f"A {kind} is reliable if its own output points to the right answer on at least {share} of the prompts"
    gate = f" The answer must also be among its {GATE_RANK} highest tokens." if ranking.scoring.gate else ""
    if not ranking.has_generality:
        return f"{words}.{gate}"
    tags = f"A specialist is reliable on one sub-task, and a sound {kind} on more."
    finer = "The number in brackets is a finer score, from 0 to 1."
    return f"{words} of one kind, or sub-task.{gate} {tags} {finer}"


def scoring_words(scoring: "Scoring") -> str:
    """The settings that differ from the paper's."""
    words = {
        "metric": f"ordered by {scoring.metric}",
        "accuracy_threshold": f"reliable from an accuracy of {scoring.accuracy_threshold:.0%}",
        "promotion_threshold": f"a token counts as promoted from {scoring.promotion_threshold:.0%} of the top logit",
        "gate": f"the answer need not be among a head's top {GATE_RANK} tokens",
    }
    return "; ".join(words[name] for name in scoring.changed())


def charts(ranking: "Ranking") -> Charts:
    table = ranking.table
    threshold = ranking.scoring.accuracy_threshold
    shape = figures.shape_of_heads(head.name for head in ranking.of_kind("heads"))
    named: Charts = {
        "heads": partial(figures.head_accuracy, table, shape, threshold),
        "scatter": partial(figures.precision_recall, table),
        "spread": partial(figures.accuracy_histograms, table, "head", threshold),
    }
    if ranking.of_kind("neurons"):
        named["neurons"] = partial(figures.neuron_accuracy, table, 1, threshold)
    return named


def summary(ranking: "Ranking") -> tuple[str, pd.DataFrame]:
    heads = ranking.table.dropna(axis=1, how="all").query("kind == 'head'")
    return sentence_on(ranking, "heads"), heads.filter(["name", "tag", "generality", *METRICS]).head(5).round(3)


def scan_charts(scan: "Scan") -> Charts:
    return charts(scan.rank())


def scan_summary(scan: "Scan") -> tuple[str, pd.DataFrame]:
    sentence, table = summary(scan.rank())
    return " ".join([sentence, *gate_notes(scan, scan.rank().scoring)]), table


def gate_notes(scan: "Scan", scoring: "Scoring") -> list[str]:
    """A head may always prefer the right answer and never rank it highly. Then the gate hides every one."""

    def reliable_heads(gate: bool) -> int:
        return int(scan.rank(replace(scoring, gate=gate)).generality_counts["heads"][1:].sum())

    if reliable_heads(scoring.gate) or not reliable_heads(False):
        return []
    return [
        f"The gate counts a prompt only if the answer is among a head's top {GATE_RANK} tokens. Without it, "
        f"{counted(reliable_heads(False), 'head')} would be reliable."
    ]
