"""Whatever the numbers, a computed sentence says what they show."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rasteer_core import Scoring
from rasteer_core.analyses.effects.effects import Effects
from rasteer_core.analyses.explain.prediction import Prediction
from rasteer_core.analyses.explain.words import headline_of, lean_sentence, lean_towards_rival
from rasteer_core.analyses.mechanism.separation import AnswerPair
from rasteer_core.analyses.scan.ranking import Ranking
from rasteer_core.analyses.scan.words import reliability_sentence
from rasteer_core.analyses.steer.evaluation import Evaluation, Outcomes
from rasteer_core.components import Shape
from rasteer_core.experiments.definitions.circuit import faithfulness_sentence
from rasteer_core.experiments.sweep import compare_series

ONE_OF_MANY = re.compile(r"(?<![\d.,])1 (\w+ )?(prompt|head|neuron|component|specialist|sub-task)s")
shares = st.sampled_from([0, 0.3, 0.7, 1])
# For each sub-task, how many prompts stay wrong, are fixed, are broken and stay right.
tallies = st.lists(st.tuples(*[st.integers(0, 30)] * 4).filter(any), min_size=1, max_size=6)


def evaluation(counts, forced=False):
    subtask_of = np.repeat(np.arange(len(counts)), [sum(own) for own in counts])

    def run(pattern):
        correct = np.concatenate([np.repeat(pattern, own) for own in counts]).astype(bool)
        names, provenance = [f"s{n}" for n in range(len(counts))], {"settings": {"split": "dev", "scales": {"L0H0": 2}}}
        top1 = np.zeros_like(correct) if forced else None
        return Outcomes(names, subtask_of, subtask_of, correct, correct, [], [], top1=top1, provenance=provenance)

    return Evaluation(run([0, 0, 1, 1]), run([0, 1, 0, 1]))


@given(tallies, st.booleans())
@example([(0, 12, 0, 15), (0, 0, 1, 1)], False)
@example([(0, 0, 9, 21), (1, 1, 0, 0)], True)
def test_an_evaluation_s_verb_follows_its_own_figures(counts, forced):
    found = evaluation(counts, forced)
    sentence = found.sentence
    before, after = map(float, re.search(r"from ([\d.]+)% to ([\d.]+)%", sentence).groups())
    assert (before, after) == pytest.approx((100 * found.unsteered.mean, 100 * found.steered.mean), abs=0.051)
    assert after > before or "helped" not in sentence
    assert after < before or "did harm" not in sentence
    fell = [f"s{n}" for n, (_, fixed, broken, _) in enumerate(counts) if broken > fixed and len(counts) > 1]
    named = re.findall(r"(s\d) \(", sentence)
    assert set(named) <= set(fell) and len(named) == min(len(fell), 3)
    assert ("forced choice" in sentence and "Top-1" in sentence) if forced else "(top-1)" in sentence
    assert not ONE_OF_MANY.search(sentence)


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ([(21, 9, 0, 0), (30, 0, 0, 0)], "helped"),
        ([(21, 0, 9, 0), (21, 0, 0, 9)], "did harm"),
        ([(26, 1, 0, 3)], "had no clear effect"),
        ([(0, 12, 0, 15), (0, 0, 1, 1)], "to 75.0% (12 prompts fixed, 1 broken). It fell on s1 (100.0% to 50.0%)."),
    ],
)
def test_an_evaluation_says_what_happened(counts, words):
    assert words in evaluation(counts).sentence


@given(st.lists(st.floats(-3, 3, width=32), min_size=4, max_size=4))
@pytest.mark.slow
def test_the_effects_sentence_names_the_extremes_with_their_signs(heads):
    values = np.tile(np.array([*heads, 9, -9], dtype=np.float32), (2, 2, 1))
    sentence = Effects([2, 2, 1], ["all"], {"direct": values}, {}, 0.0, 1, []).sentence
    by_name = dict(zip(["L0H0", "L0H1", "L1H0", "L1H1"], np.round(heads, 2), strict=True))
    for words, extreme, sign in (("does most for", max, 1), ("works most against", min, -1)):
        found = re.search(rf"(\w+) {words} [^(]*\((.*?)\)", sentence)
        assert bool(found) == (sign * extreme(by_name.values()) > 0)
        assert not found or float(found[2]) == by_name[found[1]] == extreme(by_name.values())


@given(st.integers(1, 6).flatmap(lambda n: st.lists(st.lists(shares, min_size=n, max_size=n), min_size=2, max_size=2)))
def test_the_ranking_sentence_counts_what_is_reliable(rows):
    accuracy, names = np.array(rows, dtype=float), [f"s{n}" for n in range(len(rows[0]))]
    ranking = Ranking(Shape(1, 2, 0).all_heads(), names, accuracy, {"recall": accuracy}, Scoring("recall"), {})
    sentence, generality = ranking.sentence_on("heads"), (accuracy >= 0.7).sum(1)
    if not generality.any():
        assert sentence.startswith("No head among 2 is reliable.")
        assert ("is right on 30% of" in sentence) == accuracy.any()
        return
    assert sentence.startswith(f"{(generality > 1).sum()} sound" if len(names) > 1 else f"{generality.sum()} reliable")
    assert len(names) == 1 or f"{(generality == 1).sum()} specialist" in sentence
    assert all(accuracy[0, int(n)] >= 0.7 for n in re.findall(r"\bs(\d)", sentence))
    assert not ONE_OF_MANY.search(sentence)


def test_a_score_of_nothing_is_no_headline():
    accuracy = np.array([[0.9, 0.8], [0, 0]])
    ranking = Ranking(Shape(1, 2, 0).all_heads(), ["a", "b"], accuracy, {"f1": 0 * accuracy}, Scoring("f1"), {})
    assert ranking.sentence_on("heads").endswith("the best, L0H0, is reliable on a and b.")
    assert "brackets" not in reliability_sentence(ranking, "head")
    assert "brackets" in reliability_sentence(replace(ranking, metrics={"f1": accuracy}), "head")


@pytest.mark.parametrize(
    ("changes", "margin", "lean"),
    [
        ({}, -0.2, 1.0),
        ({}, -1.5, 1.0),
        ({"first": "))", "second": ")))", "prior": 1.0}, -0.2, 1.0),
        ({"prior": 1.0}, -0.2, None),
        ({"second": "))))"}, -0.2, None),
        ({"finding": "separates"}, -0.2, None),
    ],
)
def test_a_lean_is_blamed_only_where_it_makes_this_mistake(changes, margin, lean):
    pair = AnswerPair(")))", "))", 1.0, -1.0, 1.0, 0.9, 1.0, 0.7, 1.0, "outweighed")._replace(**changes)
    whole = {"is_right": False, "answer": ")))", "wrong_answer": None, "said": "))", "whole_margin": margin}
    found = Prediction("f(", [], "))", ")))", "))", margin, [], 0, 1, [], [], **whole)
    assert lean_towards_rival(found, pair) == lean
    assert ("leans towards «))»" in headline_of(found, lean=lean)) == (lean is not None and margin > -1)
    assert lean is None or lean_sentence(found, lean).endswith("would be +0.80." if margin > -1 else "still be -0.50.")


@given(st.lists(shares, min_size=6, max_size=6), st.booleans())
@pytest.mark.slow
def test_series_are_compared_by_their_steered_means(values, forced):
    table = pd.DataFrame({"series": list("aaabbb"), "top_k": [0, 1, 5] * 2, "accuracy": values})
    sentence = compare_series(table.assign(top1=0.0) if forced else table)
    assert f"a {np.mean(values[1:3]):.1%}; b {np.mean(values[4:]):.1%}" in sentence
    assert ("forced choice" if forced else "top-1") in sentence


@given(st.lists(st.sampled_from([0.2, 0.95]), min_size=3, max_size=3))
def test_a_circuit_is_called_faithful_only_if_all_larger_ones_are(values):
    table = pd.DataFrame({"heads": [0, 1, 2, 4, 8], "faithfulness": [0, *values, 1]})
    sentence = faithfulness_sentence(table)
    fewest = int(re.search(r"\d+", sentence)[0])
    assert (table.query(f"heads >= {fewest}")["faithfulness"] >= 0.9).all()
    assert table.query(f"heads < {fewest}")["faithfulness"].iloc[-1] < 0.9
    assert not ONE_OF_MANY.search(sentence)
