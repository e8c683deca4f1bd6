"""Weights that are kept smaller than the arithmetic that uses them, or are left in their file until they are needed.

A module with such a weight gets a forward of ours, and a `weight` that has the right shape, takes no memory and is all
NaN. So TransformerLens wraps it like any other, and code that reads it directly fails the checks at load.

torchao does not serve: it skips GPT-2's Conv1D, and its backward keeps a widened copy of every matrix.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Shaped
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from rasteer_core.engine.models import kernels
from rasteer_core.engine.models.sizes import INT8_GROUP

# How many weights are widened at a time. A CPU's tile stays in its cache.
_CPU_TILE = 2**20
_GPU_TILE = 2**26
_TINY = torch.finfo(torch.float32).tiny
_scratch = threading.local()


@dataclass(eq=False)
class Matrix:
    """A weight in 16 bits, or in 8 with a scale for each column and one for each group of neighbours in a row.

    Models give their largest activations tiny weights, which would round to a step or two beside their neighbours.
    So each column is brought to the same size first.
    """

    values: Shaped[Tensor, "output input"]
    scales: Float[Tensor, "output group 1"] | None = None
    column_scales: Float[Tensor, " input"] | None = None
    # Whether products with it are made in the values' own 16 bits.
    half_arithmetic: bool = False

    @classmethod
    def of(
        cls,
        weight: Float[Tensor, "output input"],
        dtype: torch.dtype,
        device: str | torch.device,
        column_scales: Float[Tensor, " input"] | None = None,
    ) -> "Matrix":
        matrix = cls(torch.empty(weight.shape, dtype=dtype, device=device))
        if dtype != torch.int8:
            matrix.values.copy_(weight)
            return matrix
        if column_scales is None:
            squares = torch.stack([weight[rows].to(device).float().square().sum(0) for rows in matrix.tiles()])
            column_scales = squares.sum(0).clamp(min=_TINY).sqrt()
        matrix.column_scales = column_scales
        outputs, inputs = weight.shape
        groups = inputs // math.gcd(inputs, INT8_GROUP)
        matrix.scales = torch.empty((outputs, groups, 1), device=device)
        for rows in matrix.tiles():
            exact = (weight[rows].to(device).float() / column_scales).unflatten(1, (groups, -1))
            scales = (exact.abs().amax(-1, keepdim=True) / 127).clamp(min=_TINY)
            matrix.scales[rows] = scales
            matrix.values[rows] = (exact / scales).round_().flatten(1)
        return matrix

    def tiles(self) -> list[slice]:
        outputs, inputs = self.values.shape
        step = max(1, (_CPU_TILE if self.values.device.type == "cpu" else _GPU_TILE) // inputs)
        return [slice(start, start + step) for start in range(0, outputs, step)]

    def widened(self, rows: slice | Tensor = slice(None), into: Tensor | None = None) -> Float[Tensor, "row input"]:
        values = self.values[rows]
        wide = values.float() if into is None else into[: values.numel()].view(values.shape).copy_(values)
        if self.scales is not None and self.column_scales is not None:
            wide.unflatten(1, (self.scales.shape[1], -1)).mul_(self.scales[rows])
            wide.mul_(self.column_scales)
        return wide

    def widened_tiles(self) -> Iterator[tuple[slice, Float[Tensor, "row input"]]]:
        """Each is valid until the next. On a CPU all share one buffer, since fresh ones leave holes in the heap."""
        device = self.values.device
        buffers = vars(_scratch)
        if device.type == "cpu" and str(device) not in buffers:
            buffers[str(device)] = torch.empty(_CPU_TILE, device=device)
        for rows in self.tiles():
            yield rows, self.widened(rows, buffers.get(str(device)))


class _Product(torch.autograd.Function):
    """x · Wᵀ. The backward widens the matrix again, where autograd's own would keep all of it in float32."""

    @staticmethod
    def forward(context: Any, matrix: Matrix, x: Tensor) -> Tensor:
        context.matrix = matrix
        if matrix.half_arithmetic:
            return (x.to(matrix.values.dtype) @ matrix.values.T).float()
        return torch.cat([kernels.multiply(x, tile) for _, tile in matrix.widened_tiles()], -1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        matrix = context.matrix
        gradient = gradients[0]
        if matrix.half_arithmetic:
            return None, (gradient.to(matrix.values.dtype) @ matrix.values).float()
        total = gradient.new_zeros((*gradient.shape[:-1], matrix.values.shape[1]))
        for rows, tile in matrix.widened_tiles():
            total += gradient[..., rows] @ tile
        return None, total


def is_projection(module: Any) -> bool:
    """A subclass may compute something else, so it does not count."""
    return type(module) in (torch.nn.Linear, Conv1D)


def by_output(module: Any, weight: Tensor) -> Tensor:
    """A view with a row for each output, and back again. GPT-2's Conv1D has a row for each input."""
    return weight.T if isinstance(module, Conv1D) else weight


def matrix_of(module: Any) -> Matrix | None:
    return vars(module).get("matrix")


def reader_of(module: Any) -> Callable[[], Tensor] | None:
    return vars(module).get("read_weight")


def weight_of(module: Any) -> Tensor:
    """Its weight's values, in floating point. Only those kept in 8 bits are a copy."""
    if (matrix := matrix_of(module)) is None:
        return module.weight
    return by_output(module, matrix.values if matrix.scales is None else matrix.widened())


def keep_small(module: Any, matrix: Matrix) -> None:
    forward = _look_up if isinstance(module, torch.nn.Embedding) else _project
    empty(module, matrix.values.device)
    vars(module).update(matrix=matrix, forward=partial(forward, module, matrix))


def defer(module: Any, read: Callable[[], Tensor]) -> None:
    """Each forward reads the weight and drops it, so a model of any size can be run exactly, if slowly."""
    empty(module, "cpu")
    vars(module).update(read_weight=read, forward=partial(_read_and_run, module, read))


def keep_whole(module: Any, weight: Tensor) -> None:
    for name in ("matrix", "read_weight", "forward"):
        vars(module).pop(name, None)
    module.weight = torch.nn.Parameter(weight, requires_grad=False)


def empty(module: Any, device: str | torch.device) -> None:
    keep_whole(module, torch.full((1, 1), torch.nan, device=device).expand(module.weight.shape))


@contextmanager
def holding(module: Any, weight: Tensor) -> Iterator[None]:
    """For a while it is an ordinary module, with this weight."""
    usual_weight = module.weight
    usual_forward = vars(module).pop("forward", None)
    module.weight = torch.nn.Parameter(weight, requires_grad=False)
    try:
        yield
    finally:
        module.weight = usual_weight
        if usual_forward:
            vars(module)["forward"] = usual_forward


def _project(module: Any, matrix: Matrix, x: Tensor) -> Tensor:
    output = _Product.apply(matrix, x)
    return output if module.bias is None else output + module.bias


def _look_up(module: Any, matrix: Matrix, tokens: Tensor) -> Tensor:
    """The module's own forward on a table of these tokens alone, since Gemma's also scales its rows."""
    module.padding_idx = None  # it matters only in training, and would lie outside that table
    with holding(module, matrix.widened(tokens.flatten())):
        return module.forward(torch.arange(tokens.numel(), device=tokens.device).view(tokens.shape))


def _read_and_run(module: Any, read: Callable[[], Tensor], x: Tensor) -> Tensor:
    with holding(module, read().float()):
        return module.forward(x)
