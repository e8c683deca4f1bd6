"""Three forced choices from the circuits literature, on model-written templates and word lists.

`ioi` follows Wang et al. (arXiv:2211.00593), and `greater-than` Hanna et al. (arXiv:2305.00586).
"""

import random
from collections.abc import Callable
from functools import partial

from rasteer_core.tasks.task import Example, Task, splits_in_order

# Train, dev and test rows in each sub-task.
_SIZES = (100, 50, 50)

_NAMES = (
    "Alice Anna Ben Brian Carl Dan David Emma Eric Frank George Grace Harry Helen Jack James Jane Kate Kevin Laura "
    "Lisa Lucy Mark Martin Mary Paul Peter Rachel Ruth Sam Sarah Simon Susan Tom"
)
_PLACES = "market library station harbor museum bakery garden theater office beach"
_THINGS = "ticket letter basket key book coin map sandwich pencil blanket"
_MEETINGS = (
    "When {} and {} reached the {place}, {} handed a {thing} to",
    "After {} and {} left the {place}, {} gave a {thing} to",
    "While {} and {} were waiting at the {place}, {} passed a {thing} to",
    "Then, {} and {} walked to the {place}, and {} offered a {thing} to",
)
_EVENTS = "war siege famine voyage dispute drought truce reign feud revolt alliance plague trial exile blockade treaty"
_SPANS = (
    "The {} lasted from the year {} to the year {}",
    "The {} went on from the year {} until the year {}",
    "The {} ran from the year {} to the year {}",
)
_NOUNS = "pilot farmer teacher author doctor singer painter driver lawyer student banker nurse guard dancer clerk"
_LINKS = "near behind beside with"
_VERBS = ((" is", " are"), (" was", " were"), (" has", " have"), (" does", " do"))

# A prompt, its counterfactual, and its right and wrong answers.
Draw = tuple[str, str, list[str], list[str]]


def _task(name: str, seed: int, draws: dict[str, Callable[[random.Random], Draw]]) -> Task:
    rng = random.Random(seed)
    seen = set()
    examples = []
    for split in splits_in_order(_SIZES):
        for subtask, draw in draws.items():
            while (drawn := draw(rng))[0] in seen:
                pass
            prompt, other, right, wrong = drawn
            seen.add(prompt)
            examples.append(Example(prompt, right[0], subtask, split, (other, ""), tuple(right[1:]), tuple(wrong)))
    return Task(name, tuple(examples))


def ioi_task(seed: int) -> Task:
    """The answer is the name that is not repeated. The counterfactual repeats the other one."""

    def draw(rng: random.Random, receiver_first: bool) -> Draw:
        receiver, giver = rng.sample(_NAMES.split(), 2)
        pair = (receiver, giver) if receiver_first else (giver, receiver)
        meeting = rng.choice(_MEETINGS)
        words = {"place": rng.choice(_PLACES.split()), "thing": rng.choice(_THINGS.split())}
        prompt, other = (meeting.format(*pair, name, **words) for name in (giver, receiver))
        return prompt, other, [f" {receiver}"], [f" {giver}"]

    return _task("ioi", seed, {"ABBA": partial(draw, receiver_first=True), "BABA": partial(draw, receiver_first=False)})


def greater_than_task(seed: int) -> Task:
    """Any later year is right. The counterfactual starts in the year 01, after which nearly any would be."""

    def draw(rng: random.Random, starts: range) -> Draw:
        span = rng.choice(_SPANS)
        event = rng.choice(_EVENTS.split())
        century = rng.randint(11, 17)
        # Tokenizers tend to have a token of their own for a round year.
        start = rng.choice([year for year in starts if year % 10])
        prompt, other = (span.format(event, f"{century}{year:02}", century) for year in (start, 1))
        return prompt, other, [f"{y:02}" for y in range(start + 1, 100)], [f"{y:02}" for y in range(start, 0, -1)]

    halves = {"early start": range(2, 50), "late start": range(51, 99)}
    return _task("greater-than", seed, {name: partial(draw, starts=own) for name, own in halves.items()})


def verb_choice_task(seed: int) -> Task:
    """The verb agrees with the subject, past another noun. The counterfactual changes the subject's number."""

    def draw(rng: random.Random, plural: bool) -> Draw:
        subject, between = rng.sample(_NOUNS.split(), 2)
        phrase = f"{rng.choice(_LINKS.split())} the {between}{rng.choice(['', 's'])}"
        verbs = rng.choice(_VERBS)
        prompt, other = (f"The {subject}{'s' * number} {phrase}" for number in (plural, not plural))
        return prompt, other, [verbs[plural]], [verbs[not plural]]

    return _task("verb-choice", seed, {"singular": partial(draw, plural=False), "plural": partial(draw, plural=True)})
