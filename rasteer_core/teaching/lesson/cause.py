"""Steps 1 to 5: the model fails, though it counts and holds the depth."""

from functools import partial

import numpy as np

from rasteer_core.analyses.common.query import Derivation, derived
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.explain.figures import probabilities
from rasteer_core.analyses.explain.line import line
from rasteer_core.analyses.explain.prediction import predict
from rasteer_core.analyses.probe.finding import CONFOUNDED, NOT_READABLE, READ_BADLY, READ_WELL
from rasteer_core.analyses.probe.probe import UNTRAINED, probe
from rasteer_core.analyses.probe.readings import OUTPUT
from rasteer_core.analyses.steer.evaluation import outcomes
from rasteer_core.analyses.trace.counterfactuals import Change
from rasteer_core.analyses.trace.routes import Routes
from rasteer_core.analyses.trace.scores import Route
from rasteer_core.analyses.trace.trace import answer, routes
from rasteer_core.intervention import UNSTEERED
from rasteer_core.teaching.challenges import line_routes, what_it_does
from rasteer_core.teaching.lesson.evidence import NEARLY_ALWAYS, at_depths, failures, varied
from rasteer_core.teaching.lesson.figures import accuracy_by_depth, twin_margins
from rasteer_core.teaching.lesson.step import Figure, Link, Step
from rasteer_core.teaching.story import story_prompts
from rasteer_core.text.labels import quoted

_NO_TWIN = "That cannot be done on this model: no twin of this prompt has the same number of tokens."
_HOLDS = {
    READ_BADLY: "The depth is there inside the model, and its read-out reads it badly.",
    READ_WELL: "The model's read-out already reads the depth about as well as a probe can.",
    CONFOUNDED: "A probe does not show that the model has learned the depth: something simpler does as well.",
    NOT_READABLE: "A probe does not find the depth inside the model.",
}


def _first_prompt(setup: Setup) -> str:
    return next(example.prompt for example in setup.task.split("test") if example.answer == "))")


@derived
def next_token(setup: Setup) -> Derivation[Step]:
    prediction = yield from predict(setup, Ask(_first_prompt(setup)))
    said = quoted(prediction.predicted)
    options = [quoted(closers) for closers in setup.task.answers]
    return Step(
        terms=("prompt", "token"),
        idea="A language model continues text. It reads a prompt, gives a probability to every token that it knows, "
        "and says the likeliest. This prompt is a bit of Python code that stops with two parentheses open. A small "
        "number beside a run of parentheses counts them.",
        prompts=[prediction.prompt],
        question="Which token will the model say next?",
        options=[*options, "Something else"],
        answer=said if said in options else "Something else",
        result=what_it_does(prediction),
        figures=[
            Figure(
                "The likeliest next tokens", partial(probabilities, {"Unsteered": prediction.top}, prediction.expected)
            )
        ],
        detail="A run of closing parentheses is a single token. So to close them all at once, the model has to pick "
        "the run of the right length.",
        why="Nobody gave the model a rule for parentheses. How does it choose what to say?",
        because="It says the likeliest token. The probabilities come from what it picked up in training, and nothing "
        "checks them against a rule.",
    )


