"""Why does the model close the wrong number of parentheses? Nine predictions, and then the conclusion.

Every number comes from the model at hand, and so does every claim: no sentence assumes that it is GPT-2.
"""

from collections.abc import Callable
from dataclasses import dataclass

from rasteer_core.analyses.common.query import Derivation, Query, derived
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.engine.progress import steps
from rasteer_core.teaching.lesson import cause, remedy
from rasteer_core.teaching.lesson.conclusion import Conclusion, conclusion
from rasteer_core.teaching.lesson.step import Step


@dataclass(frozen=True)
class Topic:
    title: str
    step: Callable[[Setup], Query[Step]]
    # For the teacher: what a student can do afterwards, and how long to allow.
    goal: str
    minutes: int


# Links name a step by its number, so the ranking, steering and the controls stay at 5, 6 and 7.
LESSON = (
    Topic("What a language model does", cause.next_token, "Say that a model scores tokens and picks the highest.", 4),
    Topic("The mistake", cause.mistake, "Describe the failure by depth, from many prompts and not from one.", 4),
    Topic("Does it know better?", cause.knowing, "Tell what a model knows (separation) from its lean (prior).", 8),
    Topic(
        "Who tells depths apart, and who leans", cause.parts, "Name the parts of a model, and trace both to them.", 6
    ),
    Topic("The paper's ranking", remedy.ranking, "Explain how a head is judged alone.", 4),
    Topic("Steering", remedy.steering, "Change a running model, and say what the change acted on.", 7),
    Topic("The controls", remedy.controls, "Set a gain against chance, a simpler method and its cost.", 5),
    Topic("How the heads connect", remedy.connections, "Test an explanation by cutting away all else.", 4),
    Topic("What is still wrong?", remedy.remainder, "Explain a failure by the sizes of separation and prior.", 6),
)
CONCLUSION_MINUTES = 7


@dataclass(frozen=True)
class Lesson:
    steps: list[Step]
    conclusion: Conclusion


@derived
def whole_lesson(setup: Setup) -> Derivation[Lesson]:
    worked = []
    for topic in steps("Working through the lesson", LESSON):
        worked.append((yield from topic.step(setup)))
    return Lesson(worked, (yield from conclusion(setup)))
