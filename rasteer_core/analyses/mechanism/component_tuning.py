"""What one component computes over a task, in words and figures. Nothing here claims a cause."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.common.query import Derivation, derived
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.mechanism import figures
from rasteer_core.analyses.mechanism.survey import Survey, survey
from rasteer_core.analyses.mechanism.tuning import (
    FLAT,
    ONE_APART,
    RIGHT_LESS_WRONG,
    RISING,
    UNEXPLAINED,
    Curve,
    shape_of,
)
from rasteer_core.components import Component, is_component_name
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.text.labels import listed

_THE_SAME = "about the same on every prompt"


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Displayed):
    """What one head, MLP or neuron writes over a task. It claims no cause.

    Attributes:
        phrase: What it does, in a few words.
        tuning: By the factor's `level`, its lens `logit` for each candidate `token`, with a 95% interval. Where rows
            have a right and a wrong answer, the one `token` is "right less wrong".
        explains: The share of the variance of its logits for the candidates that each factor explains.
        attends: For a head, by `level`, the `share` of its attention that goes to each `role` of token.

    >>> list(study.inspect("L1H1", by="subtask").tuning)
    ['level', 'token', 'logit', 'low', 'high']
    """

    survey: Survey
    name: str
    by: str

    @property
    def provenance(self) -> dict[str, Any]:
        prompts = int(self.survey.tuning(self.name, self.by).counts.sum())
        return self.survey.provenance_of("tuning", component=self.name, by=self.by, training_prompts=prompts)

    @property
    def phrase(self) -> str:
        return phrase(self.survey, self.name)

    @property
    def tuning(self) -> pd.DataFrame:
        levels = self.survey.levels[self.by]
        if self.survey.is_signed:
            return curve_table(self.survey.right_less_wrong(self.name, self.by), levels, [RIGHT_LESS_WRONG])
        return curve_table(self.survey.tuning(self.name, self.by), levels, self.survey.candidates)

    table = tuning

    @property
    def labelled(self) -> pd.DataFrame:
        table = self.tuning
        return table.assign(token=table["token"].map(self.survey.label))

    @property
    def explains(self) -> dict[str, float]:
        return {factor: self.survey.tuning(self.name, factor).explained for factor in self.survey.levels}

    @property
    def attends(self) -> pd.DataFrame | None:
        layer, kind, head = Component.parse(self.name)
        if kind != "head":
            return None
        shares = self.survey.curve_of(self.survey.by_level["attention"][:, :, layer, head], self.by).mean
        cells = pd.MultiIndex.from_product([self.survey.levels[self.by], self.survey.roles], names=["level", "role"])
        return pd.DataFrame({"share": shares.ravel()}, cells).reset_index()

    @property
    def sentence(self) -> str:
        shares = [f"{factor} explains {self.explains[factor]:.0%}" for factor in self.survey.distinct]
        words = f"{self.name} over the task: {self.phrase}."
        if self.phrase != _THE_SAME:
            words += f" Of the differences between prompts, {listed(shares)}."
        attends = self.attends
        if attends is None:
            return words
        by_role = attends.groupby("role", sort=False)["share"].mean().nlargest(2)
        return f"{words} It attends most to {listed([f'{role} ({share:.0%})' for role, share in by_role.items()])}."

    def procedure(self) -> str:
        logits = "logits for the candidates, centred over them"
        logits = "logit for the right answer less that for the wrong one" if self.survey.is_signed else logits
        return (
            f"We read the output of {self.name} at the last token through the logit lens, on "
            f"{self.provenance['settings']['training_prompts']} training prompts. Within each level of {self.by}, we "
            f"averaged its {logits}. Intervals are normal, at 95%."
        )

    @property
    def logits(self) -> pd.DataFrame:
        wide = self.labelled.pivot_table("logit", "level", "token", sort=False).round(2).head(8)
        return wide.rename_axis(index=self.by, columns=None).reset_index(allow_duplicates=True)

    def summary(self) -> tuple[str, pd.DataFrame]:
        return self.sentence, self.logits

    def charts(self) -> Charts:
        named: Charts = {"tuning": lambda: figures.tuning_curves({self.name: self.labelled}, {}, self.by)}
        attends = self.attends
        if attends is not None:
            named["attends"] = lambda: figures.attention_by_role(attends, self.by)
        return named


@derived
def tuning(setup: Setup, name: str, by: str | None, intervention: Intervention = UNSTEERED) -> Derivation[Tuning]:
    surveyed = yield from survey(setup, intervention)
    return Tuning(surveyed, name, surveyed.settled(by))


def describer(setup: Setup) -> Callable[[str], str] | None:
    """What the unsteered component with a name does, once the survey is stored."""
    surveyed = survey(setup).stored()
    return None if surveyed is None else partial(phrase, surveyed)


def phrase(surveyed: Survey, name: str) -> str:
    """It is empty for a name that is no head, MLP or neuron."""
    if name not in surveyed.phrases:
        surveyed.phrases[name] = _phrase(surveyed, name) if is_component_name(name) else ""
    return surveyed.phrases[name]


def _phrase(surveyed: Survey, name: str) -> str:
    curves = {factor: surveyed.tuning(name, factor) for factor in surveyed.levels}
    factor = max(curves, key=lambda factor: round(curves[factor].explained, 4))
    kind = f"{Component.parse(name).kind}s"
    shape, place = shape_of(curves[factor], factor in surveyed.ordered, surveyed.liveliest[kind])
    levels = [f"{factor} {level}" if factor in surveyed.ordered else level for level in surveyed.levels[factor]]
    if shape == FLAT:
        return _THE_SAME
    if shape == UNEXPLAINED:
        return "varies, but with none of the task's factors"
    if shape == ONE_APART:
        return f"tells {levels[0]} from {levels[1]}" if len(levels) == 2 else f"tells {levels[place]} from the rest"
    if shape == RISING:
        return f"rises with {factor}, towards {surveyed.label(surveyed.candidates[place])}"
    return f"varies with {factor}"


def curve_legend(surveyed: Survey) -> str:
    gives = "the right answer, less that for the wrong one" if surveyed.is_signed else "one answer"
    return (
        f"A line is the score, or lens logit, that a component's own output gives to {gives}. Later layers may pass "
        "that on or undo it."
    )


def curve_table(curve: Curve, levels: list[str], tokens: list[str]) -> pd.DataFrame:
    cells = pd.MultiIndex.from_product([levels, tokens], names=["level", "token"])
    columns = {"logit": curve.mean, "low": curve.mean - curve.reach, "high": curve.mean + curve.reach}
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, cells).reset_index()
