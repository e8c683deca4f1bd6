"""What differs between model families: one entry each, which loading, the lens, the parts and export all read."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from rasteer_core.components import Kind
from rasteer_core.errors import RasteerError


@dataclass(frozen=True)
class Architecture:
    """The defaults are Llama's. A norm's kind and gain need no field, since `norms.py` measures them."""

    title: str
    # Module paths in transformers' model: the list of blocks, the two output projections in a block, and the last norm.
    blocks: str = "model.layers"
    attention_output: str = "self_attn.o_proj"
    mlp_output: str = "mlp.down_proj"
    final_norm: str = "model.norm"
    # In a block, the norm that the heads' or the neurons' summed output passes before it is added to the stream.
    output_norms: Mapping[Kind, str] = field(default_factory=dict)
    # The config's field for how far back a local layer looks.
    window: str | None = None
    # In a block, a buffer that masks attention by slot, and so has to give way to our mask by position.
    slot_mask: str | None = None
    gated_mlp: bool = True
    # Queries, keys and values are interleaved in one matrix, of which TransformerLens keeps a split copy.
    copies_qkv: bool = False
    # What transformers assumes where config.json is silent.
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def projection(self, kind: Kind) -> str:
        return self.attention_output if kind == "head" else self.mlp_output

    def find_projection(self, names: Iterable[str], layer: int, kind: Kind, suffix: str = "") -> str | None:
        """Its one name among modules or stored tensors, whose prefixes differ with wrappers and with age."""
        ending = f".{self.blocks.rpartition('.')[2]}.{layer}.{self.projection(kind)}{suffix}"
        found = [name for name in names if f".{name}".endswith(ending)]
        return found[0] if len(found) == 1 else None

    def is_on_the_way_to_the_logits(self, tensor: str) -> bool:
        """Whether a stored tensor lies in a block, the last norm or the unembedding, and not in a tower beside them."""
        modules = takewhile(lambda part: not part.isdigit(), tensor.split(".")[:-1])
        own = {*self.blocks.split("."), *self.final_norm.split("."), *_WRAPPERS, "lm_head", "embed_out"}
        return "." in tensor and own.issuperset(modules)


_WRAPPERS = ("base_model", "model", "language_model")
_TIED = {"tie_word_embeddings": True}
_SLIDING = "sliding_window"
_NORMED: dict[Kind, str] = {"head": "post_attention_layernorm", "neuron": "post_feedforward_layernorm"}
_GPT = Architecture("GPT", "transformer.h", "attn.c_proj", "mlp.c_proj", "transformer.ln_f", gated_mlp=False)
_GEMMA3 = Architecture(
    "Gemma 3",
    output_norms=_NORMED,
    window=_SLIDING,
    defaults=_TIED
    | {"vocab_size": 262_208, "max_position_embeddings": 131_072}
    | {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256},
)

# By the config's `model_type`.
ARCHITECTURES = {
    "gpt2": replace(_GPT, title="GPT-2", defaults=_TIED),
    "gpt_neo": replace(
        _GPT,
        title="GPT-Neo",
        attention_output="attn.attention.out_proj",
        window="window_size",
        slot_mask="attn.attention.bias",
        defaults=_TIED,
    ),
    "gptj": replace(_GPT, title="GPT-J", attention_output="attn.out_proj", mlp_output="mlp.fc_out"),
    "gpt_neox": Architecture(
        "Pythia",
        blocks="gpt_neox.layers",
        attention_output="attention.dense",
        mlp_output="mlp.dense_4h_to_h",
        final_norm="gpt_neox.final_layer_norm",
        gated_mlp=False,
        copies_qkv=True,
    ),
    "llama": Architecture("Llama"),
    "mistral": Architecture("Mistral", window=_SLIDING),
    "qwen2": Architecture("Qwen2", window=_SLIDING),
    "qwen3": Architecture("Qwen3", window=_SLIDING, defaults={"head_dim": 128}),
    "phi": Architecture(
        "Phi",
        attention_output="self_attn.dense",
        mlp_output="mlp.fc2",
        final_norm="model.final_layernorm",
        gated_mlp=False,
    ),
    "phi3": Architecture("Phi-3", window=_SLIDING),
    "starcoder2": Architecture("StarCoder2", mlp_output="mlp.c_proj", window=_SLIDING, gated_mlp=False, defaults=_TIED),
    "gemma2": Architecture("Gemma 2", output_norms=_NORMED, window=_SLIDING, defaults=_TIED | {"head_dim": 256}),
    "gemma3_text": _GEMMA3,
    "gemma3": replace(_GEMMA3, blocks="model.language_model.layers", final_norm="model.language_model.norm"),
    "olmo2": Architecture("OLMo 2", output_norms=_NORMED),
}
# For sizing a family that is not listed. Its paths come from TransformerLens, in `bridging.py`.
UNLISTED = Architecture("unlisted")
FAMILIES = ", ".join(dict.fromkeys(each.title for each in ARCHITECTURES.values()))

_EXPERT_COUNT = re.compile(r"(moe_)?(n|num)_(local_|routed_)?experts")
_ATTENTION_LAYERS = {"attention", "full_attention", "sliding_attention", "chunked_attention"}
_MULTIPLIERS = ("residual_multiplier", "logits_scaling", "logit_scale")


def is_listed(config: Mapping[str, Any]) -> bool:
    return config["model_type"] in ARCHITECTURES


def family_title(config: Mapping[str, Any]) -> str:
    return ARCHITECTURES[config["model_type"]].title if is_listed(config) else config["model_type"]


def text_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """A multimodal model keeps its language model's settings one level down."""
    inner = config.get("text_config")
    return {**config, **inner} if isinstance(inner, dict) else dict(config)


