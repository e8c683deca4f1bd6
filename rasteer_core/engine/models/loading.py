"""Load a model: its weights, any adapter and its tokenizer, in a bridge, and checked."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import transformers

from rasteer_core.engine.models import hub, kernels, settling
from rasteer_core.engine.models.architectures import Architecture, is_listed, text_config
from rasteer_core.engine.models.arithmetic import choose_arithmetic, exact_float32
from rasteer_core.engine.models.bridging import architecture_of, make_bridge
from rasteer_core.engine.models.checkpoints import Fingerprint, load_config, load_plain, random_plain, skeleton_of
from rasteer_core.engine.models.checks import Comparison, ThoroughComparison, check_layout, check_parts_sum, checking
from rasteer_core.engine.models.facts import Facts
from rasteer_core.engine.models.model import Model
from rasteer_core.engine.models.modules import Modules
from rasteer_core.engine.models.placement import Placement, free_memory, is_out_of_memory, needed_bytes
from rasteer_core.engine.models.source import Source
from rasteer_core.engine.models.tokenizer import Tokenizer
from rasteer_core.errors import OutOfMemoryError, RasteerError
from rasteer_core.text.labels import some_of

# Merges an adapter into a model, and gives the adapter's tensors that were not used.
Merge = Callable[[Source, Any], list[str]]
# The arithmetic is tried on the end of a long prompt alone.
_MOST_TRIED_TOKENS = 128
_SAMPLE_TEXT = "if x:\n    print(str(12), y)"


def check_config(source: Source) -> None:
    """Refuse a family that is not listed, as far as its modules tell with no weights."""
    if is_listed(source.config):
        return
    config = load_config(source)
    family = architecture_of(source.name, config)
    with checking(source.name, "transformers can build it"):
        skeleton = skeleton_of(config)
    check_layout(source.name, skeleton, family, source.sizes.shape)


@exact_float32()
def load_model(
    source: Source,
    folder: Path,
    placement: Placement,
    random_seed: int | None = None,
    merge: Merge | None = None,
    prompts: Sequence[str] = (),
    report: Callable[[float], None] = lambda share: None,
) -> tuple[Model, Facts]:
    """bfloat16 arithmetic is used only if it passes on `prompts`. `report` hears what share of the weights is in."""
    check_config(source)
    raw_tokenizer, ends = load_tokenizer(source, folder)
    deferred = placement != Placement(("cpu",), "float32")
    try:
        if random_seed is None:
            plain, unused = load_plain(source, folder, deferred=deferred)
        else:
            # Drawn a matrix at a time it is another network, so a GPU gets the CPU's wherever the CPU could hold that.
            fits_whole = placement.dtype == "float32" and needed_bytes(source.sizes, "float32") <= free_memory("cpu")
            plain = random_plain(source, folder, random_seed, deferred=deferred and not fits_whole)
            unused = []
        if source.merged and random_seed is not None and len(raw_tokenizer) > source.sizes.vocabulary:
            plain.resize_token_embeddings(len(raw_tokenizer), mean_resizing=False)
        unused += merge(source, plain) if merge else []
        family = architecture_of(source.name, plain.config)
        _refuse_dropped(source, family, unused)
        fingerprint = _settle(plain, placement, family, report)
        model = _bridged(source, plain, family, raw_tokenizer, ends)
        if placement.dtype == "bfloat16":
            encoded = [model.tokenizer.encode(prompt, bos=True) for prompt in prompts]
            longest = min(_MOST_TRIED_TOKENS, model.sizes.context_length)
            choose_arithmetic(model, [tokens[-longest:] for tokens in encoded if tokens], placement.devices)
    except (RuntimeError, MemoryError, OSError) as error:
        if not is_out_of_memory(error):
            raise
        smaller = "" if placement.dtype == "int8" else "--dtype int8 or "
        raise OutOfMemoryError(
            f"Memory ran out while loading {source.name}. Free some, or try {smaller}a smaller model."
        ) from error
    return model, Facts(str(fingerprint), unused, fingerprint.exact_in_bfloat16)


def _refuse_dropped(source: Source, family: Architecture, unused: list[str]) -> None:
    if dropped := list(filter(family.is_on_the_way_to_the_logits, unused)):
        raise RasteerError(
            f"{source.name} has weights that its architecture has no place for: {some_of(dropped, 3)}. Without them "
            "it is another model. If its config has a setting for them, such as mlp_bias, turn that on; or remove them."
        )


def _settle(plain: Any, placement: Placement, family: Architecture, report: Callable[[float], None]) -> Fingerprint:
    fingerprint = Fingerprint()
    total = plain.num_parameters()
    done = 0
    for name, weight in settling.exact_weights(plain):
        fingerprint.add(weight)
        settling.settle_weight(plain, name, weight, placement, family.blocks)
        done += weight.numel()
        report(done / total)
    settling.connect_devices(plain, placement, family.blocks)
    return fingerprint


def _bridged(source: Source, plain: Any, family: Architecture, raw_tokenizer: Any, ends: list[int | None]) -> Model:
    name = source.name
    # An adapter may have added tokens.
    sizes = replace(source.sizes, vocabulary=len(plain.get_input_embeddings().weight))
    # The bridge replaces modules with wrappers, so they are found, and the plain model is run, first.
    with checking(name, "it is a stack of attention heads and MLPs with a final norm"):
        modules = Modules(plain, family, sizes.shape)
    comparison = Comparison(name, plain) if is_listed(source.config) else ThoroughComparison(name, plain, modules)
    kernels.tune_plain(plain)
    tokenizer = Tokenizer(raw_tokenizer, sizes.context_length, sizes.vocabulary, ends)
    with checking(name, "TransformerLens can wrap it"):
        bridge = make_bridge(plain, family)
        bridge.requires_grad_(False)
        plain.requires_grad_(False)
        kernels.use_onednn(bridge)
        model = Model(bridge, modules, tokenizer, sizes)
    comparison.judge(model)
    check_parts_sum(model, name)
    return model


def load_tokenizer(source: Source, folder: Path) -> tuple[Any, list[int | None]]:
    """transformers' tokenizer, and the tokens that end a generation. An adapter's own come before its base's."""
    folders = [each for each in (source.adapter_folder(), folder) if each]
    try:
        own = next(filter(hub.has_tokenizer, folders))
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(own, config=config, trust_remote_code=False)
        if not _keeps_text(tokenizer) and (own / "tokenizer.json").is_file():
            # A class such as Llama's rebuilds the tokenizer in its own way, even if the file describes another kind.
            as_stored = transformers.PreTrainedTokenizerFast.from_pretrained(own)
            tokenizer = as_stored if _keeps_text(as_stored) else tokenizer
        tokenizer.chat_template = source.chat_template or tokenizer.chat_template  # the one that results are keyed by
        stored = [each / "generation_config.json" for each in folders if (each / "generation_config.json").is_file()]
        settings = json.loads(stored[0].read_bytes()) if stored else source.config
        ends = settings.get("eos_token_id", text_config(settings).get("eos_token_id"))
    except Exception as error:  # the tokenizers library raises plain Exception
        raise RasteerError(
            f"The tokenizer or a config of {source.name} cannot be loaded ({error}). Fetch it again."
        ) from error
    return tokenizer, ends if isinstance(ends, list) else [ends]


def _keeps_text(tokenizer: Any) -> bool:
    """Some put a space first, by design."""
    tokens = tokenizer.encode(_SAMPLE_TEXT, add_special_tokens=False)
    return tokenizer.decode(tokens, clean_up_tokenization_spaces=False).removeprefix(" ") == _SAMPLE_TEXT
