"""Give a loaded model to its user, as the TransformerLens model that they know."""

from typing import Any

import torch
from transformer_lens.model_bridge.sources._bridge_builder import configure_tokenizer
from transformers.pytorch_utils import Conv1D

from rasteer_core.engine.models.architectures import ARCHITECTURES
from rasteer_core.engine.models.model import Model


def hand_over(model: Model, model_type: str, *, bos: bool, is_float32: bool) -> Any:
    """Its bridge, less what suits only our own forwards. `model` must not be run afterwards."""
    bridge = model._bridge
    bridge.tokenizer = configure_tokenizer(model.tokenizer._tokenizer, bridge.cfg)
    bridge.cfg.default_prepend_bos = bos and model.tokenizer.bos is not None
    if is_float32:
        for module in bridge.modules():
            if isinstance(module, torch.nn.Linear | Conv1D):
                vars(module).pop("forward", None)  # our faster product has no gradient for the weights
        bridge.requires_grad_(True)
    if (family := ARCHITECTURES.get(model_type)) and family.slot_mask:
        _restore_masks(model, family.slot_mask.rpartition(".")[2])
    return bridge


def _restore_masks(model: Model, buffer: str) -> None:
    """We pass each layer's mask in, so the one that it held was opened up."""
    length = model.sizes.context_length
    for layer, block in enumerate(model._bridge.blocks):
        for module in block.modules():
            if (opened := module._buffers.get(buffer)) is not None:
                window = model.modules.windows.get(layer, length)
                mask = torch.ones(length, length, dtype=opened.dtype, device=opened.device).tril().triu(1 - window)
                setattr(module, buffer, mask[None, None])
