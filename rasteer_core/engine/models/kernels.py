"""Faster or finer forms of a model's own arithmetic. They change no formula."""

import math
import platform
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

# A call of oneDNN takes about 0.2 ms to start, which is longer than the product with a smaller matrix.
ONEDNN_FEWEST_WEIGHTS = 256 * 256


def tune_plain(plain: Any) -> None:
    for module in list(plain.modules()):
        if isinstance(module, Conv1D) and module.weight.is_contiguous():
            # The same values in nn.Linear's memory order, which a CPU multiplies faster for short prompts.
            module.weight.data = module.weight.data.T.contiguous().T
        for name, child in module.named_children():
            if isinstance(child, NewGELUActivation):
                setattr(module, name, _InPlaceGELU())


def has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


@cache
def prefers_onednn() -> bool:
    """torch multiplies with Intel's MKL, which on AMD's cores is slower than the oneDNN that it also ships."""
    linux = Path("/proc/cpuinfo")
    return has_onednn() and "AuthenticAMD" in (linux.read_text() if linux.is_file() else platform.processor())


def use_onednn(bridge: Any) -> None:
    """It takes the bridge, because that makes query, key and value projections of its own."""
    for module in bridge.modules():
        if isinstance(module, torch.nn.Linear | Conv1D):
            rows = module.weight.T if isinstance(module, Conv1D) else module.weight
            if _suits_onednn(rows) and rows.dtype == torch.float32 and rows.is_contiguous():
                vars(module)["forward"] = partial(_project, rows, module.bias)


def multiply(x: Tensor, rows: Tensor) -> Tensor:
    """x · rowsᵀ in float32, by the faster library."""
    return _project(rows, None, x) if _suits_onednn(rows) else x @ rows.T


def _suits_onednn(rows: Tensor) -> bool:
    return rows.device.type == "cpu" and rows.numel() >= ONEDNN_FEWEST_WEIGHTS and prefers_onednn()


def _project(rows: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    if x.requires_grad and torch.is_grad_enabled():
        return _FrozenProjection.apply(rows, bias, x)
    return torch.ops.mkldnn._linear_pointwise(x, rows, bias, "none", [], "")


class _FrozenProjection(torch.autograd.Function):
    """oneDNN's operator has no gradient of its own. The weights are frozen, so only the input needs one."""

    @staticmethod
    def forward(context: Any, rows: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
        context.rows = rows
        return _project(rows, bias, x)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, None, Tensor]:
        return None, None, _project(context.rows.T, None, gradients[0])


class _InPlaceGELU(NewGELUActivation):
    """GPT-2's activation to the bit, in half the time.

    torch's fused GELU is as fast, but underflows to 0 at another input, and that changes some neurons' scores.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.requires_grad:
            return torch.nn.functional.gelu(x, approximate="tanh")
        inner = (x * x).mul_(x).mul_(0.044715).add_(x).mul_(math.sqrt(2 / math.pi))
        return inner.tanh_().add_(1).mul_(x).mul_(0.5)
