"""What a component computes, in words and figures. Nothing here claims a cause."""

import weakref
from typing import TYPE_CHECKING

import pandas as pd

from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.mechanism import figures
from rasteer_core.analyses.mechanism.tuning import FLAT, ONE_APART, RISING, UNEXPLAINED, Curve, shape_of
from rasteer_core.components import Component, is_component_name
from rasteer_core.text.labels import listed, token_label

if TYPE_CHECKING:
    from rasteer_core.analyses.mechanism.mechanism import Tuning
    from rasteer_core.analyses.mechanism.survey import Survey

_THE_SAME = "about the same on every prompt"
# A page names hundreds of components each time that it is drawn.
_phrases: "weakref.WeakKeyDictionary[Survey, dict[str, str]]" = weakref.WeakKeyDictionary()


def phrase(survey: "Survey", name: str) -> str:
    """It is empty for a name that is no head, MLP or neuron."""
    known = _phrases.setdefault(survey, {})
    if name not in known:
        known[name] = _phrase(survey, name) if is_component_name(name) else ""
    return known[name]


def _phrase(survey: "Survey", name: str) -> str:
    curves = {factor: survey.tuning(name, factor) for factor in survey.levels}
    factor = max(curves, key=lambda factor: round(curves[factor].explained, 4))
    kind = f"{Component.parse(name).kind}s"
    shape, place = shape_of(curves[factor], factor in survey.ordered, survey.liveliest[kind])
    levels = [f"{factor} {level}" if factor in survey.ordered else level for level in survey.levels[factor]]
    if shape == FLAT:
        return _THE_SAME
    if shape == UNEXPLAINED:
        return "varies, but with none of the task's factors"
    if shape == ONE_APART:
        return f"tells {levels[0]} from {levels[1]}" if len(levels) == 2 else f"tells {levels[place]} from the rest"
    if shape == RISING:
        return f"rises with {factor}, towards {candidate_label(survey, survey.candidates[place])}"
    return f"varies with {factor}"


def candidate_label(survey: "Survey", text: str) -> str:
    return text if survey.is_by_counterfactual else token_label(text)


def curve_table(curve: Curve, levels: list[str], tokens: list[str]) -> pd.DataFrame:
    cells = pd.MultiIndex.from_product([levels, tokens], names=["level", "token"])
    columns = {"logit": curve.mean, "low": curve.mean - curve.reach, "high": curve.mean + curve.reach}
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, cells).reset_index()


def tuning_table(survey: "Survey", name: str, factor: str) -> pd.DataFrame:
    return curve_table(survey.tuning(name, factor), survey.levels[factor], survey.candidates)


def labelled_tuning(survey: "Survey", name: str, factor: str) -> pd.DataFrame:
    table = tuning_table(survey, name, factor)
    return table.assign(token=[candidate_label(survey, text) for text in table["token"]])


def sentence(result: "Tuning") -> str:
    shares = [f"{factor} explains {result.explains[factor]:.0%}" for factor in result.survey.distinct]
    words = f"{result.name} over the task: {result.phrase}."
    if result.phrase != _THE_SAME:
        words += f" Of the differences between prompts, {listed(shares)}."
    attends = result.attends
    if attends is None:
        return words
    by_role = attends.groupby("role", sort=False)["share"].mean().nlargest(2)
    return f"{words} It attends most to {listed([f'{role} ({share:.0%})' for role, share in by_role.items()])}."


def summary(result: "Tuning") -> tuple[str, pd.DataFrame]:
    table = labelled_tuning(result.survey, result.name, result.by)
    wide = table.pivot_table("logit", "level", "token", sort=False).round(2).head(8)
    return result.sentence, wide.rename_axis(index=result.by, columns=None).reset_index(allow_duplicates=True)


def charts(result: "Tuning") -> Charts:
    curves = {result.name: labelled_tuning(result.survey, result.name, result.by)}
    named: Charts = {"tuning": lambda: figures.tuning_curves(curves, {}, result.by)}
    attends = result.attends
    if attends is not None:
        named["attends"] = lambda: figures.attention_by_role(attends, result.by)
    return named
