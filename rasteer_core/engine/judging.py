"""Run rows, and hand their logits to `method/judge.py`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from rasteer_core.engine.forward import read_logits
from rasteer_core.engine.runner import Runner
from rasteer_core.engine.scheduler import SCHEDULER
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.judge import Judgement, Logits, NextToken, read_step
from rasteer_core.method.row import Row

Case = tuple[Row, Intervention]
# How many vectors of logits a row under many interventions holds at a time.
_KEPT_LOGITS = 64


def judge(
    runner: Runner, cases: Sequence[Case], candidates: Sequence[int] = (), keep_logits: bool = False
) -> list[Judgement]:
    places = [(row, fed) for row, _ in cases for fed in row.prefixes]
    requests = [(row.prompt + fed, intervention.after(fed)) for row, intervention in cases for fed in row.prefixes]
    allowed = np.array(candidates, dtype=int)

    def read(index: int, logits: Logits) -> NextToken:
        return read_step(*places[index], logits, allowed, keep_logits)  # type: ignore[arg-type]

    steps = iter(read_logits(runner, requests, read))
    return [Judgement(row, {fed: next(steps) for fed in row.prefixes}) for row, _ in cases]


def judge_rows(
    runner: Runner, rows: Sequence[Row], intervention: Intervention = UNSTEERED, candidates: Sequence[int] = ()
) -> list[Judgement]:
    return judge(runner, [(row, intervention) for row in rows], candidates)


def judge_under_each(runner: Runner, row: Row, interventions: Sequence[Intervention]) -> Iterator[Judgement]:
    cases = ((row, intervention) for intervention in interventions)
    while chunk := list(islice(cases, max(1, _KEPT_LOGITS // len(row.prefixes)))):
        yield from judge(runner, chunk, keep_logits=True)


def judge_at_once(runner: Runner, row: Row, intervention: Intervention) -> Judgement:
    """One forward, shared with other visitors' waiting prompts of about the same length."""
    group = (id(runner), (len(row.prompt) - 1) // 24) if len(row.prompt) < 64 else None
    return SCHEDULER.run_merged(group, (row, intervention), lambda cases: judge(runner, cases, keep_logits=True))


def judge_long_answers(
    runner: Runner, rows: Sequence[Row], intervention: Intervention = UNSTEERED, keep_logits: bool = False
) -> list[Judgement | None]:
    """Only a row with an answer of several tokens has to be run to find its deciding token. The others get None."""
    cases = [(row, intervention) for row in rows if len(row.prefixes) > 1]
    judged = iter(judge(runner, cases, keep_logits=keep_logits))
    return [next(judged) if len(row.prefixes) > 1 else None for row in rows]


def likeliest_first(runner: Runner, rows: Sequence[Row]) -> list[Row]:
    """The rows with the unsteered model's likeliest answer first on each side, which decides their `positions`."""
    ordered = list(rows)
    choices = [index for index, row in enumerate(rows) if len(row.right) > 1 or len(row.wrong) > 1]
    for index, judgement in zip(choices, judge_long_answers(runner, [rows[i] for i in choices]), strict=True):
        if judgement:
            right = sorted(rows[index].right, key=judgement.log_probability, reverse=True)
            wrong = sorted(rows[index].wrong, key=judgement.log_probability, reverse=True)
            ordered[index] = replace(rows[index], right=tuple(right), wrong=tuple(wrong))
    return ordered
