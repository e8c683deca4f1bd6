"""A fit's margins and gradients equal those of plain transformers, by finite differences."""

import numpy as np
import pytest

from rasteer_core.analyses.fit.passes.fit_gradients import kl_gradient, loss_gradients, margin_gradients
from rasteer_core.method.row import Position
from rasteer_core.study import setup_of

WINDOWS = [(0, 5, 9, 33, 7, 120, 8), (0, 40, 41, 5)]
POSITIONS = [
    Position((0, 5, 9, 33), (7,), ()),
    Position((0, 5, 9), (7, 8, 200), ()),
    Position((0, 41, 5, 9, 9, 12), (7, 8), (30, 31)),
]


def test_margins_and_all_three_gradients_match_the_reference(pair):
    study, reference = pair
    runner, heads = setup_of(study).runner, setup_of(study).shape.all_heads()
    x, direction = 0.3 * np.random.RandomState(0).randn(2, len(heads))
    reference.model.double()

    def logits(tokens, at):
        return reference.run(list(tokens), {head.name: np.exp(log) for head, log in zip(heads, at, strict=True)})[0]

    def along(measure, at):
        return (measure(at + 1e-3 * direction) - measure(at - 1e-3 * direction)) / 2e-3

    def plain_margins(at):
        rows = [(logits(each.sequence, at)[-1].numpy(), list(each.right), list(each.wrong)) for each in POSITIONS]
        return np.array(
            [row[right].max() - (row[wrong] if wrong else np.delete(row, right)).max() for row, right, wrong in rows]
        )

    def plain_kl(at):
        pairs = [[logits(window, each).log_softmax(-1) for each in (0 * at, at)] for window in WINDOWS]
        return sum(float((p.exp() * (p - q)).sum()) for p, q in pairs) / sum(map(len, WINDOWS))

    def plain_loss(at):
        return -sum(float(logits(w, at).log_softmax(-1)[range(len(w) - 1), w[1:]].sum()) for w in WINDOWS)

    found, slopes = margin_gradients(runner, POSITIONS, x)
    np.testing.assert_allclose(found, plain_margins(x), atol=3e-4)
    np.testing.assert_allclose(slopes @ direction, along(plain_margins, x), rtol=0.02, atol=2e-3)
    assert kl_gradient(runner, WINDOWS, x) @ direction == pytest.approx(along(plain_kl, x), rel=0.02, abs=2e-4)
    by_token, _ = loss_gradients(runner, WINDOWS, np.random.RandomState(0))
    assert by_token.shape == (9, len(heads))
    assert by_token.sum(0) @ direction == pytest.approx(along(plain_loss, 0 * x), rel=0.02, abs=5e-3)


def test_sampled_gradients_give_the_curvature_of_the_kl(setup):
    """With one position, the Fisher matrix has no terms between positions, which the estimate leaves out."""
    x = 1e-2 * np.random.RandomState(0).randn(len(setup.shape.all_heads()))
    _, sampled = loss_gradients(setup.runner, [(5, 9)] * 1500, np.random.RandomState(0))
    assert np.mean((sampled @ x) ** 2) == pytest.approx(kl_gradient(setup.runner, [(5,)], x) @ x, rel=0.15)
