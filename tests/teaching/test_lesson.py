"""The lesson's words: true of whatever model it is given, and in an order that a newcomer can follow."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from rasteer_core import Study
from rasteer_core.analyses.circuit.circuit import Circuit
from rasteer_core.analyses.circuit.graph import Graph
from rasteer_core.analyses.mechanism.separation import DOES_NOT_SEPARATE, OUTWEIGHED, SEPARATES, AnswerPair
from rasteer_core.analyses.steer.evaluation import Outcomes
from rasteer_core.study import setup_of
from rasteer_core.teaching.glossary import GLOSSARY
from rasteer_core.teaching.lesson import cause, remedy, whole_lesson
from rasteer_core.teaching.lesson.conclusion import conclusion, what_it_knows, why_it_fails
from rasteer_core.teaching.lesson.evidence import WorstDepth, comparison, worst_depth
from rasteer_core.teaching.printables import answer_key, worksheet
from rasteer_core.text.documents import with_chips
from tests.tiny import given

DEEPEST = AnswerPair("))))", ")))", 0.26, -1.85, 0.85, 0.8, 0.9, 0.5, 0.76, OUTWEIGHED)
# These are used in their everyday sense.
EVERYDAY = {"line", "source", "accuracy", "outweighed", "bias"}


def run_of(*said):
    """A run with one list of what was said for each depth."""
    depths = np.array([depth for depth, texts in enumerate(said) for _ in texts])
    texts = [text for each in said for text in each]
    correct = np.array([text == ")" * (depth + 1) for text, depth in zip(texts, depths, strict=True)])
    return Outcomes(
        [f"{depth}-paren" for depth in (1, 2, 3, 4)], np.arange(len(texts)), depths, correct, correct, texts, []
    )


@pytest.mark.parametrize(
    ("said", "worst"),
    [
        (([")"], ["))"], ["))"], [")))"]), WorstDepth(4, 0, ")))", 2)),
        (([")"], [")))"], [")))"], ["))))"]), WorstDepth(2, 0, ")))", 1)),
        (([")"], [")"], [")))"], ["))))"]), WorstDepth(2, 0, ")", 0)),
        (([","], ["))"], [")))"], ["))))"]), WorstDepth(1, 0, ",", 0)),
        (([")"], ["))"], [")))"], ["))))"]), WorstDepth(4, 1, None, 2)),
    ],
)
def test_the_worst_depth_is_set_against_the_neighbour_that_it_is_mistaken_for(said, worst):
    assert worst_depth(run_of(*said)) == worst


def test_one_method_beats_another_only_by_a_sign_test():
    def right_on(count):
        return run_of([")"] * count + [","] * (10 - count), [], [], [])

    assert [comparison(right_on(count), right_on(2)) for count in (10, 5)] == [1, 0]
    assert comparison(right_on(2), right_on(10)) == -1


@pytest.mark.parametrize(
    ("worst", "pair", "words"),
    [
        ({}, {}, "prior of -1.85 outweighs the separation of 0.26"),
        ({}, {"prior": -0.2}, "cancels much of"),
        ({}, {"prior": 1.85}, "does not explain"),
        ({}, {"finding": SEPARATES}, "does not explain"),
        ({}, {"finding": DOES_NOT_SEPARATE}, "no clear separation"),
        ({"usual_mistake": ","}, {}, "no miscount"),
        ({"accuracy": 0.98}, {}, "little to mend"),
    ],
)
def test_the_prior_is_blamed_only_where_it_is_to_blame(worst, pair, words):
    sentence = why_it_fails(replace(WorstDepth(4, 0, ")))", 2), **worst), DEEPEST._replace(**pair))
    assert words in sentence
    assert ("because" in sentence) == (not worst and pair in ({}, {"prior": -0.2}))


def test_a_model_is_said_to_know_only_what_the_test_prompts_show():
    shallow = DEEPEST._replace(first=")))", second="))", separation=1.0)
    blind = DEEPEST._replace(finding=DOES_NOT_SEPARATE)
    assert "more faintly" in what_it_knows("M", [shallow, DEEPEST])
    assert "more faintly" not in what_it_knows("M", [shallow._replace(separation=0.1), DEEPEST])
    assert what_it_knows("M", [shallow, blind]).endswith("do not show that it can tell depth 4 from depth 3.")
    assert "any depth" in what_it_knows("M", [blind])


def circuit_keeping(kept):
    """The tiny model has no circuit of its own, so step 8 is given one."""
    scores = np.linspace(1, 0, Graph(3, 4, False).size)
    curve = pd.DataFrame({"edges": [32, 200], "faithfulness": [kept, 1.0], "low": 0.0, "high": 1.0, "random": 0.0})
    return Circuit(3, 4, False, 8, scores, [0.5, -0.2], curve, 32, 32, [])


@pytest.mark.parametrize(("kept", "is_circuit"), [(0.0, False), (0.5, False), (0.9, True), (1.5, False)])
def test_the_strongest_edges_are_a_circuit_only_if_they_are_faithful(setup, monkeypatch, kept, is_circuit):
    monkeypatch.setattr(remedy, "_circuit", lambda _: given(circuit_keeping(kept)))
    step = remedy.connections(setup).compute()
    assert ("not a circuit" in step.result) != is_circuit
    assert f"keep {kept:.0%}" in step.result


def test_a_family_without_edges_says_so_in_place_of_a_question(tiny):
    step = remedy.connections(setup_of(Study(tiny("gemma2")))).stored()
    assert not step.question and "its family" in step.result


def terms_in(*texts):
    text = " ".join(texts)
    return {term for term in GLOSSARY.keys() - EVERYDAY if re.search(rf"\b{term}(e?s)?\b", text, re.IGNORECASE)}


def assert_terms_come_first(lesson):
    explained = set()
    for step in lesson.steps:
        explained |= set(step.terms)
        assert terms_in(*map(GLOSSARY.get, step.terms), step.idea, step.question, *step.options) <= explained
        explained |= set(step.result_terms)
        captions = [figure.caption for figure in step.figures]
        assert (
            terms_in(*map(GLOSSARY.get, step.result_terms), step.result, step.detail, step.why, *captions) <= explained
        )
    assert (
        terms_in(*lesson.conclusion.sentences, *(figure.caption for figure in lesson.conclusion.figures)) <= explained
    )


@pytest.mark.slow
def test_the_whole_lesson_on_an_untrained_model(setup, monkeypatch):
    monkeypatch.setattr(remedy, "_circuit", lambda _: given(circuit_keeping(0.0)))
    lesson = whole_lesson(setup).compute()
    assert_terms_come_first(lesson)
    assert "because" not in " ".join(lesson.conclusion.sentences)
    # These show steps' answers, so only the conclusion may lead there.
    assert not {step.link.page for step in lesson.steps if step.link} & {"explain", "mechanism", "steer"}
    sheet, key = worksheet(setup, lesson), answer_key(setup, lesson)
    for step in lesson.steps:
        assert step.answer in step.options
        # A second panel would lie off the edge of a phone.
        assert not any("xaxis2" in figure.chart().figure.layout for figure in step.figures)
        for text in (step.result, step.because):
            assert with_chips(text) in key and with_chips(text) not in sheet
    figures = sum(len(part.figures) for part in (*lesson.steps, lesson.conclusion))
    assert key.count('class="plotly-graph-div"') == figures


@pytest.mark.real
def test_the_lesson_says_why_gpt2_fails_at_depth_4(gpt2_cache, monkeypatch):
    monkeypatch.setenv("RASTEER_CACHE", str(gpt2_cache))
    setup = setup_of(Study("openai-community/gpt2"))
    assert cause.knowing(setup).compute().answer == "Nearly always"
    knows, fails, steering = conclusion(setup).compute().sentences
    assert "more faintly the deeper" in knows
    assert re.search(r"depth 4 .* 0% .* towards «\)\)\)» .* -1\.8\d outweighs the separation of 0\.2\d", fails)
    assert "mostly changes the prior, but leaves depth 4 at 0%" in steering
