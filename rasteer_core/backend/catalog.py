"""The families that are supported, the models that are offered, and what a config says about a model."""

import os
from pathlib import Path
from typing import Any

from rasteer_core.components import Shape
from rasteer_core.errors import RasteerError

DEFAULT_MODEL = "openai-community/gpt2"
FAMILIES = {"gpt2": "GPT-2", "gpt_neox": "Pythia", "llama": "Llama", "qwen2": "Qwen2"}
BYTES = {"float32": 4, "bfloat16": 2}

# Hub id -> name and parameters.
SMALL_MODELS = {
    DEFAULT_MODEL: "GPT-2 Small · 124M",
    "distilbert/distilgpt2": "DistilGPT2 · 82M",
    "EleutherAI/pythia-160m": "Pythia · 160M",
    "EleutherAI/pythia-410m": "Pythia · 410M",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "SmolLM2 Instruct · 135M",
    "HuggingFaceTB/SmolLM2-360M": "SmolLM2 · 360M",
}
PAPER_MODELS = {
    "openai-community/gpt2-medium": "GPT-2 Medium · 355M",
    "openai-community/gpt2-large": "GPT-2 Large · 774M",
    "openai-community/gpt2-xl": "GPT-2 XL · 1.6B",
    "Qwen/Qwen2.5-3B": "Qwen2.5 · 3.1B",
    "codellama/CodeLlama-7b-hf": "CodeLlama · 6.7B",
    "meta-llama/Llama-2-7b-hf": "Llama 2 · 6.7B",
    "EleutherAI/pythia-6.9b": "Pythia · 6.9B",
    "meta-llama/Meta-Llama-3-8B": "Llama 3 · 8B",
    "EleutherAI/pythia-12b": "Pythia · 12B",
}
_SHORT_IDS = {name.split("/")[1]: name for name in SMALL_MODELS | PAPER_MODELS if "gpt2" in name}


def canonical_name(model: str | Path) -> str:
    """A folder's absolute path, or the full hub id, so that one model has one name."""
    text = str(model).strip()
    if text and os.path.isdir(folder := os.path.expanduser(text)):
        return os.path.realpath(folder)
    return _SHORT_IDS.get(text, text)


def check_supported(name: str, config: dict[str, Any]) -> None:
    family = config.get("model_type")
    if not isinstance(family, str) or family not in FAMILIES:
        raise RasteerError(
            f"{name} has the architecture {family!r}, which is not supported. "
            f"Choose a model of one of these families: {', '.join(FAMILIES.values())}."
        )
    if config.get("quantization_config"):
        raise RasteerError(f"{name} is quantized, and the lens needs plain weights. Use the original model.")
    try:
        count_parameters(config)
    except (KeyError, TypeError, ZeroDivisionError) as error:
        raise RasteerError(f"The config.json of {name} lacks a valid size ({error}). Save it again.") from error


def width_of(config: dict[str, Any]) -> int:
    return config["n_embd" if config["model_type"] == "gpt2" else "hidden_size"]


def shape_of(config: dict[str, Any]) -> Shape:
    if config["model_type"] == "gpt2":
        return Shape(config["n_layer"], config["n_head"], config.get("n_inner") or 4 * config["n_embd"])
    return Shape(config["num_hidden_layers"], config["num_attention_heads"], config["intermediate_size"])


def context_length(config: dict[str, Any]) -> int:
    length = config.get("n_positions") or config.get("max_position_embeddings") or 2048
    # Our own attention mask replaces the model's, so a sliding window must never come into play.
    return min(length, config.get("sliding_window") or length) if config.get("use_sliding_window") else length


def count_block_parameters(config: dict[str, Any]) -> int:
    """The weights that every token passes through, which set the cost of a forward."""
    shape, width = shape_of(config), width_of(config)
    head_width = config.get("head_dim") or width // shape.heads
    attention = 2 * width * head_width * (shape.heads + (config.get("num_key_value_heads") or shape.heads))
    matrices = 3 if config["model_type"] in ("llama", "qwen2") else 2
    return shape.layers * (attention + matrices * width * shape.neurons)


def count_parameters(config: dict[str, Any]) -> int:
    tied = config.get("tie_word_embeddings", config["model_type"] == "gpt2")
    return count_block_parameters(config) + config["vocab_size"] * width_of(config) * (1 if tied else 2)


def count_loaded_parameters(config: dict[str, Any]) -> int:
    """Pythia's queries, keys and values are interleaved in one matrix, and TransformerLens keeps a split copy."""
    is_copied = config["model_type"] == "gpt_neox"
    return count_parameters(config) + is_copied * shape_of(config).layers * 3 * width_of(config) ** 2
