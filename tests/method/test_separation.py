"""Separation, prior and tuning on numbers whose answer is known."""

import numpy as np
import pytest

from rasteer_core.analyses.mechanism.separation import auc_interval, judge_pair, length_auc
from rasteer_core.analyses.mechanism.tuning import (
    FLAT,
    ONE_APART,
    RISING,
    UNEVEN,
    UNEXPLAINED,
    Curve,
    level_sums,
    mean_and_variance,
    shape_of,
    slopes,
)
from rasteer_core.tasks.levels import levels_of
from rasteer_core.tasks.roles import roles_in


def drawn(separation, prior, seed=1, prompts=150):
    noise = np.random.default_rng(seed).normal(size=(2, prompts))
    return judge_pair(("a", "b"), separation, prior, noise[0] + prior + separation, noise[1] + prior - separation)


@pytest.mark.parametrize(
    ("separation", "prior", "finding"),
    [(3, 0.2, "separates"), (2, -3, "outweighed"), (2, 3, "outweighed"), (0, 3, "does not separate")],
)
def test_each_finding(separation, prior, finding):
    assert drawn(separation, prior).finding == finding


def test_a_model_that_separates_the_wrong_way_round_does_not_separate():
    assert drawn(-2, 0).finding == "does not separate"


@pytest.mark.parametrize("prompts", [3, 20, 150])
@pytest.mark.slow
def test_noise_is_seldom_taken_for_separation(prompts):
    assert np.mean([drawn(0, 1, seed, prompts).finding != "does not separate" for seed in range(400)]) <= 0.06


def test_the_auc_counts_ties_as_half_and_is_unsure_of_two_prompts():
    assert auc_interval(np.array([1, 2]), np.array([0, 1]))[0] == 0.875
    auc, low, high = auc_interval(np.array([3, 4]), np.array([0, 1]))
    assert auc == high == 1 and low < 0.5


def test_where_length_tells_the_kinds_apart_the_model_must_beat_it_or_chance():
    lengths = np.arange(100).reshape(50, 2)
    assert length_auc(lengths, lengths + 1) is None
    assert length_auc(lengths, lengths + np.array([0, 100])) == 1
    noise = np.random.default_rng(0).normal(size=(2, 150))

    def finding(by_length, chance):
        return judge_pair(("a", "b"), 0.7, 0, noise[0] + 0.7, noise[1] - 0.7, by_length, chance).finding

    assert finding(1.0, 0.5) == "does not separate"
    assert finding(1.0, 0.1) == finding(0.6, 0.5) == finding(None, 0.5) == "separates"


def curve_of(means, noise):
    levels = np.repeat(np.arange(len(means)), 200)
    values = np.array(means)[levels] + np.random.default_rng(0).normal(0, noise, len(levels))
    sums = level_sums(np.eye(len(means))[levels], np.column_stack([values, -values]))
    return Curve(np.bincount(levels), *mean_and_variance(sums, np.bincount(levels)))


@pytest.mark.parametrize(
    ("means", "noise", "shape"),
    [
        ([5, 5, 5, 5], 0.1, (FLAT, 0)),
        ([0, 0, 0, 0], 3, (UNEXPLAINED, 0)),
        ([0, 0, 6, 0], 0.5, (ONE_APART, 2)),
        ([0, 2, 4, 6], 0.5, (RISING, 0)),
        ([6, 4, 2, 0], 0.5, (RISING, 1)),
        ([0, 6, 0, 6], 0.5, (UNEVEN, 0)),
    ],
)
def test_each_shape(means, noise, shape):
    assert shape_of(curve_of(means, noise), True, 10) == shape


def test_levels_with_no_order_never_rise():
    assert shape_of(curve_of([0, 2, 4, 6], 0.5), False, 10)[0] == UNEVEN


def test_slopes_are_found_and_left_out_where_factors_go_together():
    rng = np.random.default_rng(0)
    first, second = rng.integers(0, 4, (2, 400))
    found = slopes(np.column_stack([first, second, 2 * second]), 0.5 * first + rng.normal(0, 0.1, 400))
    assert found[0, 1] < 0.5 < found[0, 2] < 0.52
    assert np.isnan(found[1:]).all()


def test_levels_are_ordered_and_never_many():
    assert levels_of([10, 2, 10.5]).names == ["2", "10", "10.5"]
    assert levels_of([1234567, 1234568]).names == ["1234567", "1234568"]
    assert levels_of(list(range(120))).names[:2] == ["0 to 9", "10 to 19"]
    assert levels_of(["a", "a", *map(str, range(30))]).names[::11] == ["a", "(others)"]
    with_a_gap = levels_of([2, "", 1])
    assert (with_a_gap.names, with_a_gap.is_ordered) == (["1", "2", "(none)"], False)


def test_roles():
    (roles,) = roles_in([["<s>", "max", "(", "f", "(", "1", "),", " g", "(", "7"]], True)
    assert roles[1:5] == ["a name", "an outer open bracket", "a name", "a closed bracket"]
    assert roles[-3:] == ["a name", "the innermost open bracket", "the last token"]
    plain = roles_in([["<s>", f"word{n}", "and", "then"] for n in range(12)], False)
    assert plain[0] == ["the first token", "2 before the last", "the token and", "the last token"]
