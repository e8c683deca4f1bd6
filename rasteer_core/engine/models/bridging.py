"""Wrap a transformers model in a TransformerLens bridge, and learn from that the paths of a family we do not list."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from transformer_lens.factories.architecture_adapter_factory import SUPPORTED_ARCHITECTURES
from transformer_lens.model_bridge.sources import build_bridge_config_from_hf, build_bridge_from_module
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from rasteer_core.components import Kind
from rasteer_core.engine.models import storage
from rasteer_core.engine.models.architectures import ARCHITECTURES, FAMILIES, Architecture
from rasteer_core.errors import RasteerError

logging.getLogger("transformer_lens").setLevel(logging.ERROR)

_MOST_SLOTS = 2**20


def bridged_class(name: str, model_type: str) -> str:
    if (found := MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(model_type)) not in SUPPORTED_ARCHITECTURES:
        raise RasteerError(
            f"{name} has the architecture {model_type!r}, which TransformerLens cannot load as a causal language "
            f"model. Choose a model of one of these families: {FAMILIES}."
        )
    return str(found)


def architecture_of(name: str, config: Any) -> Architecture:
    """`config` is transformers' own object."""
    if config.model_type in ARCHITECTURES:
        return ARCHITECTURES[config.model_type]
    kind = bridged_class(name, config.model_type)
    try:
        adapter = SUPPORTED_ARCHITECTURES[kind](build_bridge_config_from_hf(config, kind, name, torch.float32))
        mapping = adapter.component_mapping
        inner = mapping["blocks"].submodules

        def path(part: str, projection: str) -> str:
            return ".".join(filter(None, (inner[part].name, inner[part].submodules[projection].name)))

        norms: dict[Kind, str] = {"head": "ln1_post", "neuron": "ln2_post"}
        return Architecture(
            config.model_type,
            mapping["blocks"].name,
            path("attn", "o"),
            path("mlp", "out"),
            mapping["ln_final"].name,
            {kind: inner[key].name for kind, key in norms.items() if key in inner},
            window="sliding_window",
        )
    except Exception as error:  # each adapter has errors of its own
        raise RasteerError(
            f"{name} has the architecture {config.model_type!r}, which is not a stack of attention heads and MLPs "
            f"with a final norm ({type(error).__name__}: {error}). Choose a model of one of these families: {FAMILIES}."
        ) from error


def make_bridge(plain: Any, family: Architecture) -> Any:
    """It replaces the model's modules with wrappers, so the plain model is used up."""
    if family.slot_mask:
        owner, _, buffer = family.slot_mask.rpartition(".")
        for block in plain.get_submodule(family.blocks):
            attention = block.get_submodule(owner)
            setattr(attention, buffer, getattr(attention, buffer).new_ones(1).expand(1, 1, _MOST_SLOTS, _MOST_SLOTS))
    return build_bridge_from_module(plain, type(plain).__name__, hf_config=plain.config, post_adapter_hook=_adapt)


def _adapt(adapter: Any) -> None:
    for component in adapter.component_mapping["blocks"].submodules.values():
        for name in ("split_qkv_matrix", "split_gate_up_matrix"):
            if split := vars(component).get(name):
                setattr(component, name, _keeping_small(split))


def _keeping_small(split: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The bridge cuts a fused matrix into its parts, by rows. A small one is widened for that, one at a time.

    Rounding the parts again changes nothing, since they keep its columns' scales and each row is rounded apart.
    """

    def split_small(owner: Any) -> Any:
        # Of an attention's or an MLP's matrices, the fused one is the largest.
        fused = max(filter(storage.matrix_of, owner.children()), key=lambda child: child.weight.numel(), default=None)
        if fused is None or (matrix := storage.matrix_of(fused)) is None:
            return split(owner)
        storage.keep_whole(fused, storage.by_output(fused, matrix.widened()))
        parts = split(owner)
        dtype = matrix.values.dtype
        device = matrix.values.device
        for part in parts:
            storage.keep_small(part, storage.Matrix.of(part.weight.detach(), dtype, device, matrix.column_scales))
        storage.empty(fused, device)
        return parts

    return split_small
