"""Accuracy on a split, with and without a plan."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.migrations import task_behind
from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.common.query import Derivation, Query, derived
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.steer.crossing import accuracy_heatmap, crossed, require_factors, two_factors
from rasteer_core.analyses.steer.figures import accuracy_bars
from rasteer_core.analyses.steer.words import change_sentence, fall_sentences
from rasteer_core.drawing.style import Chart
from rasteer_core.engine import lazy
from rasteer_core.engine.progress import stage
from rasteer_core.errors import require_choice, require_count
from rasteer_core.intervention import UNSTEERED, Intervention, steers
from rasteer_core.method.intervals import wilson
from rasteer_core.tasks.levels import levels_by, means_subtasks
from rasteer_core.tasks.model_text import id_texts, with_id_texts
from rasteer_core.tasks.task import ALL, FORCED_CHOICE, SPLITS, TOP_1, Example, accuracy_name
from rasteer_core.text.labels import plain_html


@dataclass(frozen=True, eq=False)
class Outcomes(Result):
    """One run over a split, prompt by prompt."""

    subtasks: list[str]
    example: Int[np.ndarray, " prompt"]
    subtask_of: Int[np.ndarray, " prompt"]
    correct: Bool[np.ndarray, " prompt"]
    # Whether it would be right if the output were restricted to the candidates.
    correct_among_candidates: Bool[np.ndarray, " prompt"]
    said: list[str]
    notes: list[str]
    margin: Float[np.ndarray, " prompt"] | None = None
    # Where `correct` is a forced choice: whether the model's own greedy answer is a right one.
    top1: Bool[np.ndarray, " prompt"] | None = None

    @property
    def measure(self) -> str:
        return TOP_1 if self.top1 is None else FORCED_CHOICE

    def by_top1(self) -> "Outcomes":
        """The same run, judged by its greedy answers."""
        return self if self.top1 is None else replace(self, correct=self.top1, top1=None, margin=None)

    def among_candidates(self) -> "Outcomes":
        """The same run, as if the model could say only the task's candidates."""
        return replace(self, correct=self.correct_among_candidates, top1=None, margin=None)

    def by_factor(self, examples: Sequence[Example], factor: str | None) -> "Outcomes":
        """The same run, with a factor's levels in the sub-tasks' place."""
        if factor is None or means_subtasks(examples, factor):
            return self
        rows = [examples[index] for index in self.example]
        both = two_factors(examples, factor)
        levels = crossed(*(levels_by(rows, name) for name in both)) if both else levels_by(rows, factor)
        return replace(self, subtasks=levels.names, subtask_of=levels.of_row)

    @property
    def table(self) -> pd.DataFrame:
        table = accuracy_table(self.correct, self.subtask_of, self.subtasks)
        return table if self.top1 is None else table.assign(top1=list(self.by_top1().accuracy.values()))

    @property
    def accuracy(self) -> dict[str, float]:
        masks = {name: self.subtask_of == number for number, name in enumerate(self.subtasks)}
        return {name: float(self.correct[mask].mean()) for name, mask in masks.items() if mask.any()}

    @property
    def mean(self) -> float:
        return float(np.mean(list(self.accuracy.values())))


def accuracy_table(correct: np.ndarray, subtask_of: np.ndarray, subtasks: list[str]) -> pd.DataFrame:
    rows = []
    for number, name in enumerate(subtasks):
        scores = correct[subtask_of == number]
        if len(scores):
            rows.append((name, float(scores.mean()), *wilson(float(scores.mean()), len(scores)), len(scores)))
    return pd.DataFrame(rows, columns=["subtask", "accuracy", "low", "high", "n"])


