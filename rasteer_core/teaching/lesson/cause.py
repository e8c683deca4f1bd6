"""Steps 1 to 4: what the model does, where it fails, and what inside it makes it fail."""

from functools import partial

import pandas as pd

from rasteer_core.analyses.common.query import Derivation, derived
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.explain.figures import probabilities
from rasteer_core.analyses.explain.line import line
from rasteer_core.analyses.explain.prediction import predict
from rasteer_core.analyses.mechanism.mechanism import REST, Mechanism, mechanism, top_heads
from rasteer_core.analyses.mechanism.separation import DOES_NOT_SEPARATE, OUTWEIGHED, AnswerPair
from rasteer_core.analyses.scan.scan import scan
from rasteer_core.analyses.steer.evaluation import opening_example, outcomes
from rasteer_core.drawing.style import signed_bars
from rasteer_core.intervention import UNSTEERED
from rasteer_core.teaching.lesson.evidence import (
    NEARLY_ALWAYS,
    by_depth,
    depths_of,
    favoured,
    heaps_figure,
    worst_depth,
)
from rasteer_core.teaching.lesson.figures import accuracy_by_depth
from rasteer_core.teaching.lesson.step import Figure, Step, option_for
from rasteer_core.teaching.story import story_prompts
from rasteer_core.text.labels import listed, quoted, token_label

# An untrained network reaches about this AUC, since deeper prompts are longer too.
_AUC_WITHOUT_LEARNING = 0.75
# A head is named if it carries this share of the separation.
_LEAST_CARRIED = 0.05
_BARS, _NAMED = 6, 3


@derived
def next_token(setup: Setup) -> Derivation[Step]:
    example = next(example for example in setup.task.split("test") if example.answer == "))")
    prediction = yield from predict(setup, Ask(example.prompt))
    said = quoted(prediction.predicted)
    options = [quoted(answer) for answer in setup.task.answers]
    verdict = "That closes both" if prediction.predicted == example.answer else f"{quoted(example.answer)} closes both"
    return Step(
        terms=("prompt", "token", "logit"),
        idea="A language model continues text. It reads a prompt, gives a logit to every token that it knows, and "
        "says the highest. This prompt is a bit of Python code that stops with two parentheses open. A small "
        "number beside a run of parentheses counts them.",
        prompt=example.prompt,
        question="Which token will the model say next?",
        options=[*options, "Something else"],
        answer=said if said in options else "Something else",
        result=f"The model says {said}, and gives it a probability of {prediction.top[0][2]:.1%}. {verdict} "
        "parentheses.",
        figures=[
            Figure(
                "The tokens with the highest logits. A higher logit means a higher probability.",
                partial(probabilities, {"Unsteered": prediction.top}, prediction.expected),
            )
        ],
        detail="A run of closing parentheses is a single token. So to close them all at once, the model has to pick "
        "the run of the right length.",
        why="Nobody gave the model a rule for parentheses. How does it choose what to say?",
        because="It gives every token a logit, and says the one with the highest. The logits come from what it "
        "picked up in training, and nothing checks them against a rule.",
    )


