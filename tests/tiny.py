"""Tiny random models of each family, with random biases and gains so that a dropped one fails a test."""

import json
import warnings

import numpy as np
import peft
import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from rasteer_core.analyses.common.query import Query
from rasteer_core.engine.models.model import Model
from rasteer_core.plan import Plan
from rasteer_core.study import Study, setup_of
from rasteer_core.tasks.parentheses import paper_template
from rasteer_core.tasks.task import Example, Task
from tests.forwards import next_logits

VOCABULARY = 420
CONTEXT = 160
_SIZES = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 0}
_BLOCKS = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4, "intermediate_size": 48}
_BLOCKS |= {"max_position_embeddings": CONTEXT, **_SIZES}
_GPT = {"n_embd": 32, "n_layer": 3, "n_head": 4, "n_inner": 48, "n_positions": CONTEXT, **_SIZES}
# Shorter than the tests' prompts.
WINDOW = 5
GROUPED = _BLOCKS | {"num_key_value_heads": 2}
_SLIDING = GROUPED | {"sliding_window": WINDOW}
# Gemma's heads are not d_model / heads wide, and its queries are not scaled by their width.
_GEMMA = _SLIDING | {"head_dim": 12, "query_pre_attn_scalar": 7}
_GEMMA3 = _GEMMA | {"sliding_window_pattern": 2, "rope_theta": 1e6, "rope_local_base_freq": 1e4}
_VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
# The odd fields are those of the real models' configs.
CONFIGS = {
    "gpt2": lambda: transformers.GPT2Config(**_GPT),
    "pythia": lambda: transformers.GPTNeoXConfig(**_BLOCKS),
    # Grouped-query attention, and a head width that is not d_model / heads.
    "llama": lambda: transformers.LlamaConfig(head_dim=12, attention_bias=True, mlp_bias=True, **GROUPED),
    # A window that is named but switched off.
    "qwen2": lambda: transformers.Qwen2Config(tie_word_embeddings=True, rope_theta=1e6, **_SLIDING),
    "qwen3": lambda: transformers.Qwen3Config(head_dim=12, use_sliding_window=True, max_window_layers=1, **_SLIDING),
    "mistral": lambda: transformers.MistralConfig(head_dim=12, **_SLIDING),
    "phi": lambda: transformers.PhiConfig(partial_rotary_factor=0.5, **_BLOCKS),
    "phi3": lambda: transformers.Phi3Config(
        pad_token_id=0,
        partial_rotary_factor=0.75,
        original_max_position_embeddings=CONTEXT,
        rope_scaling={"type": "longrope", "short_factor": [1.0, 1.1, 1.3], "long_factor": [1.0, 8.0, 40.0]},
        **_SLIDING | {"max_position_embeddings": 32 * CONTEXT},
    ),
    "starcoder2": lambda: transformers.Starcoder2Config(rope_theta=999999.44, residual_dropout=0.1, **_SLIDING),
    # The caps are low enough to bite on a tiny model's logits.
    "gemma2": lambda: transformers.Gemma2Config(final_logit_softcapping=6.0, attn_logit_softcapping=4.0, **_GEMMA),
    "gemma3": lambda: transformers.Gemma3TextConfig(**_GEMMA3),
    "gemma3-multimodal": lambda: transformers.Gemma3Config(
        text_config=_GEMMA3 | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        vision_config=_VISION | {"image_size": 8, "patch_size": 4, "vision_use_head": False},
        mm_tokens_per_image=4,
        image_token_index=VOCABULARY - 1,
    ),
    "olmo2": lambda: transformers.Olmo2Config(rope_theta=5e5, **GROUPED),
    "gptj": lambda: transformers.GPTJConfig(rotary_dim=4, **_GPT),
    "gpt-neo": lambda: transformers.GPTNeoConfig(
        attention_types=[[["global", "local"], 1], [["local"], 1]],
        window_size=WINDOW,
        num_layers=3,
        num_heads=4,
        **{name: size for name, size in _BLOCKS.items() if not name.startswith("num_")},
    ),
}
# Between them: both kinds of norm and of projection, parallel blocks, grouped queries, windows, normed outputs, a cap.
REPRESENTATIVE = ("gpt2", "pythia", "llama", "gemma2")