def mean_table(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Of several runs' accuracy tables. They ran on the same prompts, so more of them do not narrow the interval."""
    means = {name: np.mean([table[name] for table in tables], 0) for name in ("accuracy", "top1") if name in tables[0]}
    low, high = zip(*map(wilson, means["accuracy"], tables[0]["n"]), strict=True)
    return tables[0].assign(**means, low=low, high=high)


def outcomes(setup: Setup, intervention: Intervention, split: str, limit: int | None = None) -> Query[Outcomes]:
    require_choice("The split", split, (*SPLITS, ALL))
    setup.task.require_split(split)
    if limit is not None:
        require_count("The limit", limit, 1, 10**9)
    settings = intervention.settings | {"split": split, "limit": limit}
    return setup.query("outcomes", settings, Outcomes, partial(run_split, setup, intervention, split, limit))


def run_split(setup: Setup, intervention: Intervention, split: str, limit: int | None) -> Outcomes:
    task = setup.encoded
    rows = task.split(split, limit)
    with stage(f"Measuring {split} accuracy"):
        judged = lazy.judging.judge_rows(setup.runner, rows, intervention, task.candidates)
    top1 = np.array([judgement.says_a_right_answer() for judgement in judged])
    return Outcomes(
        subtasks=setup.task.subtasks,
        example=np.array([row.example for row in rows]),
        subtask_of=np.array([row.subtask for row in rows]),
        correct=np.array([judgement.is_right for judgement in judged]),
        correct_among_candidates=np.array(
            [judgement.says_a_right_answer(among_candidates=True) for judgement in judged]
        ),
        said=[setup.tokenizer.spell(judgement.said()) for judgement in judged],
        notes=task.notes,
        margin=np.array([judgement.margin for judgement in judged]),
        top1=top1 if setup.task.measure == FORCED_CHOICE else None,
    )


def most_common_answer(examples: Sequence[Example], run: Outcomes) -> pd.DataFrame:
    """Accuracy on the run's prompts of always giving the training split's most common answer.

    In a forced choice that is the most common of the row's own, and a tie counts as half.
    """
    counts = Counter(answer for example in examples if example.split == "train" for answer in example.right)
    usual = max(counts, key=counts.__getitem__, default=None)

    def score(example: Example) -> float:
        if not example.wrong:
            return usual in example.right
        return (
            1 + np.sign(max(map(counts.__getitem__, example.right)) - max(map(counts.__getitem__, example.wrong)))
        ) / 2

    return accuracy_table(np.array([score(examples[index]) for index in run.example]), run.subtask_of, run.subtasks)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Displayed):
    """Accuracy on one split, without and with a plan.

    Attributes:
        measure: What `before` and `after` are: "forced choice" if the task has wrong answers, and otherwise "top-1".
        before, after: Accuracy by sub-task, or by the levels of the factor that was asked for.
        top1: Top-1 accuracy by sub-task, under "before" and "after", whatever the measure.
        among_candidates: The same, if the model could say only the task's candidates.
        table: The same, with 95% intervals.
        prompts: A row for each prompt: whether it is right before and after, its margins, what the model says, and
            its factors.
        sentence: Whether steering helped.

    >>> list(study.evaluate(plan).after)
    ['1-paren', '2-paren', '3-paren', '4-paren']
    """

    unsteered: Outcomes
    steered: Outcomes
    # The task's rows, which the outcomes name by their places.
    examples: Sequence[Example] = ()
    by: str | None = None

    @property
    def is_steered(self) -> bool:
        return steers(self.provenance["settings"])

    @property
    def measure(self) -> str:
        return self.steered.measure

    @property
    def top1(self) -> dict[str, dict[str, float]]:
        return {"before": self.unsteered.by_top1().accuracy, "after": self.steered.by_top1().accuracy}

    @property
    def among_candidates(self) -> dict[str, dict[str, float]]:
        return {"before": self.unsteered.among_candidates().accuracy, "after": self.steered.among_candidates().accuracy}

    @property
    def before(self) -> dict[str, float]:
        return self.unsteered.accuracy

    @property
    def after(self) -> dict[str, float]:
        return self.steered.accuracy

    @property
    def provenance(self) -> dict[str, Any]:
        return self.steered.provenance

    @property
    def table(self) -> pd.DataFrame:
        """Accuracy before and after, each with its 95% interval."""
        before, after = (
            side.table.rename(
                columns={"accuracy": name, "low": f"{name}_low", "high": f"{name}_high", "top1": f"top1_{name}"}
            )
            for name, side in (("before", self.unsteered), ("after", self.steered))
        )
        return before.drop(columns="n").merge(after, on="subtask")

    @property
    def rows(self) -> list[Example]:
        """The task's row behind each row of `prompts`."""
        return [self.examples[index] for index in self.steered.example]

    @property
    def prompts(self) -> pd.DataFrame:
        was = self.unsteered
        now = self.steered
        rows = self.rows
        wrong = {"wrong": ["|".join(row.wrong) for row in rows]} if self.measure == FORCED_CHOICE else {}
        table = pd.DataFrame(
            {
                "prompt": [row.prompt for row in rows],
                "subtask": [row.subtask for row in rows],
                "answer": ["|".join(row.right) for row in rows],
                **wrong,
                "before": was.correct,
                "after": now.correct,
                "change": np.select([now.correct & ~was.correct, was.correct & ~now.correct], ["fixed", "broken"], ""),
                "margin_before": np.nan if was.margin is None else was.margin,
                "margin_after": np.nan if now.margin is None else now.margin,
                "said_before": was.said,
                "said_after": now.said,
            }
        )
        factors = pd.DataFrame([dict(row.factors) for row in rows])
        return table.join(factors.rename(columns=lambda name: f"{name} (factor)" if name in table else name))

    @property
    def _group(self) -> str:
        if both := two_factors(self.examples, self.by):
            return f"combination of {' and '.join(both)}"
        return f"level of {self.by}" if self.by else "sub-task"

    @property
    def sentence(self) -> str:
        was = self.unsteered
        now = self.steered
        what = f"mean {accuracy_name(self.provenance['settings']['split'], self.measure)}"
        if self.by:
            what += f", with each {self._group} counted equally,"
        is_forced = self.measure == FORCED_CHOICE
        if not self.is_steered:
            top1 = f" Top-1 accuracy is {was.by_top1().mean:.1%}." if is_forced else ""
            return f"Unsteered, {what} is {was.mean:.1%}.{top1}"
        sentences = [change_sentence(what, was.mean, now.mean, was.correct, now.correct)]
        sentences += fall_sentences(self.before, self.after, self.by)
        if is_forced:
            sentences.append(f"Top-1 accuracy went from {was.by_top1().mean:.1%} to {now.by_top1().mean:.1%}.")
        return " ".join(sentences)

    def summary(self) -> tuple[str, pd.DataFrame]:
        sides = ["before", "after"] if self.is_steered else ["before"]
        table = self.table.filter(["subtask", *sides, *(f"top1_{side}" for side in sides), "n"]).head(8)
        shares = {name: table[name].map("{:.1%}".format) for name in table.columns.drop(["subtask", "n"])}
        return self.sentence, table.assign(**shares).rename(columns={"subtask": self.by or "subtask"})

    def chart(self, random: pd.DataFrame | None = None, biased: "Evaluation | None" = None) -> Chart:
        split = self.provenance["settings"]["split"]
        steered = self.steered.table if self.is_steered else None
        if both := two_factors(self.examples, self.by):
            tables = {"Unsteered": self.unsteered.table} | ({} if steered is None else {"Steered": steered})
            name = f"accuracy-on-{split}-rows-by-two-factors"
            return accuracy_heatmap(name, f"Accuracy, {self.measure}", tables, self.rows, both)
        by_biases = biased.steered.table if biased else None
        chart = accuracy_bars(split, self.measure, self.unsteered.table, steered, random, by_biases)
        if self.by:
            chart.figure.update_xaxes(title_text=plain_html(self.by), type="category")
        return chart

    def procedure(self) -> str:
        split = self.provenance["settings"]["split"]
        rule = "greedy decoding gave every token of a right answer"
        if self.measure == FORCED_CHOICE:
            rule = "a right answer had a higher summed log-probability than every wrong one"
        compared = " We compared the same prompts without and with the plan, by a sign test." if self.is_steered else ""
        return (
            f"We measured accuracy on {len(self.steered.correct):,} {'' if split == ALL else f'{split} '}prompts, "
            f"counting one as right where {rule}. Intervals are Wilson's at 95%, and the mean gives equal weight to "
            f"each {self._group}.{compared}"
        )

    def charts(self) -> Charts:
        return {"accuracy": self.chart}