@derived
def mistake(setup: Setup) -> Derivation[Step]:
    run = yield from outcomes(setup, UNSTEERED, "test")
    options = [f"At depth {depth}" for depth in range(1, len(run.accuracy) + 1)]
    failed = failures(run)
    results = [
        f"At depth {each.depth} it is right on {each.accuracy:.0%}, and when wrong it most often says "
        f"{quoted(each.usual_mistake)}."
        for each in failed
    ]
    moral = f"It fails {at_depths([each.depth for each in failed])}." if failed else "It hardly fails at any depth."
    prompts = yield from story_prompts(setup)
    examples = []
    for prompt in prompts:
        examples.append((yield from _what_follows(setup, prompt)))
    return Step(
        terms=("depth", "test prompts"),
        idea=f"One prompt proves little, so we try {run.table['n'].max()} test prompts at each depth from 1 to "
        f"{len(options)}. They differ only in the number that is printed. The model is right if its next token "
        "closes all the parentheses. Here is one of them.",
        prompts=prompts[:1],
        question=f"Going deeper, where is the model first right on less than {NEARLY_ALWAYS:.0%} of the prompts?",
        options=[*options, "At none of them"],
        answer=options[failed[0].depth - 1] if failed else "At none of them",
        result=" ".join(results) or moral,
        figures=[
            Figure("How often the model is right", partial(accuracy_by_depth, {"Unsteered": run.accuracy.values()}))
        ],
        detail=" ".join(examples),
        why="Give two different reasons why a model might get a depth wrong.",
        because="It may not count at all. Or it may count, and then make poor use of its count. Counting its mistakes "
        "cannot decide between the two.",
        moral=moral,
    )


def _what_follows(setup: Setup, prompt: str) -> Derivation[str]:
    finished = yield from line(setup, prompt)
    prediction = yield from predict(setup, Ask(prompt))
    start = f"After {quoted(prompt.splitlines()[-1])} it says {quoted(prediction.predicted)}"
    if prediction.is_right:
        return f"{start}, which is right."
    if finished.balanced:
        return f"{start}. Left to go on, it closes the rest."
    return f"{start}. Left to go on, it {'writes broken code' if finished.broken else 'leaves some open'}."


def _from_the_outer_bracket(setup: Setup) -> Derivation[Routes | None]:
    ask = Ask(_first_prompt(setup))
    found = yield from line_routes(setup, ask)
    if isinstance(found, str) or not found.brackets:
        return None
    if found.changed[0] == found.brackets[0]:
        return found
    return (yield from routes(setup, ask, Change(bracket=found.brackets[0])))


@derived
def counts(setup: Setup) -> Derivation[Step]:
    terms = ("logit", "margin")
    idea = (
        "Does the model count, or does it go by the length of the line? Take the prompt from step 1, and make a twin "
        "of the same length in which one «(» is another sign. The twin has one parenthesis open, not two."
    )
    found = yield from _from_the_outer_bracket(setup)
    if found is None:
        return Step(terms=terms, idea=idea, result=_NO_TWIN)
    meanings = {
        "It falls": f"So the model counts {found.name(found.changed[0])}.",
        "It hardly moves": f"So here the model ignores {found.name(found.changed[0])}.",
        "It rises": "So the model notices the change, but moves the wrong way.",
    }
    options = list(meanings)
    outcome = options[1 if found.is_ignored else 0 if found.effect > 0 else 2]
    return Step(
        terms=terms,
        idea=idea,
        prompts=[_first_prompt(setup), found.counterfactual],
        question=f"On the twin, what happens to the margin of {quoted(found.expected)} over {quoted(found.rival)}?",
        options=options,
        answer=outcome,
        result=f"{found.contrast} {meanings[outcome]}",
        figures=[Figure("The margin on each of the two", partial(twin_margins, found))],
        why="Why do we swap the «(» for another sign, and not simply delete it?",
        because="Deleting it would also shorten the line. With a swap only one thing differs, so any change in the "
        "margin comes from that.",
    )


