"""The margin as an exact sum of parts, the direct effects (ours).

1. The residual stream is a sum: the embedding, every head's and neuron's output, and the biases.
2. Hold the final norm's divisor at its true value. Everything after the sum is then linear.
3. So the margin is the stream's dot product with one direction, and each addend's part is its own dot product with it.
4. A head's z is Σ attention(j) · v(j) over the tokens j, so its part splits exactly by the token it was read from.
5. Where a block's output is normed before it is added, hold that divisor too. The block's components then share a
   direction of their own, which has that norm's gain and divisor in it.
6. Where the logits are capped as c · tanh(x / c), the addends sum to the margin before the cap. What the cap adds to
   that is one more part.

A part says who wrote the margin, and not what would change it. The two often differ in sign: see `effects`.
"""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from rasteer_core.method.lens import Lens

# One token, or one for each row.
Tokens = int | list[int] | Tensor


@dataclass(frozen=True)
class Parts:
    embedding: float
    heads: Float[np.ndarray, "layer head"]
    neurons: Float[np.ndarray, "layer neuron"]
    layer_biases: Float[np.ndarray, " layer"]
    final_bias: float
    cap: float = 0.0
    # What a plan's vectors on the unembedding add, before any cap.
    readout: float = 0.0

    @property
    def total(self) -> float:
        arrays = (self.heads, self.neurons, self.layer_biases)
        numbers = self.embedding + self.final_bias + self.cap + self.readout
        return numbers + sum(float(each.sum(dtype=np.float64)) for each in arrays)


def margin_direction(
    lens: Lens, final: Float[Tensor, "... d_model"], epsilon: float, token: Tokens, rival: Tokens
) -> Float[Tensor, "... d_model"]:
    """Step 2. `final` is the residual stream as it enters the final norm."""
    difference = lens.unembedding[token].float() - lens.unembedding[rival].float()
    return through_norm(difference, final, lens.gain, lens.centred, epsilon)


def through_norm(
    direction: Float[Tensor, "... d_model"],
    entering: Float[Tensor, "... d_model"],
    gain: Float[Tensor, " d_model"],
    centred: bool,
    epsilon: float,
) -> Float[Tensor, "... d_model"]:
    """Steps 2 and 5: the direction before a norm that stands for this one after it, with the divisor held."""
    direction = direction * gain
    if centred:
        direction, entering = (each - each.mean(-1, keepdim=True) for each in (direction, entering))
    return direction / (entering.square().mean(-1, keepdim=True) + epsilon).sqrt()


def parts_along(
    direction: Float[Tensor, "... d_model"],
    activations: Float[Tensor, "... unit"],
    weights: Float[Tensor, "unit d_model"],
) -> Float[Tensor, "... unit"]:
    """Step 3, without forming each output: (a · W) · direction = a · (W · direction)."""
    return activations * (direction.to(weights.device) @ weights.float().T).to(activations.device)


def sources(
    attention: Float[Tensor, "head token"],
    values: Float[Tensor, "token head d_head"],
    per_unit: Float[Tensor, "head d_head"],
) -> Float[Tensor, "head token"]:
    """Step 4. `per_unit` is the part that each unit of z would have at 1."""
    return attention * torch.einsum("thd,hd->ht", values, per_unit)


def capped(logits: Tensor, cap: float | None) -> Tensor:
    """Step 6."""
    return logits if cap is None else cap * (logits / cap).tanh()
