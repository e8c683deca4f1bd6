"""Token biases (our extension): a number added to each candidate's logit at every position, to cancel its prior.

1. Under biases b, a token of probability p gets p · exp(b) / Z, where Z = 1 + Σ p · (exp(b) − 1) over the candidates.
   So their probabilities from one pass are all that any biases need.
2. Minimise the right answers' cross-entropy on the task, plus a weight times the KL divergence on general text, which
   is log Z − Σ p · b.
3. Do that for several weights. Of those within the limit on perplexity, take the most accurate on dev.
"""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

WEIGHTS = (300.0, 100.0, 50.0, 30.0, 20.0, 14.0, 10.0, 7.0, 5.0, 3.5, 2.5, 1.8, 1.2, 0.8, 0.5, 0.2)
# It keeps a bias finite where its token is never seen in general text.
_RIDGE = 1e-3
_STEPS = 60


class Places(NamedTuple):
    """Positions of a task or a text, with the candidates' log-probabilities there and which of them are right."""

    logs: Float[Tensor, "place candidate"]
    # That of all other tokens together.
    rest: Float[Tensor, " place"]
    is_right: Bool[Tensor, "place candidate"]

    def log_z(self, biases: Float[Tensor, " candidate"]) -> Float[Tensor, " place"]:
        return torch.logaddexp(self.rest, (self.logs + biases).logsumexp(1))

    def loss_change(self, biases: Float[Tensor, " candidate"]) -> Float[Tensor, " place"]:
        """In cross-entropy. Where no candidate is right, only Z changes it."""
        right = self.logs.masked_fill(~self.is_right, -1e4)
        gain = ((right + biases).logsumexp(1) - right.logsumexp(1)) * self.is_right.any(1)
        return self.log_z(biases) - gain

    def kl(self, biases: Float[Tensor, " candidate"]) -> Tensor:
        return (self.log_z(biases) - self.logs.exp() @ biases).mean()


@torch.enable_grad()
def fit_biases(
    task: Places, shares: Float[Tensor, " place"], text: Places, weight: float, start: Float[Tensor, " candidate"]
) -> Float[Tensor, " candidate"]:
    """Step 2. `shares` make each sub-task count equally."""
    biases = start.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([biases], max_iter=_STEPS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        total = shares @ task.loss_change(biases) + weight * text.kl(biases) + _RIDGE * biases.square().mean()
        total.backward()
        return total

    optimiser.step(loss)
    return biases.detach()