def make_tokenizer(*, bos=True, closers=4):
    tokenizer = Tokenizer(models.BPE())
    words = pre_tokenizers.Split(Regex(r" ?\p{L}+|\p{N}|\)+|\(+|\s|."), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, pre_tokenizers.ByteLevel(False, use_regex=False)])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<|endoftext|>"], initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(
        ["(( is are"] + [paper_template(d, 1) + ")" * d for d in range(1, closers + 1)], trainer
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<|endoftext|>" if bos else None, eos_token="<|endoftext|>"
    )


def write_model(folder, family, *, seed=0, closers=4):
    """`family` is a name in CONFIGS, or a config."""
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[family]() if isinstance(family, str) else family)
    tokenizer = make_tokenizer(bos=family != "qwen2", closers=closers)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            # Gemma's gain is 1 + w.
            is_gain = parameter.ndim == 1 and name.endswith("weight") and "gemma" not in model.config.model_type
            parameter.copy_(is_gain + 0.25 * torch.randn_like(parameter))
        # Loud candidates pass the gate and get promoted often enough for every branch to be tested.
        for depth in range(1, closers + 1):
            model.get_output_embeddings().weight[tokenizer.convert_tokens_to_ids(")" * depth)] *= 1.7
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def write_adapter(folder, base, added_tokens=0, **options):
    """Save a random LoRA adapter, and return the base with it attached but not merged."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    if added_tokens:
        model.resize_token_embeddings(VOCABULARY + added_tokens, mean_resizing=False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(base)
        tokenizer.add_tokens([f"<{number}>" for number in range(len(tokenizer), VOCABULARY + added_tokens)])
        tokenizer.save_pretrained(folder)
    config = peft.LoraConfig(**{"r": 2, "target_modules": "all-linear", "init_lora_weights": False} | options)
    with warnings.catch_warnings(action="ignore"):
        adapted = peft.get_peft_model(model, config).eval()
        for name, parameter in adapted.requires_grad_(False).named_parameters():
            if "modules_to_save" in name:
                parameter += 0.1 * torch.randn_like(parameter)
        adapted.save_pretrained(folder)
    return adapted


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def small_task(numbers=12):
    """The parentheses task on a few numbers."""
    examples = [
        Example(prompt, ")" * depth, f"{depth}-paren", split, (prompt.replace("(", "((", 1), ")" * (depth % 4 + 1)))
        for place, split in enumerate(("train", "dev", "test"))
        for n in range(100 + place, 100 + 21 * numbers, 21)
        for depth in (1, 2, 3, 4)
        for prompt in [paper_template(depth, n)]
    ]
    return Task("small", tuple(examples), long_answers="refuse")


def given(value):
    """A query whose result is known."""
    return Query(repr(value), lambda: value, lambda: value)


SCALES = {"L0H1": 2.5, "L1H3": 0.0, "L2H0": 1.5, "L1N7": 3.0, "L2N40": 0.2}
PROMPT = "print(str(str(42"


def logits_of(study, tokens, scales=None):
    return next_logits(setup_of(study).runner, tuple(tokens), scales or {})


def plan_for(study, scales=SCALES):
    return Plan(setup_of(study).name, scales)


def count_like(monkeypatch, folder, count):
    """Make this model a stand-in that likes longer runs of `)` the more, the higher `count(prompt)` is."""
    setup_of(Study(folder)).weights.load()  # a stand-in would fail the checks at load
    forward = Model.forward

    def counting(model, batch, *arguments, **options):
        trace = forward(model, batch, *arguments, **options)
        rows, places = np.divmod(batch.reads, batch.tokens.shape[1])
        visible = np.broadcast_to(batch.visible, (len(batch.tokens), *batch.visible.shape[1:]))
        counts = [
            count(model.tokenizer.decode(batch.tokens[row][visible[row, place]].tolist()))
            for row, place in zip(rows, places, strict=True)
        ]
        if options.get("logits", True):
            closers = [model.tokenizer.encode(")" * length, bos=False)[0] for length in (1, 2, 3, 4)]
            liking = torch.outer(torch.tensor(counts) - 4.0, torch.arange(4.0)) / 4
            trace.logits[:, closers] = (50 + liking).to(trace.logits)
        return trace

    monkeypatch.setattr(Model, "forward", counting)
