"""The fit's mathematics, against brute force on problems small enough for it."""

from itertools import combinations

import numpy as np
import pytest

from rasteer_core.analyses.fit.gauss_newton import Hinges, TextCost, heads_allowed, minimise, most_telling, prune

HEADS, RIDGE = 6, 0.01
ALL, ZERO = np.ones(HEADS, dtype=bool), np.zeros(HEADS)


@pytest.fixture
def random():
    return np.random.RandomState(0)


@pytest.fixture
def genres(random):
    return [random.randn(2, 40, HEADS) @ random.randn(HEADS, HEADS) + random.randn(HEADS) for _ in range(2)]


@pytest.fixture
def cost(genres):
    return TextCost(genres, RIDGE)


@pytest.fixture
def hinges(random):
    return Hinges(np.arange(15), random.randn(15, HEADS) + 1, random.randn(15) + 0.5, random.rand(15) + 0.1)


def loss_gradient(cost, centre, hinges, penalty, x):
    return cost.curvature @ (x - centre) - penalty * (hinges.weights * hinges.shortfalls(x).clip(0)) @ hinges.gradients


@pytest.mark.parametrize("free", [ALL, np.arange(HEADS) % 2 == 0])
def test_the_minimum_has_no_gradient_in_the_free_heads_and_leaves_the_others(cost, hinges, random, free):
    centre = 0.1 * random.randn(HEADS) * free
    x, penalty = minimise(cost, centre, hinges, 30, np.inf, free)
    assert penalty == 30
    assert 0 < (hinges.shortfalls(x) > 0).sum() < 15
    np.testing.assert_allclose(loss_gradient(cost, centre, hinges, 30, x)[free], 0, atol=1e-9)
    assert not x[~free].any()


@pytest.mark.parametrize("share", [0.5, 0.01])
def test_a_budget_is_used_up_and_never_exceeded(cost, hinges, share):
    budget = share * cost.kl(minimise(cost, ZERO, hinges, 30, np.inf, ALL)[0])
    x, penalty = minimise(cost, ZERO, hinges, 30, budget, ALL)
    assert 0.99 * budget < cost.kl(x) <= budget
    assert penalty < 30
    np.testing.assert_allclose(loss_gradient(cost, ZERO, hinges, penalty, x), 0, atol=1e-9)


def test_with_nothing_to_mend_nothing_moves(cost, random):
    met = Hinges.at(ZERO, np.arange(3), -np.ones(3), random.randn(3, HEADS))
    for hinges in (met, Hinges.none(HEADS)):
        assert not minimise(cost, cost.descent(ZERO, ALL), hinges, 30, 1, ALL)[0].any()


def test_the_descent_lowers_a_genres_loss_for_a_twentieth_of_the_kl(genres, random):
    cost, x = TextCost(genres[:1], 0), random.randn(HEADS)
    lean = cost.descent(x, ALL)
    assert genres[0][0].mean(0) @ lean < 0
    assert cost.kl(lean) == pytest.approx(cost.kl(x) / 20)


def test_measured_gradients_correct_the_kl_and_contrary_ones_are_ignored(cost, genres, random):
    x, true = random.randn(HEADS), 3 * TextCost(genres, 0).curvature
    before = cost.kl(x)
    cost.correct(x, -100 * true @ x)
    assert cost.kl(x) == before
    for _ in range(60):
        cost.correct(x, true @ x)
    assert 2.5 * before < cost.kl(x) < 3 * before
    assert np.linalg.eigvalsh(cost.curvature).min() > 0


def test_pruning_drops_what_refitting_each_subset_would(cost, random):
    curvature, x = cost.curvature, random.randn(HEADS)

    def loss_with(kept):
        refitted, kept = ZERO.copy(), list(kept)
        refitted[kept] = np.linalg.solve(curvature[np.ix_(kept, kept)], (curvature @ x)[kept])
        return (refitted - x) @ curvature @ (refitted - x)

    kept = tuple(range(HEADS))
    for count in range(HEADS - 1, 0, -1):
        kept = min(combinations(kept, count), key=loss_with)
        assert tuple(np.flatnonzero(prune(curvature, x, ALL, count))) == kept


@pytest.mark.parametrize(("limit", "last"), [(1, 1), (30, 30), (500, 144)])
def test_the_heads_allowed_fall_from_all_to_the_limit(limit, last):
    counts = [heads_allowed(144, limit, step / 20) for step in range(1, 30)]
    assert (counts[0], counts[11:]) == (144, [last] * 18)
    assert counts == sorted(counts, reverse=True)


def test_a_prompt_measured_again_replaces_its_row_and_the_others_fade(hinges, random):
    x, slopes = random.randn(HEADS), random.randn(2, HEADS)
    renewed = hinges.renewed(Hinges.at(x, np.array([0, 99]), np.array([0.3, 4.0]), slopes), 0.5)
    assert renewed.prompts.tolist() == [*range(1, 15), 0, 99]
    np.testing.assert_allclose(renewed.shortfalls(x), [*hinges.shortfalls(x)[1:], 0.3, 4])
    np.testing.assert_allclose(renewed.weights, [*hinges.weights[1:] / 2, 1, 0.25])


def test_gradients_go_to_the_worst_prompts_and_never_to_safe_ones(random):
    shortfalls = np.array([-3, 5, -0.4, -0.6, 1])
    assert set(most_telling(shortfalls, 2, random)) == {1, 4}
    assert set(most_telling(shortfalls, 5, random)) == {1, 2, 4}
