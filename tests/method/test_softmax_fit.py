import pytest
import torch

from rasteer_core.method.softmax_fit import fit_softmax


def test_an_intercept_alone_gives_the_weighted_frequencies():
    targets = torch.eye(3)[[0, 0, 1, 2]]
    found = fit_softmax(torch.ones(4, 1), targets, torch.tensor([0.1, 0.1, 0.3, 0.5]), ridge=0.0)
    assert found[0].softmax(0).tolist() == pytest.approx([0.2, 0.3, 0.5], abs=1e-3)


def test_soft_targets_give_back_the_coefficients_that_made_them():
    random = torch.Generator().manual_seed(0)
    features = torch.randn(200, 5, generator=random)
    offsets = torch.randn(200, 4, generator=random)
    true = torch.randn(5, 3, generator=random)
    targets = (offsets + torch.nn.functional.pad(features @ true, (0, 1))).softmax(1)
    found = fit_softmax(features, targets, torch.full((200,), 1 / 200), 0.0, offsets, fixed=1)
    assert torch.allclose(found, true, atol=0.01)


def test_the_gradient_of_the_stated_loss_vanishes_with_ruled_out_choices_and_a_ridge_for_each_feature():
    random = torch.Generator().manual_seed(1)
    features = torch.randn(60, 4, generator=random)
    labels = torch.randint(2, (60,), generator=random)
    weights = torch.rand(60, generator=random) / 30
    offsets = torch.randn(60, 3, generator=random)
    offsets[::2, 2] = -torch.inf
    ridge = torch.tensor([0.0, 0.01, 0.1, 1.0])
    found = fit_softmax(features, torch.eye(3)[labels], weights, ridge, offsets).requires_grad_()
    losses = torch.nn.functional.cross_entropy(offsets + features @ found, labels, reduction="none")
    (weights @ losses + ridge @ found.square().sum(1)).backward()
    assert found.abs().max() > 0.1
    assert found.grad.abs().max() < 1e-3
