"""Take each of a model's weights to its device and its dtype, one at a time, so all are never held at full size."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from accelerate.utils import send_to_device
from torch import Tensor

from rasteer_core.engine.models import storage
from rasteer_core.engine.models.placement import Placement

# The lens reads the unembedding, so beside 8-bit projections it keeps 16 bits. float16 has the finer steps.
_EMBEDDING_DTYPES = {"bfloat16": torch.bfloat16, "int8": torch.float16}


def exact_weights(plain: Any) -> Iterator[tuple[str, Tensor]]:
    """Every parameter as it is stored or merged, in the order of their names."""
    for name in sorted(name for name, _ in plain.named_parameters()):
        owner, _, field = name.rpartition(".")
        read = storage.reader_of(plain.get_submodule(owner)) if field == "weight" else None
        yield name, read() if read else plain.get_parameter(name).detach()


def settle_weight(plain: Any, name: str, weight: Tensor, placement: Placement, blocks: str) -> None:
    parameter = plain.get_parameter(name)
    device = placement.device_of(name, blocks)
    module = plain.get_submodule(name.rpartition(".")[0])
    embeddings = (plain.get_input_embeddings(), plain.get_output_embeddings())
    sharing = [embedding for embedding in embeddings if embedding.weight is parameter]
    is_small = placement.dtype != "float32"
    if is_small and sharing:
        matrix = storage.Matrix.of(weight, _EMBEDDING_DTYPES[placement.dtype], device)
        for embedding in sharing:
            storage.keep_small(embedding, matrix)
    elif is_small and storage.is_projection(module) and module.weight is parameter:
        rows = storage.by_output(module, weight)
        storage.keep_small(module, storage.Matrix.of(rows, getattr(torch, placement.dtype), device))
    elif storage.reader_of(module) and module.weight is parameter:
        storage.keep_whole(module, weight.to(device, torch.float32, copy=True))
    else:
        parameter.data = weight.to(device)


def connect_devices(plain: Any, placement: Placement, blocks: str) -> None:
    """Move the buffers, and have each block fetch its input.

    The last block hands its output back to the first device, so that nothing outside the blocks meets another one.
    accelerate's hooks would not do, because TransformerLens's norms bypass them.
    """
    for name, buffer in plain.named_buffers():
        buffer.data = buffer.data.to(placement.device_of(name, blocks))
    if placement.blocks:
        stack = plain.get_submodule(blocks)
        for block, device in zip(stack, placement.blocks, strict=True):
            block.register_forward_pre_hook(partial(_fetch, device), with_kwargs=True)
        stack[-1].register_forward_hook(lambda _, __, output: send_to_device(output, placement.devices[0]))


def _fetch(device: str, _: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return send_to_device((arguments, options), device)