@derived
def where(setup: Setup) -> Derivation[Step]:
    terms = ("layer", "route")
    idea = (
        "The next token is chosen from the numbers of the last token alone. But in every layer, each token can read "
        "from the tokens before it. So news of a «(» has to travel to the last token, straight or in several hops. "
        "We compare the prompt with its twin to see which routes carry it."
    )
    found = yield from _from_the_outer_bracket(setup)
    if found is None or found.is_ignored or found.effect < 0:
        ignored = "Step 3 did not show that the model counts that «(», so there is nothing to follow."
        return Step(terms=terms, idea=idea, result=ignored if found else _NO_TWIN)
    last = len(found.tokens) - 1
    outer = found.changed[0]
    helping = found.table[found.table["score"] > 0]
    arriving = helping[(helping["destination"] == last) & (helping["source"] != last)]
    source = int(arriving["source"].iloc[0]) if len(arriving) else outer
    options = [f"Straight from {found.name(outer)}", "By way of the next «(»", "By way of another token"]
    way = 0 if source in found.changed else 1 if source in found.brackets else 2
    gathering = helping[(helping["destination"] == source) & (helping["source"] != source)]
    moral = f"The last token reads {found.name(outer)} for itself."
    if way:
        place = "the inner parenthesis" if way == 1 else found.name(source)
        when = (
            f", around layer {np.average(gathering['layer'], weights=gathering['score']):.0f}" if len(gathering) else ""
        )
        moral = (
            f"The count is mostly gathered at {place}{when}. The last token reads it from there, around layer "
            f"{arriving['layer'].iloc[0]:.0f}."
        )
    checks = []
    for position in dict.fromkeys([outer, source]):
        blocked = yield from answer(setup, found, [Route(position, last)])
        checks.append(
            f"If the last token may not read {found.name(position)}, the margin is {blocked.margin:+.2f} and the model "
            f"says {quoted(blocked.said)}."
        )
    return Step(
        terms=terms,
        idea=idea,
        prompts=[_first_prompt(setup)],
        question=f"How does the last token mostly learn about {found.name(outer)}?",
        options=options,
        answer=options[way],
        result=moral,
        routes=found,
        detail="Each arc is a route. A wider arc matters more, and a higher one acts in a later layer. Where a part is "
        "named, L9H10 means reader number 10 in layer 9. "
        f"The arcs are estimates, so we check them against the real margin of {found.margin:+.2f}. {' '.join(checks)}",
        link=Link("Try other routes, on Circuit", "circuit", {"prompt": _first_prompt(setup), "bracket": outer}),
        why="Draw the strongest routes over the prompt. Where is the count made?",
        because=f"{moral} {found.sentence}",
        moral=moral,
    )


@derived
def knowing(setup: Setup) -> Derivation[Step]:
    other = varied(setup)
    found = yield from probe(other)
    best = found.trained.best
    options = ["Clearly better than the model's own answer", "About as well, or worse"]
    checks = f"As a check, a probe that sees only the line's length gets {found.length:.0%}."
    if UNTRAINED in found.controls:
        checks += (
            f" On a model that has learned nothing, a probe still gets {found.controls[UNTRAINED].accuracy:.0%} from "
            "the tokens alone. So that is the score to beat."
        )
    by_depth = found.by_class.sort_values("class", key=lambda names: names.str.len())
    series = {"The model's answer": by_depth["output"], "The probe": by_depth["accuracy"]}
    return Step(
        terms=("read-out", "probe"),
        idea="A wrong answer can have two causes. The last token's numbers may not hold the depth. Or they hold it, "
        "and the read-out reads them badly. So we train a probe to name the depth from those numbers. We use more "
        "varied lines like this one, whose length does not give the depth away.",
        prompts=[other.task.split("test")[-1].prompt],
        question="How well does the probe name the depth, on lines that it has not seen?",
        options=options,
        answer=options[not best.beats(found.controls[OUTPUT])],
        result=f"After layer {found.layer}, the probe is right on {best.accuracy:.0%} of the lines, and the model's "
        f"own answer on {found.output:.0%}. {_HOLDS[found.finding]}",
        figures=[
            Figure(
                "How often each names the right depth, on the varied lines",
                partial(accuracy_by_depth, series),
                "The model's answer is the run of closing parentheses that it likes best.",
                found.provenance,
            )
        ],
        detail=f"{checks} A probe shows what is there to be read, and not what the model uses.",
        why="Would you mend the layers or the read-out? Why?",
        because=_HOLDS[found.finding]
        + (
            " So the read-out is the place to mend."
            if found.finding == READ_BADLY
            else " So nothing here points to the read-out."
        ),
        moral=_HOLDS[found.finding],
    )
