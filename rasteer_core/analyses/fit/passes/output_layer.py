"""Token biases and the read-out (our extensions): two fits of the last step alone, from the final state to the logits.

A bias is a number added to a candidate's logit. A read-out adds a vector to its row of the unembedding.

1. Neither changes what the model computes before that step. So one pass gives all that they need: at each place, the
   final state, the candidates' log-probabilities, and that of all other tokens together.
2. Minimise the right answers' cross-entropy on the task, plus a weight times the KL divergence on general text, plus a
   ridge. In a forced choice the cross-entropy is among the row's own answers, as its accuracy is.
3. The read-out also minimises the cross-entropy among the candidates. That asks which of them is right and not whether
   one of them should come, so it makes the model close early less often.
4. Do that for several settings, from the mildest. `choosing` takes one on dev.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from rasteer_core.method.softmax_fit import fit_softmax


class Setting(NamedTuple):
    kl_weight: float
    ridge: float


# This ridge only keeps a bias finite where its token is never seen in general text.
_SLIGHT = 1e-3
BIAS_SETTINGS = tuple(
    Setting(weight, _SLIGHT) for weight in (300, 100, 50, 30, 20, 14, 10, 7, 5, 3.5, 2.5, 1.8, 1.2, 0.8, 0.5, 0.2)
)
READOUT_SETTINGS = tuple(map(Setting, (3000, 300, 100, 100, 30, 10, 1), (10, 1, 0.3, 0.1, 0.1, 0.03, 0.03)))
_AMONG_CANDIDATES = 3.0
_READOUT_STEPS = 100


class Places(NamedTuple):
    """Step 1. A place's choices are the candidates, and then all other tokens as one."""

    states: Float[Tensor, "place d_model"]
    logs: Float[Tensor, "place choice"]
    # The log-probability of the likeliest token that is no candidate.
    best_other: Float[Tensor, " place"]
    # The candidates' logits before any cap.
    uncapped: Float[Tensor, "place candidate"]

    def under(self, pushes: Float[Tensor, "place candidate"]) -> Float[Tensor, "place choice"]:
        """The choices' logits, with these added to the candidates'."""
        return self.logs + torch.nn.functional.pad(pushes, (0, 1))


class Goal(NamedTuple):
    """What is wanted at the task's places."""

    right: Bool[Tensor, "place choice"]
    # In a forced choice, the row's own answers. Otherwise all.
    allowed: Bool[Tensor, "place choice"]
    # In a forced choice between long answers, what the tokens after this one add to the right answer's lead.
    later: Float[Tensor, " place"]
    # They make each sub-task count equally.
    shares: Float[Tensor, " place"]


def bias_fitter(task: Places, goal: Goal, text: Places, free: int) -> Callable[[Setting], Float[Tensor, " free"]]:
    """The first `free` candidates get a bias."""
    features = task.logs.new_ones(len(task.logs) + len(text.logs), 1)
    fit = _fitter(features, task, goal, text, free)
    return lambda setting: fit(setting.kl_weight, setting.ridge / free)[0]


def readout_fitter(
    task: Places, goal: Goal, text: Places, rows: Float[Tensor, "free d_model"], cap: float | None
) -> Callable[[Setting], Float[Tensor, "free d_model"]]:
    """`rows` are the unembedding's, for the candidates that get a vector.

    Every feature is linear in the state, so the coefficients fold into vectors and no output bias is needed:
    - its length along the mean state, which is nearly constant and serves as a bias;
    - the candidates' own logits, so that reweighting what the model already says is cheap;
    - what is left of each dimension, standardised. Only these take the setting's ridge.
    """
    states = torch.cat([task.states, text.states])
    mean = states.mean(0)
    spread = states.std(0).clamp(min=1e-6)
    along = mean / spread**2 / (mean / spread).square().sum()
    level = states @ along
    left = states - torch.outer(level, mean)
    own = (rows - rows.mean(0)).T
    own = own / (left @ own).std(0).clamp(min=1e-6)
    features = torch.cat([level[:, None], left @ own, left / spread], 1)
    if cap:  # it flattens what is added before it, by about its slope at the likeliest candidate
        features *= 1 - (torch.cat([task.uncapped, text.uncapped]).amax(1, keepdim=True) / cap).tanh().square()
    fit = _fitter(features, task, goal, text, len(rows), _AMONG_CANDIDATES, steps=_READOUT_STEPS)

    def vectors(setting: Setting) -> Tensor:
        ridges = features.new_tensor([_SLIGHT / 10] + [_SLIGHT] * len(rows) + [setting.ridge] * len(mean))
        by_level, by_own, by_dimension = fit(setting.kl_weight, ridges).split([1, len(rows), len(mean)])
        on_left = own @ by_own + by_dimension / spread[:, None]
        return (on_left + torch.outer(along, by_level[0] - mean @ on_left)).T

    return vectors


def _fitter(
    features: Float[Tensor, "place feature"],
    task: Places,
    goal: Goal,
    text: Places,
    free: int,
    among: float = 0.0,
    steps: int = 200,
) -> Callable[[float, Tensor | float], Float[Tensor, "feature free"]]:
    """Steps 2 and 3, as rows of one regression. Each fit starts from the one before."""
    # Of several right tokens, each is wanted in proportion to how likely the model finds it.
    wanted = task.logs.masked_fill(~goal.right, -torch.inf).softmax(1)
    judged = (task.logs + goal.right * goal.later[:, None]).masked_fill(~goal.allowed, -torch.inf)
    blocks = [(wanted, judged, goal.shares)]
    if among:
        features = torch.cat([features[: len(judged)], features])
        candidates = torch.nn.functional.pad(judged[:, :-1], (0, 1), value=-torch.inf)
        blocks.append((wanted, candidates, among * goal.shares))
    targets, offsets, shares = map(torch.cat, zip(*blocks, strict=True))
    targets = torch.cat([targets, text.logs.exp()])
    offsets = torch.cat([offsets, text.logs])
    found = None

    def fit(kl_weight: float, ridge: Tensor | float) -> Tensor:
        nonlocal found
        weights = torch.cat([shares, shares.new_full((len(text.logs),), kl_weight / len(text.logs))])
        found = fit_softmax(features, targets, weights, ridge, offsets, targets.shape[1] - free, found, steps)
        return found

    return fit