@dataclass(frozen=True)
class IdTexts(Result):
    texts: dict[str, str]


def _readable_examples(setup: Setup, run: Outcomes) -> Derivation[Sequence[Example]]:
    """The task's rows with token ids decoded. The texts are stored, so that they open with no tokenizer."""
    task = task_behind(setup.task, run.provenance)
    if not task.has_token_ids:
        return task.examples
    query = setup.query("id-texts", {}, IdTexts, lambda: IdTexts(id_texts(task, setup.tokenizer)))
    decoded = yield from setup.if_possible(query)
    return [with_id_texts(row, decoded.texts) for row in task.examples] if decoded else task.examples


@derived
def evaluate(
    setup: Setup, intervention: Intervention, split: str, limit: int | None = None, by: str | None = None
) -> Derivation[Evaluation]:
    require_factors(setup.task, by)
    with stage("Evaluating", 2) as evaluating:
        unsteered = yield from outcomes(setup, UNSTEERED, split, limit)
        evaluating.done = 1
        steered = yield from outcomes(setup, intervention, split, limit)
    examples = yield from _readable_examples(setup, unsteered)
    return Evaluation(unsteered.by_factor(examples, by), steered.by_factor(examples, by), examples, by)


@derived
def mistakes(
    setup: Setup, limit: int | None = None, intervention: Intervention = UNSTEERED
) -> Derivation[list[tuple[Example, str]]]:
    """The test examples that the model gets wrong, each with what it said."""
    run = yield from outcomes(setup, intervention, "test", limit)
    examples = yield from _readable_examples(setup, run)
    return [(examples[run.example[index]], run.said[index]) for index in np.flatnonzero(~run.correct)]


@derived
def opening_example(setup: Setup) -> Derivation[Example]:
    """The first test example that the model gets wrong, looked for among a few before all."""
    wrong = (yield from mistakes(setup, 4)) or (yield from mistakes(setup))
    return wrong[0][0] if wrong else setup.task.split("test")[0]
