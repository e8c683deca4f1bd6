"""The verdict put to the test: how often it confirms a real mistake, and how often it raises a false alarm."""

import re

import pandas as pd

from rasteer_core.analyses.common.question import ask_for
from rasteer_core.analyses.explain.verdict import diagnose, ladder_heads
from rasteer_core.engine import lazy
from rasteer_core.engine.progress import steps
from rasteer_core.experiments.answering import Claim, answered, beats_all, shares_of
from rasteer_core.experiments.comparison import CANNOT_TELL
from rasteer_core.experiments.experiment import EXTENSIONS, Cost, Experiment
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.means import means_table, pooled_shares
from rasteer_core.experiments.trial import Trial
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.intervals import wilson
from rasteer_core.method.row import Row
from rasteer_core.method.steering import on_random_components
from rasteer_core.tasks.corpus import passages
from rasteer_core.tasks.encoding import Encoder
from rasteer_core.tasks.task import Example
from rasteer_core.text.labels import counted

RESCUED = "rescue"
BY_RANDOM = "random heads' rescue"
WRONG_ANSWER = "false alarm: wrong answer"
PROSE = "false alarm: prose"
_PROSE_PROMPTS = 40
_PROSE_WORDS = 10
# Wrong answers that each prompt is tried with.
_MOST_DECOYS = 4


def _try_the_ladder(trial: Trial) -> Finding:
    setup = trial.setup
    task = setup.text_task
    heads = ladder_heads(trial.ranking())
    ladder = heads.ladder(UNSTEERED) if heads else []

    def is_right(rows: list[Row], interventions: list[Intervention]) -> list[bool]:
        """Whether each row is right under any of these. Packed, this is the ladder that `explain` runs."""
        runs = [
            lazy.judging.judge_rows(setup.runner, rows, rung) for rung in steps("Climbing the ladder", interventions)
        ]
        return [any(run[index].is_right for run in runs) for index in range(len(rows))]

    def wrong_among(rows: list[Row]) -> list[Row]:
        return [row for row, right in zip(rows, is_right(rows, [UNSTEERED]), strict=True) if not right]

    rows = setup.encoded.split("test", trial.effort.test_limit)
    mistakes = wrong_among(rows)
    cases: list[tuple[str, str, bool]] = []
    for row, rescued in zip(steps("Looking for culprits", mistakes), is_right(mistakes, ladder), strict=True):
        ask = ask_for(task, task.examples[row.example])
        has_culprits = bool(diagnose(setup, ask, UNSTEERED, None, with_line=False).compute().culprits)
        outcomes = {RESCUED: rescued, "culprits": has_culprits, "rescue and culprits": rescued and has_culprits}
        cases += [(series, task.subtasks[row.subtask], holds) for series, holds in outcomes.items()]
    for seed in range(trial.effort.draws):
        by_random = is_right(mistakes, [on_random_components(setup.shape, rung, seed) for rung in ladder])
        cases += [
            (BY_RANDOM, task.subtasks[row.subtask], holds) for row, holds in zip(mistakes, by_random, strict=True)
        ]
    prompts = [task.examples[row.example] for row in rows] + [
        Example(setup.typed(text), "", "prose", "") for text in _prose_prompts()
    ]
    encoder = Encoder(setup.tokenizer, setup.bos)
    decoys = wrong_among(
        [
            encoder.row(Example(example.prompt, answer, "", ""), index)
            for index, example in enumerate(prompts)
            for answer in task.answers[:_MOST_DECOYS]
            if answer not in example.right
        ]
    )
    for decoy, rescued in zip(decoys, is_right(decoys, ladder), strict=True):
        cases.append((WRONG_ANSWER if decoy.example < len(rows) else PROSE, prompts[decoy.example].subtask, rescued))
    return _finding(pd.DataFrame(cases, columns=["series", "subtask", "holds"]), trial.effort.draws)


def _prose_prompts() -> list[str]:
    openings = (" ".join(passage.split()[:_PROSE_WORDS]) for passage in passages("prose", "test"))
    return [text for text in dict.fromkeys(openings) if not re.search(r"[][(){}]", text)][:_PROSE_PROMPTS]


def _finding(cases: pd.DataFrame, draws: int) -> Finding:
    table = cases.groupby(["series", "subtask"], sort=False)["holds"].agg(accuracy="mean", n="size").reset_index()
    # The draws are of the same prompts, so they do not narrow the interval.
    table.loc[table["series"] == BY_RANDOM, "n"] //= draws
    low, high = zip(*map(wilson, table["accuracy"], table["n"]), strict=True)
    table = table.assign(low=low, high=high)[["series", "subtask", "accuracy", "low", "high", "n"]]
    notes = [
        "A mistake is rescued when turning up some heads, in one of the ways that Explain tries, makes it right.",
        "A false alarm is a rescue of an answer that is wrong on purpose: another of the task's answers, or any of "
        f"them after the first {_PROSE_WORDS} words of an English paragraph with no bracket.",
        f"Random heads were picked {counted(draws, 'time')}, and their figure is the mean.",
    ]
    return Finding(table, notes=notes, measure="Share of cases")


def _marks_real_mistakes(finding: Finding) -> Finding:
    claim = Claim(
        "a rescue by the reliable heads marks a real mistake",
        "a rescue comes about as often by chance, or for an answer that is wrong",
    )
    shares = pooled_shares(finding.table)
    reply = CANNOT_TELL
    numbers = ["The model makes no mistake on these prompts."]
    if RESCUED in shares:
        rivals = [name for name in (BY_RANDOM, WRONG_ANSWER, PROSE) if name in shares]
        reply, lead = beats_all(shares, RESCUED, rivals)
        mistakes = int(finding.table["n"][finding.table["series"] == RESCUED].sum())
        numbers = [
            f"Turning up the reliable heads makes {shares[RESCUED].value:.1%} of {counted(mistakes, 'mistake')} right, "
            f"and turning up random heads {shares[BY_RANDOM].value:.1%}.",
            lead,
        ]
    if alarms := shares_of(shares, [WRONG_ANSWER, PROSE]):
        numbers.append(f"False alarms: {alarms}.")
    return answered(finding, claim, reply, numbers, means=means_table({"": shares}))


VERDICTS = Experiment(
    name="verdicts",
    title="Explain's verdict",
    question="Do the reliable heads rescue real mistakes more often than random heads do, and than they do wrong "
    "answers?",
    origin=EXTENSIONS,
    procedure="{ranked} On each test prompt that the model gets wrong, we multiplied more and more of the reliable "
    "heads by larger and larger scales.",
    run=_try_the_ladder,
    answer=_marks_real_mistakes,
    cost=Cost(tests=50),
)
