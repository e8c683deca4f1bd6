"""The gradient with respect to each head's own input, from the gradients of an ordinary backward pass.

A head's query is q = (gain · x̂ + bias) W + b, where x̂ = x / σ is the normed stream; keys and values are alike. Giving
each head a copy of x would multiply the work of every step by the number of heads. Instead, with d = ∂margin/∂q:

1. ∂margin/∂x = (gain · d Wᵀ − x̂ (d · (q − q₀)) / d_model) / σ, where q₀ is the query for x̂ = 0.
2. A LayerNorm centres x first, so it centres this too.
3. The first term is linear in d / σ, so that is summed over the steps before the one product with W.
"""

import torch
from jaxtyping import Float
from torch import Tensor


def input_gradients(
    stream: Float[Tensor, "step token d_model"],
    gradient: Float[Tensor, "step token head d_head"],
    moved: Float[Tensor, "step token head d_head"],
    weights: Float[Tensor, "head d_head d_model"],
    gain: Float[Tensor, " d_model"],
    centred: bool,
    epsilon: float,
) -> Float[Tensor, "head token d_model"]:
    """Summed over the steps. `moved` is q − q₀."""
    if centred:
        stream = stream - stream.mean(-1, keepdim=True)
    sigma = (stream.square().mean(-1, keepdim=True) + epsilon).sqrt()
    scaled = gradient / sigma[..., None]
    through_weights = (scaled.sum(0).transpose(0, 1) @ weights).mul_(gain)
    along_stream = (scaled * moved).sum(-1) / stream.shape[-1]
    total = through_weights.sub_(torch.einsum("sth,std->htd", along_stream, stream / sigma))
    return total.sub_(total.mean(-1, keepdim=True)) if centred else total
