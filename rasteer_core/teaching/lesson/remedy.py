"""Steps 5 to 9: the paper's remedy, what it must be set against, and what it leaves wrong."""

from functools import partial

from rasteer_core.analyses.circuit.circuit import Circuit, circuit
from rasteer_core.analyses.circuit.edge_scores import UnsuitableTaskError, contrast, graph_of
from rasteer_core.analyses.circuit.figures import faithfulness_curve
from rasteer_core.analyses.circuit.graph import EMBED, FAITHFUL_LOW, is_faithful, node_of
from rasteer_core.analyses.common.query import Derivation, derived
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.fit.fit import BIASES_ALONE, fit
from rasteer_core.analyses.mechanism.mechanism import mechanism, top_heads
from rasteer_core.analyses.mechanism.separation import DOES_NOT_SEPARATE, OUTWEIGHED, AnswerPair
from rasteer_core.analyses.mechanism.words import plan_works_by
from rasteer_core.analyses.scan.scan import scan
from rasteer_core.analyses.steer.controls import DRAWS, perplexity_cost, random_control
from rasteer_core.analyses.steer.evaluation import evaluate
from rasteer_core.drawing.style import signed_bars
from rasteer_core.errors import RasteerError
from rasteer_core.intervention import UNSTEERED
from rasteer_core.tasks.registry import load_task
from rasteer_core.teaching.lesson.cause import carriers
from rasteer_core.teaching.lesson.evidence import (
    NEARLY_ALWAYS,
    SCALE,
    TOP_K,
    balance_figure,
    by_depth,
    comparison,
    depths_of,
    favoured,
    heaps_figure,
    lesson_plan,
    worst_depth,
)
from rasteer_core.teaching.lesson.figures import accuracy_by_depth, heads_by_depth, separation_against_prior
from rasteer_core.teaching.lesson.step import Figure, Link, Step, option_for
from rasteer_core.text.labels import listed, quoted

_SHOWN_HEADS = 8
# The paper's own prompts have no counterfactual that a model follows, so edges are cut on these.
_CIRCUIT_TASK = "counting"


@derived
def ranking(setup: Setup) -> Derivation[Step]:
    ranked = (yield from scan(setup)).rank()
    heads = ranked.table[ranked.table["kind"] == "head"].set_index("name")
    accuracy = heads.filter(regex="^accuracy ")
    reliable = accuracy >= ranked.scoring.accuracy_threshold
    depths = [str(depth) for depth, is_reliable in enumerate(reliable.iloc[0], 1) if is_reliable]
    options = ["At none", *(f"At {count}" for count in range(1, len(ranked.subtasks) + 1))]
    top = top_heads(ranked)
    carrying = carriers((yield from mechanism(setup, UNSTEERED, None, top)))
    shared = [name for name in top if name in set(carrying["name"])]
    where = f"at depth{'s' if len(depths) > 1 else ''} {listed(depths)}" if depths else "at no depth"
    counts = listed([f"{count} at depth {depth}" for depth, count in enumerate(reliable.sum(), 1)])
    overlap = f"Step 4 showed {listed(shared) or 'none'} of the top {len(top)} carrying the separation."
    return Step(
        terms=("logit lens", "reliable"),
        idea="A research paper, Failure by Interference, proposes that good heads are outvoted by faulty ones. To "
        "find the good ones, it reads each head alone through the logit lens, on many prompts, and asks which run of "
        "parentheses it points to. It ranks first the heads that are reliable at the most depths.",
        question=f"At how many of the {len(ranked.subtasks)} depths is the best of the {len(heads)} heads reliable?",
        options=options,
        answer=options[len(depths)],
        result=f"The best head, {heads.index[0]}, is reliable {where}. The numbers of reliable heads are {counts}.",
        figures=[
            Figure(
                "The first heads of the ranking, and how often each alone points to the right answer.",
                partial(heads_by_depth, accuracy.head(_SHOWN_HEADS)),
            )
        ],
        detail=overlap if len(carrying) else "",
        link=Link("See every head on the Components page", "components"),
        why="A head always points to two parentheses, whatever the prompt. How would it score, and does it count?",
        because="It would score 100% at depth 2 and 0% elsewhere, and so be reliable at one depth without counting "
        "at all. That is why the ranking puts first the heads that are reliable at several depths.",
    )