def stored_dtype(config: Mapping[str, Any]) -> str:
    return config.get("dtype") or config.get("torch_dtype") or "float32"


def is_tied(config: Mapping[str, Any]) -> bool:
    """Whether the embedding and the unembedding are one matrix."""
    defaults = ARCHITECTURES.get(config["model_type"], UNLISTED).defaults
    return bool({**defaults, **text_config(config)}.get("tie_word_embeddings"))


def refuse_by_name(name: str, config: Mapping[str, Any]) -> None:
    """Refuse what the method cannot read, as far as the config tells."""
    family = config.get("model_type")
    if not isinstance(family, str):
        raise RasteerError(f"The config.json of {name} has no model_type. Write it with save_pretrained().")
    text = text_config(config)
    if not is_listed(config) and (reason := _why_unreadable(family, text)):
        raise RasteerError(f"{name} {reason}. Choose a model of one of these families: {FAMILIES}.")
    is_masked = any(str(kind).endswith("ForMaskedLM") for kind in text.get("architectures") or ())
    reads_ahead = text.get("use_bidirectional_attention") or text.get("is_causal") is False
    if text.get("is_encoder_decoder") or is_masked or reads_ahead:
        raise RasteerError(f"{name} ({family}) does not read only from left to right. Choose a causal language model.")
    # Last, since the original of a model that is refused above would be refused too.
    if text.get("quantization_config") or config.get("quantization_config"):
        raise RasteerError(
            f"{name} is quantized, and the lens needs plain weights. Use the original, in int8 if it is large."
        )


def _why_unreadable(family: str, text: Mapping[str, Any]) -> str | None:
    experts = any(_EXPERT_COUNT.fullmatch(key) and value not in (None, 0, 1) for key, value in text.items())
    if experts or re.search("moe|mixtral|dbrx", family):
        return f"is a mixture of experts ({family}), whose MLP is not one list of neurons"
    other_layers = sorted(set(map(str, text.get("layer_types") or ())) - _ATTENTION_LAYERS)
    other_layers += ["mamba"] if "mamba_d_state" in text else []
    if other_layers:
        return f"({family}) has {other_layers[0]} layers, which are not attention heads"
    if family.startswith(("gemma4", "gemma3n")):
        return f"({family}) rescales the residual stream in each layer, so that is no sum of what its components write"
    if scaled := [key for key in _MULTIPLIERS if text.get(key) not in (None, 1)]:
        return f"({family}) has the setting {scaled[0]}, with which its heads and neurons do not sum to its logits"
    if family in ("bloom", "mpt") or text.get("alibi"):
        return f"({family}) takes its positions from the attention mask (ALiBi), so its prompts cannot be packed"
    return None
