"""The experiments that test one plan: beside a restricted output, on other text, and only at a fault."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from rasteer_core.analyses.explain.line import LINE_TOKENS, finish_lines
from rasteer_core.analyses.fit.rivals import closes_brackets
from rasteer_core.analyses.steer.evaluation import accuracy_table
from rasteer_core.engine.progress import steps
from rasteer_core.experiments.answering import Claim, answered, aside, contest, in_points
from rasteer_core.experiments.comparison import CANNOT_TELL, NO, YES, all_of, is_ahead, lead_of
from rasteer_core.experiments.experiment import EVERY_TEMPLATE, EXTENSIONS, OBJECTIONS, Cost, Experiment, Need
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.means import means_by_place, means_table
from rasteer_core.experiments.series import BASELINE, PLACES
from rasteer_core.experiments.trial import Trial, labelled, stacked
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.tasks.brackets import read_brackets
from rasteer_core.tasks.corpus import EDITION
from rasteer_core.tasks.parentheses import UNSEEN_TEMPLATES
from rasteer_core.tasks.task import Task

LIKE_THE_TEMPLATES = Need(
    lambda task: closes_brackets(task) and not task.chat,
    "The other templates and the real code close brackets in plain text, which is not what this task asks.",
)


def _restrict_the_output(trial: Trial) -> Finding:
    plan, note = trial.plan()
    tables = []
    for name, run in ((BASELINE, trial.test(UNSTEERED).by_top1()), ("steered", trial.test(plan).by_top1())):
        restricted = run.among_candidates().table
        tables += [labelled(run.table, series=name), labelled(restricted, series=f"{name}, candidates only")]
    return Finding(stacked(tables), notes=[note])


def _beats_restricting(finding: Finding) -> Finding:
    claim = Claim(
        "steering beats allowing only the task's answers",
        "allowing only the task's answers does about as well, or better",
    )
    return contest(finding, claim, "steered", [f"{BASELINE}, candidates only"])


RESTRICTED = Experiment(
    name="restricted",
    title="Allowing only the answers",
    question="Does steering beat letting the model say only the task's answers?",
    origin=OBJECTIONS,
    procedure="{plan} With and without the plan, we measured top-1 accuracy over the whole vocabulary, and among the "
    "task's answer tokens alone.",
    run=_restrict_the_output,
    answer=_beats_restricting,
    cost=Cost(curves=1),
    takes_plan=True,
)


def every_template(trial: Trial) -> list[Trial]:
    """The task itself; and where it closes brackets, the templates that no plan sees, and real code."""
    task = trial.setup.task
    others = (*UNSEEN_TEMPLATES, "code") if LIKE_THE_TEMPLATES.is_met(task) else ()
    return [trial, *(trial.on_built_in(name) for name in others if name != task.name)]


def across_templates(trial: Trial, plans: dict[str, Intervention]) -> pd.DataFrame:
    return stacked(
        [
            labelled(own.test(plan).table, series=series, template=own.setup.task.name)
            for own in steps("Other templates", every_template(trial))
            for series, plan in plans.items()
        ]
    )


def _carry_the_plan(trial: Trial) -> Finding:
    plan, note = trial.plan()
    return Finding(across_templates(trial, {BASELINE: UNSTEERED, "steered": plan}), notes=[note, EDITION])


def helps_elsewhere(plan: str, finding: Finding) -> Finding:
    claim = Claim(
        "the plan helps both on other templates and on real code",
        "the plan does not help both on other templates and on real code",
    )
    by_place = means_by_place(finding.table, finding.provenance.get("task", ""))
    replies = []
    numbers = []
    for place in (PLACES["unseen"], PLACES["code"]):
        means = by_place.get(place) or by_place[PLACES["task"]]  # the task may be the real code
        before = means[BASELINE]
        after = means[plan]
        replies.append(is_ahead(after, before))
        gain = {YES: "it helps", NO: "it gains little or nothing", CANNOT_TELL: "it is not clear"}[replies[-1]]
        change = f"mean accuracy goes from {before.value:.1%} to {after.value:.1%}"
        numbers.append(f"{place} {gain}: {change}, {in_points(lead_of(after, before))}.")
    return answered(finding, claim, all_of(replies), numbers, means=means_table(by_place))


TRANSFER = Experiment(
    name="transfer",
    title="Other templates and real code",
    question="Does the plan help on other templates and on real code?",
    origin=OBJECTIONS,
    procedure="{plan} We tested the plan, unchanged, on the task, on other templates and on lines of library code.",
    run=_carry_the_plan,
    answer=partial(helps_elsewhere, "steered"),
    cost=Cost(curves=1, tests=2 * EVERY_TEMPLATE),
    needs=[LIKE_THE_TEMPLATES],
    takes_plan=True,
)


def _finish_lines(trial: Trial) -> Finding:
    setup = trial.setup
    rows = setup.encoded.split("test", trial.effort.test_limit)
    prompts = [setup.text_task.examples[row.example].prompt for row in rows]
    subtask_of = np.array([row.subtask for row in rows])
    plan, note = trial.plan()
    tables = []
    runs = [(BASELINE, UNSTEERED, False), ("always steered", plan, False), ("guarded", plan, True)]
    for series, intervention, guarded in steps("Finishing lines", runs):
        balanced = np.array([line.balanced for line in finish_lines(setup, prompts, intervention, guarded)])
        tables.append(labelled(accuracy_table(balanced, subtask_of, setup.task.subtasks), series=series))
    meaning = f"A line counts if its brackets balance at the statement's end, or after {LINE_TOKENS} tokens."
    return Finding(stacked(tables), notes=[note, meaning])


def _guard_helps(finding: Finding) -> Finding:
    claim = Claim(
        "steering only at a fault balances more lines", "steering only at a fault balances few or no more lines"
    )
    always = Claim("it beats steering always", "it does little or no better than steering always")
    finding = replace(finding, measure="Share of balanced lines")
    return contest(finding, claim, "guarded", [BASELINE], aside(finding, always, "guarded", "always steered"))


def _leaves_brackets_open(task: Task) -> bool:
    return any(read_brackets(example.prompt).closers for example in task.split("test"))


GUARD = Experiment(
    name="guard",
    title="Steering only at a fault",
    question="Do more lines come out balanced if we steer only where the model is about to get a bracket wrong?",
    origin=EXTENSIONS,
    procedure="{plan} We decoded each test prompt greedily: unsteered, under the plan, and under the plan only where "
    "the unsteered token would have unbalanced the brackets.",
    run=_finish_lines,
    answer=_guard_helps,
    cost=Cost(curves=1, tests=45),
    needs=[Need(_leaves_brackets_open, "This task's prompts leave no bracket open.")],
    takes_plan=True,
    in_report=False,
)