@derived
def steering(setup: Setup) -> Derivation[Step]:
    plan = yield from lesson_plan(setup)
    evaluation = yield from evaluate(setup, plan, "test")
    result = yield from mechanism(setup, plan)
    assert result.before
    before, after = result.before.pairs[result.leading], result.pairs[result.leading]
    options = ["It is right less often", "No clear change", "It is right more often"]
    runs = {"Unsteered": evaluation.unsteered.table, "Ranked heads": evaluation.steered.table}
    moved = (
        f"Between depths {len(after.first)} and {len(after.second)}, {steering_works_by(before, after)}: the "
        f"separation goes from {before.separation:.2f} to {after.separation:.2f}, and the prior from "
        f"{before.prior:+.2f} to {after.prior:+.2f}."
    )
    return Step(
        terms=("steering", "top-k", "scale"),
        idea="If good heads are outvoted, give them a louder voice. That is the paper's method, RaSTEER. The model "
        "is not trained again, and the same heads are turned up whatever the depth.",
        question=f"We multiply the output of the top {TOP_K} heads by {SCALE}. What happens on the test prompts?",
        options=options,
        answer=options[1 + comparison(evaluation.steered, evaluation.unsteered)],
        result=f"Over all depths, the share that it gets right goes from {evaluation.unsteered.mean:.1%} to "
        f"{evaluation.steered.mean:.1%}. {moved}",
        figures=[
            Figure("How often the model is right.", partial(accuracy_by_depth, runs)),
            Figure(
                f"What steering changes between {quoted(after.first)} and {quoted(after.second)}. Up is towards more "
                "parentheses.",
                partial(separation_against_prior, {"Unsteered": before, "Steered": after}),
            ),
        ],
        has_board=True,
        why="Did steering help the model to tell the depths apart, or did it change its lean? How do you know?",
        because=f"Compare how far each moved. {moved} Only a larger separation would mean that it tells them apart "
        "better.",
    )


def steering_works_by(before: AnswerPair, after: AnswerPair) -> str:
    return plan_works_by(before, after).replace("the plan", "steering")


@derived
def controls(setup: Setup) -> Derivation[Step]:
    plan = yield from lesson_plan(setup)
    biases = (yield from fit(setup, BIASES_ALONE)).intervention
    ranked = yield from evaluate(setup, plan, "test")
    biased = yield from evaluate(setup, biases, "test")
    random = yield from random_control(setup, plan, "test", DRAWS["test"])
    costs = []
    for name, intervention in (("ranked heads", plan), ("token biases", biases)):
        prose, code = (yield from perplexity_cost(setup, intervention))["change"]
        costs.append(f"The {name} change perplexity by {prose:+.1%} on English and {code:+.1%} on code.")
    options = ["The ranked heads", "Neither is clearly better", "The token biases"]
    lead = comparison(biased.steered, ranked.steered)
    tables = {
        "Unsteered": ranked.unsteered.table,
        "Ranked heads": ranked.steered.table,
        "Random heads": random,
        "Token biases": biased.steered.table,
    }
    meaning = (
        "Here the ranked heads beat the token biases, so they do something that these biases do not."
        if lead < 0
        else "Here the ranked heads do not beat the token biases, so a gain alone does not show that they made the "
        "model count better."
    )
    return Step(
        terms=("control", "token bias", "perplexity"),
        idea=f"Would something simpler do as well? One control turns up {TOP_K} heads that are drawn at random. "
        "Another leaves every head alone, and gives each run of parentheses a token bias, chosen on other prompts. "
        "That moves only the prior. We also check each method's cost, in perplexity.",
        question="Which gets more test prompts right: the ranked heads, or the token biases?",
        options=options,
        answer=options[1 + lead],
        result=f"Token biases get {biased.steered.mean:.1%} right, and the ranked heads {ranked.steered.mean:.1%}. "
        f"Random heads get {random['accuracy'].mean():.1%}, and the unsteered model {ranked.unsteered.mean:.1%}.",
        figures=[
            Figure(
                f"How often the model is right. Random heads are the average of {DRAWS['test']} different sets.",
                partial(accuracy_by_depth, tables),
            )
        ],
        detail=" ".join([meaning, *costs]),
        why="What could each of the two controls rule out?",
        because=f"Random heads test whether any push would do. Token biases test whether moving the prior is "
        f"enough. {meaning}",
    )


