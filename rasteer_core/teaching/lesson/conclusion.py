"""The last step: the answer to the opening question in three sentences, and where to show it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from rasteer_core.analyses.common.query import Derivation, derived
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.mechanism.mechanism import Mechanism, mechanism
from rasteer_core.analyses.mechanism.separation import DOES_NOT_SEPARATE, OUTWEIGHED, AnswerPair
from rasteer_core.analyses.steer.evaluation import Evaluation, evaluate
from rasteer_core.teaching.lesson.evidence import (
    NEARLY_ALWAYS,
    SCALE,
    TOP_K,
    WorstDepth,
    balance_figure,
    comparison,
    depths_of,
    favoured,
    heaps_figure,
    lesson_plan,
    model_title,
    worst_depth,
)
from rasteer_core.teaching.lesson.remedy import steering_works_by, strength
from rasteer_core.teaching.lesson.step import Figure, Link
from rasteer_core.teaching.story import story_prompts
from rasteer_core.text.labels import listed, quoted


@dataclass(frozen=True)
class Conclusion:
    # What the model knows, why it fails, and what steering does about it.
    sentences: tuple[str, str, str]
    figures: Sequence[Figure]
    links: Sequence[Link]


@derived
def conclusion(setup: Setup) -> Derivation[Conclusion]:
    plan = yield from lesson_plan(setup)
    evaluation = yield from evaluate(setup, plan, "test")
    result = yield from mechanism(setup, plan)
    assert result.before
    worst = worst_depth(evaluation.unsteered)
    prompt = (yield from story_prompts(setup))[-1]
    return Conclusion(
        (
            what_it_knows(model_title(setup), result.before.pairs),
            why_it_fails(worst, result.before.pairs[worst.pair]),
            _what_steering_does(evaluation, result),
        ),
        [heaps_figure(result.before.survey, worst.pair), balance_figure(result.before.survey)],
        [
            Link("Who writes this prior, on Mechanism", "mechanism", {"pair": worst.pair + 1}),
            Link("One prompt taken apart, on Explain", "explain", {"prompt": prompt}),
            Link("Try to mend it, on Steer", "steer", {"prompt": prompt, "k": TOP_K, "scale": SCALE}),
        ],
    )


def what_it_knows(model: str, pairs: Sequence[AnswerPair]) -> str:
    told = [depths_of(pair) for pair in pairs if pair.finding != DOES_NOT_SEPARATE]
    untold = [depths_of(pair) for pair in pairs if pair.finding == DOES_NOT_SEPARATE]
    if not told:
        return f"The test prompts do not show that {model} can tell any depth from the next."
    if untold:
        return f"{model} can tell {listed(told)}, but the test prompts do not show that it can tell {listed(untold)}."
    fades = all(deeper.separation < shallower.separation for shallower, deeper in pairwise(pairs))
    sizes = listed([f"{pair.separation:.2f} at depth {len(pair.first)}" for pair in pairs])
    how = ", but more faintly the deeper it goes" if fades else ""
    return f"{model} can tell each depth from the one before{how}: the separation is {sizes}."


def why_it_fails(worst: WorstDepth, pair: AnswerPair) -> str:
    if worst.accuracy >= NEARLY_ALWAYS:
        return f"It is right on at least {worst.accuracy:.0%} of the prompts at every depth, so it has little to mend."
    fails = f"At depth {worst.depth} it is right on {worst.accuracy:.0%} of the prompts"
    if not worst.miscounts:
        return f"{fails}, and its usual mistake is no miscount: it says {quoted(worst.usual_mistake or '')}."
    if pair.finding == DOES_NOT_SEPARATE:
        return f"{fails}, and with no clear separation there, taking its lean away would not mend that."
    is_against = (pair.prior < 0) == (worst.depth == len(pair.first))
    if pair.finding == OUTWEIGHED and is_against:
        return (
            f"{fails}, because it leans towards {favoured(pair)} at depths {len(pair.second)} and {len(pair.first)} "
            f"alike, and that prior of {pair.prior:+.2f} {strength(pair)} the separation of {pair.separation:.2f}."
        )
    return (
        f"{fails}, and the prior between {quoted(pair.first)} and {quoted(pair.second)} does not explain that: "
        f"it picks the right one of the two {pair.accuracy:.0%} of the time with it, and "
        f"{pair.accuracy_without_prior:.0%} without."
    )


def _what_steering_does(evaluation: Evaluation, result: Mechanism) -> str:
    assert result.before
    start = f"Turning up its top {TOP_K} heads"
    change = comparison(evaluation.steered, evaluation.unsteered)
    if change <= 0:
        means = f"{evaluation.unsteered.mean:.0%} of all the prompts before, and {evaluation.steered.mean:.0%} after"
        return f"{start} {'does harm' if change else 'makes no clear difference'}: it is right on {means}."
    before, after = list(evaluation.before.values()), list(evaluation.after.values())
    place = max(range(len(after)), key=lambda place: after[place] - before[place])
    number = max(0, place - 1)
    how = steering_works_by(result.before.pairs[number], result.pairs[number]).replace("steering", "it")
    gain = f"{start} takes depth {place + 1} from {before[place]:.0%} to {after[place]:.0%}, where {how}"
    worst = worst_depth(evaluation.steered)
    if worst.accuracy >= NEARLY_ALWAYS or worst.depth == place + 1:
        return f"{gain}."
    return f"{gain}, but leaves depth {worst.depth} at {worst.accuracy:.0%}."