@derived
def mistake(setup: Setup) -> Derivation[Step]:
    run = yield from outcomes(setup, UNSTEERED, "test")
    accuracy = list(run.accuracy.values())
    options = [f"At depth {depth}" for depth in range(1, len(accuracy) + 1)]
    failing = [option for option, share in zip(options, accuracy, strict=True) if share < NEARLY_ALWAYS]
    worst = worst_depth(run)
    usually = ""
    if worst.usual_mistake is not None:
        usually = f" When it is wrong at depth {worst.depth}, it most often says {quoted(worst.usual_mistake)}."
    examples = []
    for prompt in (yield from story_prompts(setup)):
        examples.append((yield from _what_follows(setup, prompt)))
    return Step(
        terms=("depth", "test prompts"),
        idea=f"One prompt proves little, so we try {run.table['n'].max()} test prompts at each depth from 1 to "
        f"{len(accuracy)}. They differ only in the number that is printed. The model is right if its next token "
        "closes all the parentheses. Here is one of them.",
        prompt=(yield from opening_example(setup)).prompt,
        question=f"Going deeper, where is the model first right on less than {NEARLY_ALWAYS:.0%} of the prompts?",
        options=[*options, "At none of them"],
        answer=failing[0] if failing else "At none of them",
        result=f"It is right on {by_depth(accuracy)}.{usually}",
        figures=[Figure("How often the model is right.", partial(accuracy_by_depth, {"Unsteered": run.table}))],
        detail=" ".join(examples),
        why="Give two different reasons why a model might get a depth wrong.",
        because="It may be unable to tell the depths apart. Or it may tell them apart, and something else may "
        "overrule that. Counting mistakes cannot decide between the two, so the next step looks at the logits.",
    )


def _what_follows(setup: Setup, prompt: str) -> Derivation[str]:
    finished = yield from line(setup, prompt)
    prediction = yield from predict(setup, Ask(prompt))
    start = f"After {quoted(prompt.splitlines()[-1])} it says {quoted(prediction.predicted)}"
    if prediction.is_right:
        return f"{start}, which is right."
    if finished.balanced:
        return f"{start}, and closes the rest if it may go on: it is only late."
    return f"{start}, and {'the code stays broken' if finished.broken else 'some stay open'} if it may go on."


@derived
def knowing(setup: Setup) -> Derivation[Step]:
    result = yield from mechanism(setup)
    pair = result.pairs[result.leading]
    deeper, shallower = len(pair.first), len(pair.second)
    options = ["No more than chance: it cannot tell them apart", "More often than not", "Nearly always"]
    separates = pair.finding != DOES_NOT_SEPARATE
    return Step(
        terms=("margin",),
        idea=f"A wrong answer need not mean that the model knows nothing. Take the prompts of depth {deeper} and of "
        f"depth {shallower}. On each, measure the margin of {quoted(pair.first)} over {quoted(pair.second)}: above 0 "
        "the model prefers the longer run, and below 0 the shorter. If it cannot tell the two depths apart, their "
        "margins will be all mixed up.",
        question=f"Draw one prompt of each depth. How often does the one of depth {deeper} get the higher margin?",
        options=options,
        answer=option_for(pair.auc, [NEARLY_ALWAYS], options[1:]) if separates else options[0],
        result_terms=("separation", "prior"),
        result=f"It does in {pair.auc:.1%} of draws. {_knowledge(pair)}",
        figures=[heaps_figure(result.survey, result.leading)],
        detail=f"On average the margin is the prior plus the separation at depth {deeper} ({pair.prior:+.2f} and "
        f"{pair.separation:+.2f} make {pair.prior + pair.separation:+.2f}), and the prior minus the separation at "
        f"depth {shallower}. Think of a thermometer that always reads too low: it can tell which day is "
        "warmer, and still get every temperature wrong.",
        why="Drag the prior away. What changes in the picture, what does not, and what does that show?",
        because=f"Both heaps move alike, and the gap between them stays. The right one of the two answers is picked "
        f"{pair.accuracy:.0%} of the time before, and {pair.accuracy_without_prior:.0%} after. "
        + (
            "Nothing was taught, so the model could already tell them apart: its lean hid that."
            if pair.finding == OUTWEIGHED
            else "That is no clear gain, so the prior is not what holds it back here."
        ),
    )


def _knowledge(pair: AnswerPair) -> str:
    if pair.finding == DOES_NOT_SEPARATE:
        return f"So these prompts do not show that the model can tell {depths_of(pair)}."
    tells = f"So the model can tell {depths_of(pair)}"
    if pair.auc < _AUC_WITHOUT_LEARNING:
        tells += ", though so weakly that the prompts' lengths alone might explain it"
    if pair.finding != OUTWEIGHED:
        return f"{tells}. It picks the right one of the two answers {pair.accuracy:.0%} of the time."
    return (
        f"{tells}. But on both it leans towards {favoured(pair)}, so it picks the right one of the two only "
        f"{pair.accuracy:.0%} of the time. Without that lean, its prior, it would be {pair.accuracy_without_prior:.0%}."
    )


