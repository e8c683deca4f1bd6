"""Step 9: whoever knows how the model counts can predict how to fool it."""

from rasteer_core.analyses.common.query import Derivation, derived, gather
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.explain.prediction import predict
from rasteer_core.teaching.challenges import (
    CHALLENGES,
    DECOY_LINE,
    line_routes,
    miscount,
    solution,
    what_it_does,
    without_decoys,
)
from rasteer_core.teaching.lesson.step import Step
from rasteer_core.text.labels import quoted


@derived
def decoys(setup: Setup) -> Derivation[Step]:
    fooled = yield from predict(setup, Ask(DECOY_LINE))
    plain = yield from predict(setup, Ask(without_decoys(DECOY_LINE)))
    found = yield from line_routes(setup, Ask(DECOY_LINE))
    options = ["It closes one, as it should", "It closes more than one", "It closes none yet"]
    off = miscount(fooled)
    if off and miscount(plain) == 0:
        moral = "It can be fooled: it counts a «(» inside a string as if it were open."
    elif off:
        moral = "Our line with decoys trips it up, but it is not right without them either."
    else:
        moral = "Our line with decoys does not make it close too many."
    verdict = ", which is right" if miscount(plain) == 0 else ""
    solutions = yield from gather(*(solution(setup, challenge) for challenge in CHALLENGES))
    return Step(
        terms=("decoy",),
        idea="If you know how a model counts, you can predict a mistake that you have never seen. In this line only "
        "the first «(» is really open. The other two are decoys, in a string. Think back to step 4: did anything "
        "there check what a «(» is for?",
        prompts=[DECOY_LINE],
        question="What does the model do next, with no fix?",
        options=options,
        answer=options[2 if off is None else min(off, 1)],
        result=f"{what_it_does(fooled)} With «-» for each decoy it says {quoted(plain.predicted)}{verdict}. {moral}",
        routes=None if isinstance(found, str) else found,
        solutions=solutions,
        why="Write a line for each challenge, and your prediction, before you try it.",
        because="A line counts only if the model gets it right once the trick is taken out.",
        moral=moral + " A long way after the last «(» can make it lose count." * bool(solutions[-1]),
    )
