"""Steps 6 to 8: the paper's fix, what it changes, and two other fixes."""

from functools import partial

from rasteer_core.analyses.common.query import Derivation, derived
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.fit.fit import BIASES_ALONE, READOUT, fit
from rasteer_core.analyses.mechanism.figures import two_distributions
from rasteer_core.analyses.mechanism.survey import survey
from rasteer_core.analyses.mechanism.words import plan_works_by
from rasteer_core.analyses.steer.controls import DRAWS, perplexity_cost, random_control
from rasteer_core.analyses.steer.evaluation import evaluate, outcomes
from rasteer_core.intervention import UNSTEERED
from rasteer_core.method.intervals import clear_change
from rasteer_core.teaching.lesson.evidence import (
    SCALE,
    TOP_K,
    failures,
    lesson_plan,
    varied,
    what_is_left,
    why_it_fails,
)
from rasteer_core.teaching.lesson.figures import accuracy_by_depth, shortened
from rasteer_core.teaching.lesson.step import Figure, Link, Step
from rasteer_core.text.labels import listed, quoted, token_label

# By the word that marks each finding of `plan_works_by`: the option, and what it means.
_CHANGES = {
    "separation": ("It changes their gap", "mostly changes the separation, which is how well it tells depths apart"),
    "prior": ("It slides both one way", "mostly moves the model's lean, and not how well it tells depths apart"),
    "both": ("Both about equally", "changes both the model's lean and how well it tells depths apart"),
    "little": ("Next to nothing", "changes neither the model's lean nor how well it tells depths apart by much"),
}
# Of the varied lines, for each depth.
_UNSEEN = 24


@derived
def steering(setup: Setup) -> Derivation[Step]:
    plan = yield from lesson_plan(setup)
    run = yield from evaluate(setup, plan, "test")
    random = (yield from random_control(setup, plan, "test", DRAWS["test"]))["accuracy"]
    options = ["It is right less often", "No clear change", "It is right more often"]
    series = {"Unsteered": run.before.values(), "Best heads": run.after.values(), "Random heads": random}
    chance = f"Turning up as many heads at random gives {random.mean():.0%}."
    return Step(
        terms=("head", "steering"),
        idea="A research paper, Failure by Interference, proposes that good heads are outvoted by faulty ones. It "
        "ranks the heads by how often each alone points to the right answer. Then it steers: it gives the best a "
        "louder voice, with no new training.",
        question=f"We multiply what the best {TOP_K} heads pass on by {SCALE}. What happens on the test prompts?",
        options=options,
        answer=options[1 + clear_change(run.unsteered.correct, run.steered.correct)],
        result=f"Over all depths, the share that it gets right goes from {run.unsteered.mean:.0%} to "
        f"{run.steered.mean:.0%}. Steered, it {what_is_left(run.steered)}.",
        figures=[
            Figure(
                "How often the model is right, unsteered and steered",
                partial(accuracy_by_depth, series),
                f"{chance} That is the average of {DRAWS['test']} different sets.",
            )
        ],
        has_board=True,
        link=Link("See the ranking of the heads, on Components", "components"),
        why="Why do we also turn up heads that are drawn at random?",
        because=f"To see whether any push would do. {chance} The best heads give {run.steered.mean:.0%}.",
    )


