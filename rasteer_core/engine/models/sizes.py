"""A model's sizes, from its config alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rasteer_core.components import Shape
from rasteer_core.engine.models.architectures import (
    ARCHITECTURES,
    FAMILIES,
    UNLISTED,
    family_title,
    is_listed,
    is_tied,
    text_config,
)
from rasteer_core.errors import RasteerError

# In int8, this many neighbouring weights share a float32 scale.
INT8_GROUP = 64
# The bytes of a projection's weight in each dtype, the most exact first.
BYTES = {"float32": 4, "bfloat16": 2, "int8": 1 + 4 / INT8_GROUP}

# Llama's name for a size -> the names that other families give it.
_OTHER_NAMES = {
    "hidden_size": ("n_embd", "d_model"),
    "num_hidden_layers": ("n_layer", "num_layers", "n_layers"),
    "num_attention_heads": ("n_head", "num_heads", "n_heads"),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size"),
    "max_position_embeddings": ("n_positions", "max_seq_len"),
}
# Kinds of local attention that our mask does not follow in an unlisted family.
_UNKNOWN_WINDOWS = ("window_size", "attention_window_size", "attention_chunk_size", "local_attention")


@dataclass(frozen=True)
class Sizes:
    shape: Shape
    context_length: int
    vocabulary: int
    # The weights that every token passes through, which set the cost of a forward.
    block_parameters: int
    parameters: int
    # What TransformerLens holds in float32 beyond the model's own weights. All of it is in the blocks.
    copied_parameters: int = 0

    def block_bytes(self, dtype: str) -> int:
        copied = self.copied_parameters if dtype == "float32" else 0
        return int((self.block_parameters + copied) * BYTES[dtype])

    def loaded_bytes(self, dtype: str) -> int:
        """Embeddings are never kept in under 16 bits."""
        return self.block_bytes(dtype) + int((self.parameters - self.block_parameters) * max(2, BYTES[dtype]))


def sizes_of(config: Mapping[str, Any]) -> Sizes:
    family = ARCHITECTURES.get(config["model_type"], UNLISTED)
    text = {**family.defaults, **text_config(config)}
    for usual, others in _OTHER_NAMES.items():
        text[usual] = next((text[name] for name in (usual, *others) if text.get(name)), None)
    width = text["hidden_size"]
    vocabulary = text["vocab_size"]
    shape = Shape(text["num_hidden_layers"], text["num_attention_heads"], text["intermediate_size"] or 4 * width)
    head_width = text.get("head_dim") or width // shape.heads
    attention = 2 * width * head_width * (shape.heads + (text.get("num_key_value_heads") or shape.heads))
    blocks = shape.layers * (attention + (3 if family.gated_mlp else 2) * width * shape.neurons)
    embeddings = vocabulary * width * (1 if is_tied(config) else 2)
    stored = blocks + embeddings + _vision_parameters(config.get("vision_config") or {})
    context = _context_length(text, is_listed(config))
    return Sizes(shape, context, vocabulary, blocks, stored, family.copies_qkv * shape.layers * 3 * width**2)


def outline_of(config: Mapping[str, Any]) -> str:
    """What two models must share for a component's name to mean the same place in both."""
    shape = sizes_of(config).shape
    return f"{family_title(config)}, {shape.layers} layers of {shape.heads} heads and {shape.neurons} neurons"


def _vision_parameters(vision: Mapping[str, Any]) -> int:
    width = vision.get("hidden_size", 0)
    return vision.get("num_hidden_layers", 0) * width * (4 * width + 2 * vision.get("intermediate_size", 0))


def _context_length(text: Mapping[str, Any], listed: bool) -> int:
    limits = [text["max_position_embeddings"] or 2048]
    rope = text.get("rope_parameters") or text.get("rope_scaling") or {}
    if {rope.get("rope_type"), rope.get("type")} & {"longrope", "su"}:
        # Past this length every rotation changes, so a prompt's logits would depend on the longest in its batch.
        limits.append(text.get("original_max_position_embeddings") or rope.get("original_max_position_embeddings"))
    if not listed:
        limits += [text.get(name) for name in _UNKNOWN_WINDOWS]
    return min(limit for limit in limits if limit)


def check_sizes(name: str, config: Mapping[str, Any]) -> None:
    try:
        sizes_of(config)
    except (KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
        if is_listed(config):
            raise RasteerError(f"The config.json of {name} lacks a valid size ({error}). Save it again.") from error
        raise RasteerError(
            f"{name} has the architecture {config['model_type']!r}, whose config does not give its layers, heads and "
            f"neurons. Choose a model of one of these families: {FAMILIES}."
        ) from error
