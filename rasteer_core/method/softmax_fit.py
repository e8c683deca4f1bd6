"""Multinomial logistic regression: the one fit behind probes, token biases and the read-out.

    logits = offsets + features @ coefficients
    loss   = Σ weight · cross-entropy(target, softmax(logits)) + Σ ridge · coefficient²

- A probe has the residual stream as its features, and no offsets.
- Token biases have one feature, the constant 1. The offsets are the model's own log-probabilities.
- The read-out has those offsets, and the final state as its features.

A target is a distribution. Where it is the model's own, the cross-entropy is the KL divergence plus a constant, so the
rows that keep a model as it was are rows like any other. The loss is convex, and L-BFGS finds its one minimum.
"""

import torch
from jaxtyping import Float
from torch import Tensor

# L-BFGS stops when a step gains less than this much of a nat.
_LEAST_GAIN = 1e-7
_HISTORY = 12


def fit_softmax(
    features: Float[Tensor, "row feature"],
    targets: Float[Tensor, "row choice"],
    weights: Float[Tensor, " row"],
    ridge: Float[Tensor, " feature"] | float,
    offsets: Float[Tensor, "row choice"] | None = None,
    fixed: int = 0,
    start: Float[Tensor, "feature free"] | None = None,
    steps: int = 200,
) -> Float[Tensor, "feature free"]:
    """The coefficients of least loss. For an intercept, give a feature of ones and no ridge on it.

    The last `fixed` choices get no coefficients and keep their offsets. An offset of −inf rules a choice out of its
    row. To try several ridges, begin with the largest and `start` each fit from the one before.
    """
    free = targets.shape[1] - fixed
    coefficients = features.new_zeros(features.shape[1], free) if start is None else start.clone()
    ridges = torch.as_tensor(ridge, dtype=features.dtype, device=features.device).reshape(-1, 1)
    # The products take the time and may be float32. The sum must be exact, or the line search stalls.
    shares = weights.double()[:, None]
    wanted = shares * targets
    is_wanted = wanted > 0
    base = torch.zeros_like(wanted) if offsets is None else offsets.double()

    def loss() -> Tensor:
        logits = base.clone()
        logits[:, :free] += features @ coefficients
        logs = logits.log_softmax(1)
        errors = (shares * logs.exp() - wanted)[:, :free].to(features.dtype)
        coefficients.grad = (errors.T @ features).T.contiguous() + 2 * ridges * coefficients
        return (ridges * coefficients.double().square()).sum() - (wanted * logs.where(is_wanted, 0)).sum()

    solver = torch.optim.LBFGS(
        [coefficients],
        max_iter=steps,
        tolerance_change=_LEAST_GAIN,
        history_size=_HISTORY,
        line_search_fn="strong_wolfe",
    )
    solver.step(loss)
    return coefficients.detach()