@derived
def lean(setup: Setup) -> Derivation[Step]:
    failed = failures((yield from outcomes(setup, UNSTEERED, "test")))
    number = failed[0].pair if failed else len(setup.task.answers) - 2
    unsteered = yield from survey(setup)
    surveys = {"Unsteered": unsteered, "Steered": (yield from survey(setup, (yield from lesson_plan(setup))))}
    runs = {side: (each.pairs[number], each.heaps(number)) for side, each in surveys.items()}
    reasons = [why_it_fails(failure, unsteered.pairs[failure.pair]) for failure in failed]
    before, after = (pair for pair, _ in runs.values())
    works_by = plan_works_by(before, after)
    option, meaning = _CHANGES["both" if "both" in works_by else works_by.split()[-1]]
    moved = (
        f"The separation goes from {before.separation:.2f} to {after.separation:.2f}. "
        f"The prior goes from {before.prior:+.2f} to {after.prior:+.2f}."
    )
    answers = [token_label(before.first), token_label(before.second)]
    kinds = [f"Depth {len(before.first)}", f"Depth {len(before.second)}"]
    return Step(
        terms=("separation", "prior"),
        idea=f"Take the prompts of depth {len(before.first)} and of depth {len(before.second)}. On each, measure the "
        f"margin of {quoted(before.first)} over {quoted(before.second)}. That gives two heaps of margins. The model "
        "is right on both only if 0 lies between them. Think of a thermometer that always reads too low: it can tell "
        "which day is warmer, and still get every temperature wrong.",
        question="What does steering mostly do to the two heaps?",
        options=[option for option, _ in _CHANGES.values()],
        answer=option,
        result=f"The paper's fix {meaning}.",
        figures=[
            Figure(
                "The two heaps: unsteered above, and steered below",
                lambda: shortened(two_distributions(runs, answers, kinds)),
            )
        ],
        detail=f"Each bar counts test prompts. Right of the grey line the model picks {quoted(before.first)}, and left "
        f"of it {quoted(before.second)}. The share that is right is over both depths together. {moved}"
        + (f" Now look at the unsteered heaps. {reasons[0]}" if failed else ""),
        why="Drag the prior away. What changes in the picture, what does not, and what does that show?",
        because="Both heaps move alike, and the gap between them stays. Unsteered, the right one of the two answers "
        f"is picked {before.accuracy:.0%} of the time with the prior, and {before.accuracy_without_prior:.0%} without. "
        "Any gain comes with nothing new learned.",
        moral=" ".join([*reasons, f"The paper's fix {meaning}."]),
    )


@derived
def better_fix(setup: Setup) -> Derivation[Step]:
    plans = {
        "Best heads": (yield from lesson_plan(setup)),
        "Token biases": (yield from fit(setup, BIASES_ALONE)).intervention,
        "New read-out": (yield from fit(setup, READOUT)).intervention,
    }
    names = dict(zip(plans, ["the best heads", "token biases", "a new read-out"], strict=True))
    runs = {}
    costs = []
    for label, plan in plans.items():
        runs[label] = yield from outcomes(setup, plan, "test")
        rise = (yield from perplexity_cost(setup, plan))["change"].max()
        costs.append(f"{rise:+.1%} with {names[label]}")
    winner, second, _ = sorted(runs, key=lambda label: -runs[label].mean)
    moral = f"No fix is clearly the best. With {names[winner]} it {what_is_left(runs[winner])}."
    if is_clear := clear_change(runs[second].correct, runs[winner].correct) > 0:
        moral = f"The best fix here is {names[winner]}. With it the model {what_is_left(runs[winner])}."
    unseen = yield from evaluate(varied(setup), plans[winner], "test", _UNSEEN)
    before = unseen.unsteered.among_candidates().mean
    after = unseen.steered.among_candidates().mean
    series = {"Unsteered": (yield from outcomes(setup, UNSTEERED, "test")), **runs}
    elsewhere = (
        f"These fixes were made for lines like those of step 2. We also tried {names[winner]}, unchanged, on a "
        f"sample of step 5's varied lines. There the model's answer goes from {before:.0%} right to {after:.0%}."
    )
    return Step(
        terms=("token bias", "perplexity"),
        idea="Here are two fixes that leave every layer alone. One gives each run of closing parentheses a token "
        "bias, which can only move the prior. The other trains a new read-out for just those runs, much as we trained "
        "the probe. Neither sees the test prompts. We also check what each fix costs, in perplexity.",
        question="Which fix gets the most test prompts right?",
        options=[*plans, "No clear winner"],
        answer=winner if is_clear else "No clear winner",
        result=moral,
        figures=[
            Figure(
                "How often the model is right, unsteered and with each fix",
                partial(accuracy_by_depth, {label: run.accuracy.values() for label, run in series.items()}),
            )
        ],
        detail=f"On English or on code, whichever fares worse, perplexity changes by {listed(costs)}. {elsewhere}",
        why="What can a new read-out do that a token bias cannot? Is the winner a cure?",
        because="A token bias is the same on every prompt, so it cannot pull overlapping heaps apart. A read-out can "
        f"use more of what the numbers hold. A cure would have to hold on other lines too. {elsewhere}",
        moral=f"{moral} On a sample of more varied lines, it then picks the right run on {after:.0%}.",
    )
