"""Separation and prior, in words and figures. A head is credited only by what real forwards showed it to carry."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rasteer_core.analyses.common.parts import Charts, largest
from rasteer_core.analyses.mechanism import figures
from rasteer_core.analyses.mechanism.separation import DOES_NOT_SEPARATE, OUTWEIGHED, AnswerPair
from rasteer_core.analyses.mechanism.tuning_words import candidate_label, curve_table, labelled_tuning, phrase
from rasteer_core.drawing.style import Chart
from rasteer_core.text.labels import counted, listed, quoted

if TYPE_CHECKING:
    from rasteer_core.analyses.mechanism.mechanism import Mechanism
    from rasteer_core.analyses.mechanism.survey import Survey

_SHOWN_PARTS, _SHOWN_CURVES, _NAMED = 9, 3, 3
# A head is named if it carries this share of the separation; a factor, if it moves the answer this share of the most.
_LEAST_CARRIED, _LEAST_FOLLOWED = 0.05, 0.25
# In logits, the least change under a plan that is worth a word.
_LEAST_CHANGE = 0.05
_FEW_PROMPTS = 20


def _names(survey: "Survey", pair: AnswerPair) -> tuple[str, str]:
    return (pair.first, pair.second) if survey.is_by_counterfactual else (quoted(pair.first), quoted(pair.second))


def finding_of(survey: "Survey", pair: AnswerPair) -> str:
    """What the held-out prompts showed about one pair."""
    first, second = _names(survey, pair)
    kinds = (
        "the prompts from their counterfactuals"
        if survey.is_by_counterfactual
        else f"prompts that need {first} from those that need {second}"
    )
    if pair.finding == DOES_NOT_SEPARATE:
        auc = f"{pair.auc:.2f} ({pair.auc_low:.2f} to {pair.auc_high:.2f})"
        return f"The test prompts do not show that the model tells {kinds}: its AUC is {auc}, where 0.5 is chance."
    tells = f"The model tells {kinds} (AUC {pair.auc:.3f})"
    if pair.finding != OUTWEIGHED:
        return f"{tells}, and picks the right one of the two {pair.accuracy:.0%} of the time."
    favoured = first if pair.prior > 0 else second
    return (
        f"{tells}, but it leans towards {favoured} on both kinds. So it picks the right one of the two "
        f"{pair.accuracy:.0%} of the time. Without that lean, its prior, it would be right "
        f"{pair.accuracy_without_prior:.0%} of the time."
    )


def sentence(result: "Mechanism", number: int | None = None) -> str:
    number = result.leading if number is None else number
    pair = result.pairs[number]
    if result.before is None:
        return finding_of(result.survey, pair)
    before = result.before.pairs[number]
    first, second = _names(result.survey, pair)
    return (
        f"Between {first} and {second}, {plan_works_by(before, pair)}: the separation goes from "
        f"{before.separation:.2f} to {pair.separation:.2f}, and the prior from {before.prior:+.2f} to "
        f"{pair.prior:+.2f}. Accuracy between the two goes from {before.accuracy:.0%} to {pair.accuracy:.0%}."
    )


def plan_works_by(before: AnswerPair, after: AnswerPair) -> str:
    """Both add to the mean margin of the prompts that the prior is against, so the larger change did more."""
    separation = abs(after.separation - before.separation)
    prior = abs(after.prior - before.prior)
    if max(separation, prior) < _LEAST_CHANGE:
        return "the plan changes little"
    if min(separation, prior) > max(separation, prior) / 2:
        return "the plan changes both the separation and the prior"
    return f"the plan mostly changes the {'separation' if separation > prior else 'prior'}"


def who_sentence(result: "Mechanism", number: int) -> str:
    pair = result.pairs[number]
    parts = result.parts_of(number)
    prior = _prior_sentence(result, number)
    if result.carrying is None or pair.finding == DOES_NOT_SEPARATE:
        return prior
    whole = result.carrying.separation[number]
    carriers = parts[parts["real_carries"] >= _LEAST_CARRIED * whole].nlargest(_NAMED, "real_carries")
    if carriers.empty:
        return f"No head that was tried carries {_LEAST_CARRIED:.0%} of the separation alone. {prior}"
    named = [f"{name} ({lost:.2f})" for name, lost in zip(carriers["name"], carriers["real_carries"], strict=True)]
    return f"The largest shares of the separation are carried by {listed(named)}. {prior}"


def _prior_sentence(result: "Mechanism", number: int) -> str:
    pair = result.pairs[number]
    priors = result.parts_of(number).set_index("name")["prior"]

    def named(values: pd.Series, count: int) -> str:
        chosen = values.sort_values(key=abs, ascending=False).head(count)
        return listed([f"{'the ' if ' ' in str(name) else ''}{name} ({value:+.2f})" for name, value in chosen.items()])

    if result.before:
        changes = priors - result.before.parts_of(number).set_index("name")["prior"]
        return f"The parts of the prior that the plan changes most are those of {named(changes, _NAMED)}."
    if abs(pair.prior) < _LEAST_CHANGE:
        return f"There is next to no prior ({pair.prior:+.2f})."
    is_with = priors * pair.prior > 0
    against = f", against {named(priors[~is_with], 2)}" if not is_with.all() else ""
    return f"The prior of {pair.prior:+.2f} comes most from {named(priors[is_with], _NAMED)}{against}."


def follows_sentence(survey: "Survey") -> str:
    """What the model's answer follows, among the task's numeric factors."""
    if survey.slopes is None or survey.slopes["slope"].isna().all():
        return ""
    table = survey.slopes.dropna(subset="slope").set_index("name")
    moves = (table["slope"] * table["spread"]).abs()
    follows = (table["low"] * table["high"] > 0) & (moves >= _LEAST_FOLLOWED * moves.max())
    labels = pd.Series({name: f"{name} ({slope:+z.2f} a step)" for name, slope in table["slope"].items()})
    answer = (
        "The number of closers that the model expects"
        if survey.unit == "closers"
        else "The number that the model expects"
    )
    if not follows.any():
        return f"{answer} does not clearly follow {' or '.join(labels)}."
    words = f"{answer} follows {listed(list(labels[follows]))}"
    words += "." if follows.all() else f", and hardly {' or '.join(labels[~follows])}."
    followed = set(table.index[follows])
    caution = ""
    if survey.provenance["task"] == "counting":
        words += _COUNTING.get(frozenset(followed), "")
    elif survey.unit == "closers" and list(table.index) == ["depth"]:
        caution = " But here deeper prompts are also longer. The task “Counting brackets” tells the two apart."
    return words + _flattening(survey, str(moves.idxmax())) + caution


_COUNTING = {
    frozenset({"depth"}): " So it goes mostly by the brackets that are still open.",
    frozenset({"depth", "closed"}): " So it counts every opening bracket, closed or not.",
    frozenset({"depth", "closed", "plain"}): " So it goes by the prompt's length, and does not count.",
}


def _flattening(survey: "Survey", factor: str) -> str:
    assert survey.answer_by_level is not None
    means = survey.curve_of(survey.answer_by_level, factor).mean[:, 0]
    rises = np.diff(means)
    flattens = len(rises) > 1 and rises[0] > 0 and rises[-1] < rises[0] / 2
    values = listed([f"{mean:.1f}" for mean in means])
    return (
        f" As {factor} rises, that number is {values}{', so it flattens out' if flattens else ''}."
        if len(means) <= 6
        else ""
    )


def notes(result: "Mechanism") -> list[str]:
    survey = result.survey

    def sizes(counts: list[int]) -> str:
        return " to ".join(dict.fromkeys(map(str, (min(counts), max(counts)))))

    how = (
        f"Separation and prior are from {sizes(survey.training_prompts)} training prompts for each answer. "
        f"The AUC and the accuracies are from {sizes(list(map(len, survey.held_out)))} test prompts for each, "
        "between the two answers alone."
    )
    if result.carrying:
        how += f" What heads carry is from {counted(result.carrying.prompts, 'training prompt')} for each."
    cautions = []
    if min(map(len, survey.held_out)) < _FEW_PROMPTS:
        cautions.append("With so few prompts, a finding of no separation may only mean too little evidence.")
    if survey.is_by_counterfactual:
        cautions.append("A lean towards one token cancels out over the rows. To see it, name two answers.")
    return [how, *cautions, *survey.notes]


def summary(result: "Mechanism") -> tuple[str, pd.DataFrame]:
    table = result.table.drop(columns=["auc_low", "auc_high"]).round(3)
    labels = {side: [candidate_label(result.survey, text) for text in table[side]] for side in ("first", "second")}
    shares = table["accuracy_without_prior"].map("{:.1%}".format)
    return result.sentence, table.assign(**labels, accuracy_without_prior=shares)


def charts(result: "Mechanism", number: int | None = None) -> Charts:
    number = result.leading if number is None else number
    return {
        name: partial(draw, result, number)
        for name, draw in (("margins", _margins), ("parts", _parts), ("curves", _curves))
    }


def _sides(result: "Mechanism") -> dict[str, "Mechanism"]:
    return {"Unsteered": result.before, "Steered": result} if result.before else {"Unsteered": result}


def _margins(result: "Mechanism", number: int) -> Chart:
    pair = result.pairs[number]
    answers = [candidate_label(result.survey, text) for text in (pair.first, pair.second)]
    kinds = (
        ["Prompts", "Counterfactuals"]
        if result.survey.is_by_counterfactual
        else [f"Prompts that need {text}" for text in answers]
    )
    runs = {
        side: (run.pairs[number], run.survey.held_out[2 * number : 2 * number + 2])
        for side, run in _sides(result).items()
    }
    return figures.two_distributions(runs, answers, kinds)


def _parts(result: "Mechanism", number: int) -> Chart:
    parts = result.parts_of(number).assign(top_five=lambda table: table["name"].isin(result.top_heads))
    if result.before:
        parts = parts.join(result.before.parts_of(number)[["prior", "real_carries"]].add_suffix("_unsteered"))
    confirmed = parts.dropna(subset="real_carries").sort_values("real_carries", ascending=False)
    is_shown = confirmed["top_five"] | ((~confirmed["top_five"]).cumsum() <= _SHOWN_PARTS - len(result.top_heads))
    pair = result.pairs[number]
    answers = [candidate_label(result.survey, text) for text in (pair.first, pair.second)]
    return figures.carriers_and_writers(
        confirmed[is_shown], largest(parts, "prior", _SHOWN_PARTS).sort_values("prior"), answers
    )


def _curves(result: "Mechanism", number: int) -> Chart:
    survey = result.survey
    factor = survey.settled(result.by)
    parts = result.parts_of(number).iloc[:-1]
    # The best carrier of each pair, so that a head that matters for only one is seen. Without those, the best writers.
    names = list(parts.nlargest(_SHOWN_CURVES, "separation")["name"])
    if result.carrying:
        real = pd.DataFrame(result.carrying.real)
        best = [real.iloc[number].idxmax(), *real.idxmax(axis=1), *real.iloc[number].nlargest(_SHOWN_CURVES).index]
        names = list(dict.fromkeys(map(str, best)))[:_SHOWN_CURVES]
    curves = {f"{name}: {phrase(survey, name)}": labelled_tuning(survey, name, factor) for name in names}
    answers = {
        side: curve_table(run.survey.curve_of(run.survey.answer_by_level, factor), survey.levels[factor], [side])
        for side, run in _sides(result).items()
        if run.survey.answer_by_level is not None
    }
    return figures.tuning_curves(
        curves, answers, factor, "Closers expected" if survey.unit == "closers" else "Number expected"
    )
