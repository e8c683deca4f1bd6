"""Separation and prior, in words and figures. A head is credited only by what real forwards showed it to carry."""

import numpy as np
import pandas as pd

from rasteer_core.analyses.mechanism.carrying import Carrying
from rasteer_core.analyses.mechanism.separation import DOES_NOT_SEPARATE, OUTWEIGHED, AnswerPair, accuracy_interval
from rasteer_core.analyses.mechanism.survey import Survey
from rasteer_core.text.labels import counted, listed, quoted

_NAMED = 3
# A head is named if it carries this share of the separation; a factor, if it moves the answer this share of the most.
_LEAST_CARRIED = 0.05
_LEAST_FOLLOWED = 0.25
# In logits, the least change under a plan that is worth a word.
_LEAST_CHANGE = 0.05
_FEW_PROMPTS = 20
# A sentence gives an interval that is wider than this. Tables and figures always do.
_WIDE = 0.1


def _names(survey: Survey, pair: AnswerPair) -> tuple[str, str]:
    return (pair.first, pair.second) if survey.is_by_counterfactual else (quoted(pair.first), quoted(pair.second))


def _auc(found: AnswerPair) -> str:
    is_wide = found.auc_high - found.auc_low > _WIDE
    return f"{found.auc:.2f} ({found.auc_low:.2f} to {found.auc_high:.2f})" if is_wide else f"{found.auc:.3f}"


def _share(accuracy: float, survey: Survey, number: int) -> str:
    low, high = accuracy_interval(accuracy, *survey.heaps(number))
    return f"{accuracy:.0%} ({100 * low:.0f}–{high:.0%})" if high - low > _WIDE else f"{accuracy:.0%}"


def finding_of(survey: Survey, pair: AnswerPair) -> str:
    return " ".join(finding_sentences(survey, survey.pairs.index(pair)))


def finding_sentences(survey: Survey, number: int) -> list[str]:
    """What the held-out prompts showed about one pair: in short, and then in numbers."""
    pair = survey.pairs[number]
    first, second = _names(survey, pair)
    kinds = f"prompts that need {first} from those that need {second}"
    kinds = "the prompts from their counterfactuals" if survey.is_by_counterfactual else kinds
    if pair.finding == DOES_NOT_SEPARATE:
        reason = f"Its AUC is {pair.auc:.2f} ({pair.auc_low:.2f} to {pair.auc_high:.2f}), where 0.5 is chance."
        if pair.auc_low > 0.5:
            reason = (
                f"Its AUC is {_auc(pair)}, but length alone gives {pair.length_auc:.2f}, and a network that had "
                f"learned nothing could have its separation of {pair.separation:.2f}."
            )
        return [f"The test prompts do not show that the model tells {kinds}.", reason]
    picks = f"picks the right one of the two {_share(pair.accuracy, survey, number)} of the time"
    sentences = [f"The model tells {kinds}, and {picks}.", f"Its AUC is {_auc(pair)}."]
    if pair.finding == OUTWEIGHED:
        without = _share(pair.accuracy_without_prior, survey, number)
        sentences = [
            f"The model tells {kinds}, but it leans towards {first if pair.prior > 0 else second} on both kinds.",
            f"Its AUC is {_auc(pair)}, yet it {picks}. Without that lean, its prior, it would be {without}.",
        ]
    return sentences + _cautions(survey, number)


def _cautions(survey: Survey, number: int) -> list[str]:
    pair = survey.pairs[number]
    sentences = []
    if weakest := survey.weakest[number]:
        factor, level = weakest
        sentences.append(f"Where {factor} is {level.level}, the AUC is only {_auc(level)}.")
    if pair.length_auc and pair.auc_low > pair.length_auc:
        sentences.append(f"Length alone tells the two kinds apart less well (AUC {pair.length_auc:.2f}).")
    elif pair.length_auc:
        sentences.append(
            f"Length alone also tells the two kinds apart (AUC {pair.length_auc:.2f}), so the model may go by that."
        )
    return sentences


def plan_sentences(before: AnswerPair, steered: Survey, number: int) -> list[str]:
    pair = steered.pairs[number]
    first, second = _names(steered, pair)
    prior = f"{before.prior:+.2f} to {pair.prior:+.2f}"
    shares = " to ".join(_share(each.accuracy, steered, number) for each in (before, pair))
    accuracy = f"Accuracy between the two goes from {shares}."
    if pair.finding == DOES_NOT_SEPARATE:
        finding, reason = finding_sentences(steered, number)
        without = "Without it, they do." if before.finding != DOES_NOT_SEPARATE else "Nor do they without it."
        return [f"With the plan, t{finding[1:]}", without, reason, f"The prior goes from {prior}.", accuracy]
    only_now = ["Without the plan, the test prompts show no separation."] if before.finding == DOES_NOT_SEPARATE else []
    return [
        f"Between {first} and {second}, {plan_works_by(before, pair)}: the separation goes from "
        f"{before.separation:.2f} to {pair.separation:.2f}, and the prior from {prior}.",
        accuracy,
        *only_now,
        *_cautions(steered, number),
    ]


def plan_works_by(before: AnswerPair, after: AnswerPair) -> str:
    """Both add to the mean margin of the prompts that the prior is against, so the larger change did more."""
    separation = abs(after.separation - before.separation)
    prior = abs(after.prior - before.prior)
    if max(separation, prior) < _LEAST_CHANGE:
        return "the plan changes little"
    if min(separation, prior) > max(separation, prior) / 2:
        return "the plan changes both the separation and the prior"
    return f"the plan mostly changes the {'separation' if separation > prior else 'prior'}"


