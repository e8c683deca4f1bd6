"""The last step: the answer in one plain sentence, then the story, and where to show it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from rasteer_core.analyses.common.query import Derivation
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.mechanism.survey import survey
from rasteer_core.analyses.probe.finding import READ_BADLY
from rasteer_core.analyses.probe.probe import probe
from rasteer_core.analyses.steer.evaluation import outcomes
from rasteer_core.intervention import UNSTEERED
from rasteer_core.teaching.lesson.evidence import SCALE, TOP_K, failures, model_title, varied
from rasteer_core.teaching.lesson.figures import separation_against_prior
from rasteer_core.teaching.lesson.step import Figure, Link, Step
from rasteer_core.teaching.story import story_prompts


@dataclass(frozen=True)
class Conclusion:
    headline: str
    # A point for each part of the story.
    points: Sequence[str]
    figures: Sequence[Figure]
    links: Sequence[Link]


def headline(model: str, fails: bool, finding: str) -> str:
    if not fails:
        return f"{model} closes these parentheses rightly."
    if finding == READ_BADLY:
        return f"{model} keeps count of its parentheses, but reads its own count badly."
    return f"{model} gets parentheses wrong, and these tests do not show that it knows better."


def conclusion(setup: Setup, steps: Sequence[Step]) -> Derivation[Conclusion]:
    failed = failures((yield from outcomes(setup, UNSTEERED, "test")))
    pairs = (yield from survey(setup)).pairs
    finding = (yield from probe(varied(setup))).finding
    prompt = (yield from story_prompts(setup))[0]
    by_depth = {f"Depth {len(pair.first)}<br>against {len(pair.second)}": pair for pair in pairs}
    on_test = {"prompt": prompt, "split": "test"}
    return Conclusion(
        headline(model_title(setup), bool(failed), finding),
        [step.moral for step in steps if step.moral],
        [
            Figure(
                "Unsteered: the separation against the prior",
                partial(separation_against_prior, by_depth),
                "Up is towards more parentheses, and down towards fewer. The two bars add up to the average margin "
                "at the greater depth. Where they cancel, the model gets about half of those prompts right.",
            )
        ],
        [
            Link("Who writes the prior, on Mechanism", "mechanism", {"pair": failed[0].pair + 1 if failed else None}),
            Link("One prompt taken apart, on Explain", "explain", {"prompt": prompt}),
            Link("Try to mend it, on Steer", "steer", on_test | {"k": TOP_K, "scale": SCALE}),
            Link("The new read-out, on Steer", "steer", on_test | {"readout": 1.0, "remedy": "readout"}),
        ],
    )
