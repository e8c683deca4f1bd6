"""Why does the model close the wrong number of parentheses? Nine predictions, and then the conclusion.

Every number comes from the model at hand, and so does every claim: no sentence assumes that it is GPT-2.
"""

from collections.abc import Callable
from dataclasses import dataclass

from rasteer_core.analyses.common.query import Derivation, Query, derived
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.engine.progress import steps
from rasteer_core.teaching.lesson import breaking, cause, remedy
from rasteer_core.teaching.lesson.conclusion import Conclusion, conclusion
from rasteer_core.teaching.lesson.step import Step


@dataclass(frozen=True)
class Topic:
    title: str
    step: Callable[[Setup], Query[Step]]
    # For the teacher: what a student can do afterwards, and how long to allow.
    goal: str
    minutes: int


# Links name a step by its number, so steering stays at 6. A title asks, since its answer depends on the model.
LESSON = (
    Topic("What a language model does", cause.next_token, "Say that a model picks the likeliest next token.", 3),
    Topic("Where does it fail?", cause.mistake, "Describe the failure by depth, from many prompts.", 4),
    Topic("Does it count?", cause.counts, "Test a cause by changing one thing alone.", 4),
    Topic("Where does it count?", cause.where, "Follow the count from token to token.", 7),
    Topic("Does it know the depth?", cause.knowing, "Tell what a model holds from what it says.", 6),
    Topic("The paper's fix", remedy.steering, "Change a running model, and set the gain against chance.", 5),
    Topic("What did that fix change?", remedy.lean, "Explain a failure by its separation and its prior.", 7),
    Topic("Is there a better fix?", remedy.better_fix, "Compare fixes by their gain and their cost.", 5),
    Topic("Now break it", breaking.decoys, "Predict a new failure from the mechanism, and produce it.", 10),
)
CONCLUSION_MINUTES = 4
# Steps that need no term from the others.
SHORT_LESSON = (1, 2, 3, 4, 9)


@dataclass(frozen=True)
class Lesson:
    steps: list[Step]
    conclusion: Conclusion


@derived
def whole_lesson(setup: Setup) -> Derivation[Lesson]:
    worked = []
    for topic in steps("Working through the lesson", LESSON):
        worked.append((yield from topic.step(setup)))
    return Lesson(worked, (yield from conclusion(setup, worked)))