@derived
def connections(setup: Setup) -> Derivation[Step]:
    idea = (
        "Heads do not work alone: later parts read what earlier ones wrote. If a few edges were the whole story, we "
        "could cut all the others and the model would still tell the depths apart. We try that on a more varied "
        "task, “Counting brackets”, where each prompt has a twin that has one parenthesis fewer open."
    )
    found = yield from _circuit(setup.on_task(load_task(_CIRCUIT_TASK, setup.seed)))
    if isinstance(found, str):
        return Step(terms=("edge", "circuit"), idea=idea, result=f"That cannot be done on this model. {found}")
    kept = found.faithfulness[found.readable]
    options = ["Under a fifth of it", "A good part of it", "Most or all of it"]
    edges = found.largest(len(found.real))
    names = [f"{edge.source} → {node_of(str(edge.destination))}" for edge in edges.itertuples()]
    labels = [name.replace(EMBED, "prompt") for name in names]
    size = found.faithful_from
    if is_faithful(kept):
        verdict = "So these few are a circuit."
    elif size:
        verdict = f"So they are not a circuit. It takes {size:,} edges to keep {found.faithfulness[size]:.0%}."
    else:
        verdict = f"So they are not a circuit, and nor is any set that we tried, up to {max(found.faithfulness):,}."
    return Step(
        terms=("edge", "circuit"),
        idea=idea,
        question=f"We keep the {found.readable} strongest of the {found.total_edges:,} edges. How much of the "
        "difference in margin between a prompt and its twin is left?",
        options=options,
        answer=option_for(kept, [0.2, FAITHFUL_LOW], options),
        result=f"The {found.readable} strongest edges keep {round(100 * kept)}% of it. {verdict}",
        figures=[
            Figure(
                "The strongest edges, from the part that writes to the part that reads. Blue ones help the right "
                "answer, and orange ones work against it.",
                partial(signed_bars, "strongest-edges", labels, edges, "real", "Margin lost if cut"),
                found.provenance,
            ),
            Figure(
                "How much is left as more edges are kept. Only a set in the grey band is faithful to the whole "
                "model, and so a circuit.",
                partial(faithfulness_curve, found.curve, found.readable),
                found.provenance,
            ),
        ],
        link=Link("See the edges drawn on the Circuit page", "circuit", {"task": _CIRCUIT_TASK}),
        why="Why is a drawing of the strongest edges not yet an explanation?",
        because="An edge can matter without being enough. Only cutting all the others shows whether the drawn ones "
        f"do the job. Here they keep {round(100 * kept)}%. {verdict}",
    )


def _circuit(counting: Setup) -> Derivation[Circuit | str]:
    """The circuit, or why there is none. The quick checks come first, since a refusal by `circuit` is not stored."""
    try:
        graph_of(counting)
    except RasteerError:
        return "We cannot cut single edges in models of its family."
    try:
        margins = yield from contrast(counting)
        try:
            margins.require_telling(counting)
        except UnsuitableTaskError:
            return "Even uncut, it does not clearly tell the prompts from their twins."
        found = yield from circuit(counting)
    except RasteerError as error:
        return str(error)
    return found if found.is_measured else "The prompts that were set aside cannot show how much any edges keep."


@derived
def remainder(setup: Setup) -> Derivation[Step]:
    plan = yield from lesson_plan(setup)
    evaluation = yield from evaluate(setup, plan, "test")
    result = yield from mechanism(setup, plan)
    assert result.before
    worst = worst_depth(evaluation.steered)
    before, pair = result.before.pairs[worst.pair], result.pairs[worst.pair]
    options = ["Not much more than half the time", "Clearly more often than not", "Nearly always"]
    reason = _reason(pair)
    return Step(
        idea=f"Go back to the model with its top {TOP_K} heads turned up, and to the depth where it does worst: depth "
        f"{worst.depth}. As in step 3, set {quoted(pair.first)} against {quoted(pair.second)}, on the prompts of "
        "those two depths. A model that always gave the same answer would be right half the time.",
        question="Suppose that we take the whole prior away. How often does the model pick the right one of the two?",
        options=options,
        answer=option_for(pair.accuracy_without_prior, [0.65, NEARLY_ALWAYS], options),
        result=f"Without the prior it picks the right one {pair.accuracy_without_prior:.0%} of the time, against "
        f"{pair.accuracy:.0%} with it. {reason}",
        figures=[heaps_figure(result.survey, worst.pair, "Steered"), balance_figure(result.before.survey)],
        detail=f"Before steering, this separation was {before.separation:.2f} and this prior {before.prior:+.2f}. "
        f"The steered model is right on {by_depth(evaluation.after.values())}.",
        why=f"Use the words separation and prior to explain how the model does at depth {worst.depth}.",
        because=reason,
    )


def _reason(pair: AnswerPair) -> str:
    if pair.finding == DOES_NOT_SEPARATE:
        return f"These prompts do not show that it can tell {depths_of(pair)}, so taking a lean away cannot mend it."
    sizes = f"The separation is {pair.separation:.2f}, and the prior {pair.prior:+.2f}"
    overlap = "the heaps overlap, so even without the prior it would make mistakes"
    is_clean = pair.accuracy_without_prior >= NEARLY_ALWAYS
    if pair.finding != OUTWEIGHED:
        return f"{sizes}. Taking the prior away gains nothing clear{'' if is_clean else f': {overlap}'}."
    lean = f"its lean towards {favoured(pair)} {strength(pair)} what it knows"
    return f"{sizes}: {lean}.{'' if is_clean else f' And {overlap}.'}"


def strength(pair: AnswerPair) -> str:
    """What an outweighed pair's prior does to its separation. A smaller prior still tips the closest prompts."""
    return "outweighs" if abs(pair.prior) > pair.separation else "cancels much of"
