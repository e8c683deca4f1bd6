"""The story in two acts: a mistake that is one only by the paper's rule, and then a line that is really broken."""

from rasteer_core.analyses.common.query import Derivation, derived
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.explain.line import FinishedLine, has_open_brackets, line
from rasteer_core.analyses.explain.prediction import Prediction
from rasteer_core.analyses.steer.evaluation import evaluate, opening_example
from rasteer_core.intervention import UNSTEERED
from rasteer_core.method.judge import LATE, bracket_outcome

# Offered on Explain, beside the task's own.
EXAMPLE_PROMPTS = ("f([g(1", "total = sum(len(str(x", "data = {'a': [1, (2, 3", "print(str(str(str(str(42")
# Test prompts of each sub-task among which the second act's is looked for.
_SEARCHED = 12


def line_story(unsteered: Prediction, finished: FinishedLine | None) -> str:
    """What the line adds to a mistake, where the closers were what was expected."""
    if unsteered.is_right is not False or finished is None or not unsteered.expects_closers:
        return ""
    if bracket_outcome(False, finished.balanced) == LATE:
        return f"Unsteered, it goes on {finished.ending}: it is late, which is a mistake only by the paper's rule."
    return f"Unsteered, it goes on {finished.ending}: this line is really broken." if finished.broken else ""


@derived
def broken_prompts(setup: Setup) -> Derivation[list[str]]:
    """A mistake whose line is broken, or nothing.

    It is the nearest miss in the hardest sub-task: beyond top-k if any is, and the likeliest to yield to token biases.
    """
    run = yield from evaluate(setup, UNSTEERED, "test", _SEARCHED)
    wrong = run.prompts.query("not before").assign(ease=lambda rows: rows["subtask"].map(run.before))
    for prompt in wrong.sort_values(["ease", "margin_before"], ascending=[True, False])["prompt"]:
        if has_open_brackets(prompt) and (yield from line(setup, prompt)).broken:
            return [prompt]
    return []


@derived
def story_prompts(setup: Setup) -> Derivation[list[str]]:
    return list(dict.fromkeys([(yield from opening_example(setup)).prompt, *(yield from broken_prompts(setup))]))
