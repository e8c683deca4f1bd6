"""The lesson's words: true of whatever model it is given, and in an order that a newcomer can follow."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from rasteer_core import Study
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.mechanism.separation import DOES_NOT_SEPARATE, OUTWEIGHED, SEPARATES, AnswerPair
from rasteer_core.analyses.probe.finding import CONFOUNDED, READ_BADLY
from rasteer_core.analyses.steer.evaluation import Outcomes
from rasteer_core.analyses.trace.routes import Routes
from rasteer_core.drawing.adapting import panels_across
from rasteer_core.method.intervals import clear_change
from rasteer_core.study import setup_of
from rasteer_core.teaching.challenges import DECOY_LINE, line_routes, without_distance
from rasteer_core.teaching.glossary import GISTS
from rasteer_core.teaching.lesson import SHORT_LESSON, breaking, cause, remedy, whole_lesson
from rasteer_core.teaching.lesson.conclusion import headline
from rasteer_core.teaching.lesson.evidence import Failure, at_depths, failures, why_it_fails
from rasteer_core.teaching.printables import answer_key, worksheet
from rasteer_core.text.documents import with_chips
from tests.teaching.small import shrink_the_lesson
from tests.tiny import given

DEEPEST = AnswerPair("))))", ")))", 0.26, -1.85, 0.85, 0.8, 0.9, 0.5, 0.76, OUTWEIGHED)
# These are used in their everyday sense.
EVERYDAY = {"line", "accuracy", "bias", "late"}


def run_of(*said):
    """A run with one list of what was said for each depth."""
    depths = np.array([depth for depth, texts in enumerate(said) for _ in texts])
    texts = [text for each in said for text in each]
    correct = np.array([text == ")" * (depth + 1) for text, depth in zip(texts, depths, strict=True)])
    return Outcomes(
        [f"{depth}-paren" for depth in (1, 2, 3, 4)], np.arange(len(texts)), depths, correct, correct, texts, []
    )


@pytest.mark.parametrize(
    ("said", "failed"),
    [
        (([")"], ["))"], ["))"], [")))"]), [Failure(3, 0, "))", 1), Failure(4, 0, ")))", 2)]),
        (([")"], [")))"], [")))"], ["))))"]), [Failure(2, 0, ")))", 1)]),
        (([")"], [")"], [")))"], ["))))"]), [Failure(2, 0, ")", 0)]),
        (([","], ["))"], [")))"], ["))))"]), [Failure(1, 0, ",", 0)]),
        (([")"], ["))"], [")))"], ["))))"]), []),
    ],
)
def test_a_failing_depth_is_set_against_the_neighbour_that_it_is_mistaken_for(said, failed):
    assert failures(run_of(*said)) == failed


def test_one_method_beats_another_only_by_a_sign_test():
    def right_on(count):
        return run_of([")"] * count + [","] * (10 - count), [], [], []).correct

    assert [clear_change(right_on(2), right_on(count)) for count in (10, 5)] == [1, 0]
    assert clear_change(right_on(10), right_on(2)) == -1


@pytest.mark.parametrize(
    ("mistake", "pair", "words"),
    [
        (")))", {}, "prior of -1.85 outweighs a separation of 0.26"),
        (")))", {"prior": -0.25}, "about cancels"),
        (")))", {"prior": -0.1}, "cancels part of"),
        (")))", {"prior": 1.85}, "does not explain"),
        (")))", {"finding": SEPARATES}, "does not explain"),
        (")))", {"finding": DOES_NOT_SEPARATE}, "do not show"),
        (",", {}, "no miscount"),
    ],
)
def test_the_prior_is_blamed_only_where_it_is_to_blame(mistake, pair, words):
    sentence = why_it_fails(Failure(4, 0, mistake, 2), DEEPEST._replace(**pair))
    assert words in sentence
    assert ("because" in sentence) == ("cancels" in words or "outweighs" in words)


def test_a_model_is_said_to_know_only_what_the_probe_shows():
    assert "keeps count" in headline("M", True, READ_BADLY)
    assert "do not show" in headline("M", True, CONFOUNDED)
    assert "rightly" in headline("M", False, READ_BADLY)


def test_only_an_unbroken_run_of_depths_is_given_by_its_ends():
    assert [*map(at_depths, ([4], [2, 3, 4], [1, 3, 4]))] == ["at depth 4", "at depths 2 to 4", "at depths 1, 3 and 4"]


@pytest.mark.parametrize(
    ("source", "effect", "counts", "way", "words"),
    [
        (0, 3.0, "It falls", "Straight from", "for itself"),
        (1, 3.0, "It falls", "By way of the next", "the inner parenthesis, around layer 1"),
        (2, 3.0, "It falls", "By way of another", "The count is mostly gathered at"),
        (1, -3.0, "It rises", "", "nothing to follow"),
        (1, 0.1, "It hardly moves", "", "nothing to follow"),
    ],
)
def test_where_it_counts_follows_the_routes(setup, monkeypatch, source, effect, counts, way, words):
    found = line_routes(setup, Ask("f(g(12")).compute()
    outer, inner = found.brackets
    last = len(found.tokens) - 1
    place = (outer, inner, inner - 1)[source]
    rows = [(place, last, 1.0, 2), (outer, place, 1.0, 1), (last, last, 0.1, 0)]
    table = pd.DataFrame(rows, columns=["source", "destination", "score", "layer"])
    changed = [token + (position == outer) for position, token in enumerate(found.token_ids)]
    made = replace(found, table=table, counterfactual_ids=changed, counterfactual_margin=found.margin - effect)
    monkeypatch.setattr(cause, "_from_the_outer_bracket", lambda _: given(made))
    assert cause.counts(setup).compute().answer == counts
    step = cause.where(setup).compute()
    assert step.answer.startswith(way) and bool(step.question) == bool(way)
    assert words in step.result


def terms_in(*texts):
    """Names of pages and the paper's title begin with a capital, and are not terms."""
    text = " ".join(re.sub(r"(^|\. )\w", lambda start: start[0].lower(), text) for text in texts)
    return {term for term in GISTS.keys() - EVERYDAY if re.search(rf"\b{term}(e?s)?\b", text)}


