"""A norm's formula, measured from its module. Families differ in it: a gain may be w, 1 + w or absent."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

# Powers of two, so that the arithmetic is exact. Epsilon vanishes beside the first, and shows beside the second.
_LARGE = 2.0**20
_SMALL = 2.0**-10


@dataclass(frozen=True, eq=False)
class Norm:
    """gain · x / √(mean(x²) + epsilon) + bias, with x first centred if this is a LayerNorm."""

    gain: Float[Tensor, " d_model"]
    bias: Float[Tensor, " d_model"]
    centred: bool
    epsilon: float

    @classmethod
    def of(cls, module: Any, width: int, device: torch.device) -> "Norm":
        probe = copy.deepcopy(module).to("cpu", torch.float64)
        ones = torch.ones(width, dtype=torch.float64, device="cpu")
        signs = (-ones) ** torch.arange(width, device="cpu")
        with torch.no_grad():
            # The class's own forward, since accelerate's wrapper would move the probe back to a GPU.
            outputs = type(probe).forward(probe, torch.stack([0 * ones, ones, _LARGE * signs, _SMALL * signs]))
        bias = outputs[0]
        (flat, large, small) = outputs[1:] - outputs[0]
        epsilon = _SMALL**2 * (float(large.norm() / small.norm()) ** 2 - 1)
        centred = bool(flat.norm() < large.norm() / 2)
        return cls((large * signs).to(device, torch.float32), bias.to(device, torch.float32), centred, epsilon)