def carriers(result: Mechanism) -> pd.DataFrame:
    """The heads that real forwards showed to carry a fair share of the leading pair's separation, largest first."""
    if result.carrying is None or result.pairs[result.leading].finding == DOES_NOT_SEPARATE:
        return pd.DataFrame({"name": [], "real_carries": []})
    table = result.parts_of(result.leading)
    least = _LEAST_CARRIED * abs(result.carrying.separation[result.leading])
    return table[table["real_carries"] >= least].nlargest(_BARS, "real_carries")[["name", "real_carries"]]


@derived
def parts(setup: Setup) -> Derivation[Step]:
    result = yield from mechanism(setup, UNSTEERED, None, top_heads((yield from scan(setup)).rank()))
    pair = result.pairs[result.leading]
    table = result.parts_of(result.leading).replace({"name": {REST: "built-in numbers"}})
    writers = table.loc[table["prior"].abs().nlargest(_BARS).index, ["name", "prior"]].sort_values("prior")
    strongest = table.loc[(table["prior"] * pair.prior).nlargest(_NAMED).index]
    strongest = strongest[strongest["prior"] * pair.prior >= 0]
    options = ["A head", "An MLP", "Its built-in numbers"]
    first = strongest["name"].iloc[0]
    pushes = listed([f"{part.name} ({part.prior:+.2f})" for part in strongest.itertuples()])
    heads = carriers(result)
    across = f"◀ {token_label(pair.second)}  ·  logits  ·  {token_label(pair.first)} ▶"
    figures = [
        Figure(
            "The largest parts of the prior, each pushing towards one answer.",
            partial(signed_bars, "parts-of-the-prior", list(writers["name"]), writers, "prior", across),
        )
    ]
    if len(heads):
        bars = partial(signed_bars, "carriers", list(heads["name"]), heads, "real_carries", "Separation lost")
        figures.append(Figure("Of the heads that were frozen in turn, these carry most.", bars))
    return Step(
        terms=("layer", "head", "MLP", "residual stream"),
        shows_model=True,
        idea="Every head and MLP adds to one sum. So do some built-in numbers, which training fixed and which take no "
        "notice of the brackets. We can read off how much each adds to the prior.",
        question=f"The prior leans towards {favoured(pair)}. What pushes hardest that way?",
        options=options,
        answer=options[0 if first.startswith("L") else 1 if first.startswith("MLP") else 2],
        result_terms=("carries", "embedding"),
        result=f"The hardest pushes towards {favoured(pair)} come from {pushes}. {_carried(result, heads)}",
        figures=figures,
        detail=f"With all the other parts, which push both ways, the prior comes to {pair.prior:+.2f}. "
        "Other pages call the built-in numbers the embedding and biases.",
        why="How can one model both know the answer and say another?",
        because="Its logits are a sum of many parts. What follows the prompt and what does not are simply added, so "
        f"a push that is the same on every prompt can outvote the rest. Here the hardest is that of {first}.",
    )


def _carried(result: Mechanism, heads: pd.DataFrame) -> str:
    pair = result.pairs[result.leading]
    if pair.finding == DOES_NOT_SEPARATE:
        return "Step 3 found no clear separation, so no head can be credited with it."
    if result.carrying is None:
        return "There was too little memory to find which heads tell the depths apart."
    if heads.empty:
        return f"No head that we tried carries {_LEAST_CARRIED:.0%} of the separation alone."
    named = listed([f"{head.name} ({head.real_carries:.2f})" for head in heads.head(_NAMED).itertuples()])
    return f"The largest shares of the separation, which tells {depths_of(pair)}, are carried by {named}."