def texts_of(step):
    figures = [text for figure in step.figures for text in (figure.title, figure.caption)]
    return [step.idea, step.question, *step.options, step.result, step.detail, step.why, step.because, *figures]


def assert_few_numbers(*texts):
    for sentence in re.split(r"(?<=[.?]) ", " ".join(f"{text}." for text in texts)):
        assert len(re.findall(r"\b\d[\d.,]*", re.sub("«.*?»", "", sentence))) <= 3, sentence


def assert_suits_a_newcomer(steps):
    explained = set()
    for step in steps:
        assert len(step.terms) <= 2
        explained |= set(step.terms)
        assert terms_in(*map(GISTS.get, step.terms), *texts_of(step)) <= explained
        assert_few_numbers(*texts_of(step))
    return explained


@pytest.mark.slow
def test_the_whole_lesson_on_an_untrained_model(tiny, monkeypatch):
    shrink_the_lesson(monkeypatch)
    setup = setup_of(Study(tiny()))
    lesson = whole_lesson(setup).compute()
    conclusion = lesson.conclusion
    assert terms_in(conclusion.headline, *conclusion.points) <= assert_suits_a_newcomer(lesson.steps)
    assert_suits_a_newcomer([lesson.steps[number - 1] for number in SHORT_LESSON])
    assert_few_numbers(*conclusion.points)
    assert "do not show" in conclusion.headline and not re.search("because|can be fooled", " ".join(conclusion.points))
    # These show steps' answers, so only the conclusion may lead there.
    assert not {step.link.page for step in lesson.steps if step.link} & {"explain", "mechanism", "steer"}
    sheet = worksheet(setup, lesson)
    key = answer_key(setup, lesson)
    for step in filter(lambda step: step.question, lesson.steps):
        assert step.answer in step.options
        # A second panel would lie off the edge of a phone.
        assert all(panels_across(figure.chart().figure) <= 1 for figure in step.figures)
        for text in (step.result, step.because):
            assert with_chips(text) in key and with_chips(text) not in sheet
    figures = sum(len(part.figures) for part in (*lesson.steps, conclusion))
    assert key.count('class="plotly-graph-div"') == figures
    assert key.count('<svg xmlns="http://www.w3.org/2000/svg" class="arcs"') == sum(
        isinstance(step.routes, Routes) for step in lesson.steps
    )


@pytest.mark.real
@pytest.mark.reproduction
def test_the_lesson_says_where_gpt2_counts_why_it_fails_and_how_to_fool_it(gpt2_cache, monkeypatch):
    monkeypatch.setenv("RASTEER_CACHE", str(gpt2_cache))
    setup = setup_of(Study("openai-community/gpt2"))
    where = cause.where(setup).compute()
    assert re.search("inner parenthesis, around layer 4.* around layer 9", where.result)
    assert re.search(r"first «\(», .* \+2\.4.* says «\)\)».*second «\(», .* -2\.4.* says «\)»", where.detail)
    lean = remedy.lean(setup).compute()
    assert "mostly moves the model's lean" in lean.result
    assert re.search(r"depth 3 .* towards «\)\)».* -0\.9\d about cancels a separation of (0\.9|1\.0)", lean.detail)
    fooled = breaking.decoys(setup).compute()
    assert "can be fooled" in fooled.result and all(fooled.solutions)
    assert fooled.routes.largest()[0].source in fooled.routes.changed and fooled.prompts == [DECOY_LINE]
    assert_few_numbers(*texts_of(where), *texts_of(lean), *texts_of(fooled))


def test_a_far_line_keeps_its_ending_when_its_distance_is_taken_out():
    """On a bare number the model would go on with a comma, and no such line could count."""
    assert without_distance("print(max(10, 20, 30, end=5") == "print(max(end=5"