def carriers_sentence(tried: pd.DataFrame, separation: float) -> str:
    carriers = tried[tried["real_carries"] >= _LEAST_CARRIED * abs(separation)].head(_NAMED)
    if carriers.empty:
        return f"No head that was tried carries {_LEAST_CARRIED:.0%} of the separation alone."
    named = [f"{name} ({lost:.2f})" for name, lost in zip(carriers["name"], carriers["real_carries"], strict=True)]
    return f"The largest shares of the separation are carried by {listed(named)}."


def prior_sentence(pair: AnswerPair, priors: pd.Series, steered: pd.Series | None = None) -> str:
    """`priors` has each part's without any plan, and `steered` with it."""

    def named(values: pd.Series, count: int) -> str:
        chosen = values.sort_values(key=abs, ascending=False).head(count)
        return listed([f"{'the ' if ' ' in str(name) else ''}{name} ({value:+.2f})" for name, value in chosen.items()])

    if steered is not None:
        changes = (steered - priors).loc[lambda change: change.abs().round(2) > 0]
        if changes.empty:
            return "The plan changes no part of the prior."
        return f"The parts of the prior that the plan changes most are those of {named(changes, _NAMED)}."
    if abs(pair.prior) < _LEAST_CHANGE:
        return f"There is next to no prior ({pair.prior:+.2f})."
    is_with = priors * pair.prior > 0
    against = f", against {named(priors[~is_with], 2)}" if not is_with.all() else ""
    return f"The prior of {pair.prior:+.2f} comes most from {named(priors[is_with], _NAMED)}{against}."


def follows_sentence(survey: Survey) -> str:
    """What the model's answer follows, among the task's numeric factors."""
    if survey.slopes is None or survey.slopes["slope"].isna().all():
        return ""
    table = survey.slopes.dropna(subset="slope").set_index("name")
    moves = (table["slope"] * table["spread"]).abs()
    follows = (table["low"] * table["high"] > 0) & (moves >= _LEAST_FOLLOWED * moves.max())
    # Any network's answer drifts a little with the prompt's length. That is not following it.
    follows &= (table["slope"].round(2) != 0) & any(pair.finding != DOES_NOT_SEPARATE for pair in survey.pairs)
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


def _flattening(survey: Survey, factor: str) -> str:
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


def _sizes(groups: list[int]) -> str:
    return " to ".join(dict.fromkeys(map(str, (min(groups), max(groups)))))


def notes(survey: Survey, carrying: Carrying | None) -> list[str]:
    how = (
        f"Separation and prior are from {_sizes(survey.training_prompts)} training prompts for each answer. "
        f"The AUC and the accuracies are from {_sizes(list(map(len, survey.held_out)))} test prompts for each, "
        "between the two answers alone. Ranges are 95% intervals."
    )
    if carrying:
        how += f" What heads carry is from {counted(carrying.prompts, 'training prompt')} for each."
    cautions = []
    if min(map(len, survey.held_out)) < _FEW_PROMPTS:
        cautions.append("With so few prompts, a finding of no separation may only mean too little evidence.")
    if survey.is_by_counterfactual:
        cautions.append("A lean towards one token cancels out over the rows. To see it, name two answers.")
    return [how, *cautions, *survey.notes]


def procedure(survey: Survey, carrying: Carrying | None, by: str | None) -> str:
    pairs = listed([" against ".join(_names(survey, pair)) for pair in survey.pairs])
    kinds = "the prompts and on their counterfactuals" if survey.is_by_counterfactual else "each answer's prompts"
    words = (
        f"For {pairs}, we took the mean logit difference on {kinds}, with {_sizes(survey.training_prompts)} training "
        "prompts of each kind. Half the gap between the two means is the separation, and their midpoint is the prior; "
        "both were split among components by direct logit attribution. The AUC (with Hanley and McNeil's 95% interval) "
        f"and the accuracy between the two answers (with Wilson's) were measured on "
        f"{_sizes(list(map(len, survey.held_out)))} test prompts of each kind."
    )
    if by:
        words += f" We repeated these within each level of {by}, with normal intervals for separation and prior."
    if carrying is None:
        return words
    return (
        f"{words} The separation lost when a head is mean-ablated at the last token was estimated for every head by "
        f"one backward pass, and measured by forward passes for {counted(len(carrying.real), 'head')}, on at least "
        f"{counted(carrying.prompts, 'training prompt')} of each kind."
    )


def with_intervals(table: pd.DataFrame) -> pd.DataFrame:
    """For reading: each figure with any interval beside it, in one cell."""
    forms = {"separation": "{:.2f}", "prior": "{:+.2f}", "auc": "{:.3f}", "accuracy": "{:.1%}"}
    shown = table.copy()
    for name in table.select_dtypes("float").columns:
        form = forms[name.partition("_")[0]].format
        shown[name] = ["" if np.isnan(value) else form(value) for value in table[name]]
    for name in [name for name in forms if f"{name}_low" in shown]:
        bounds = zip(shown[name], shown.pop(f"{name}_low"), shown.pop(f"{name}_high"), strict=True)
        shown[name] = [f"{value} ({low} to {high})" if low else value for value, low, high in bounds]
    return shown.rename(columns={"auc": "AUC"})
