"""Merge a LoRA adapter into its base. It is a module of its own, because peft is slow to import."""

import copy
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from peft.tuners.lora import LoraLayer
from torch import Tensor

from rasteer_core.engine.models import hub, storage
from rasteer_core.engine.models.checkpoints import read_tensors, tie_if_equal, worth_naming
from rasteer_core.engine.models.checks import checking, require_same_logits, sample_logits
from rasteer_core.engine.models.placement import is_out_of_memory
from rasteer_core.engine.models.source import Source
from rasteer_core.errors import RasteerError

# These ways of starting an adapter also change its base, which peft does again whenever it loads one.
_CHANGING_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")


def merge_adapter(source: Source, plain: Any) -> list[str]:
    """Change the model in place, and give the adapter's tensors that were not used."""
    folder = source.adapter_folder()
    assert folder is not None
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]), torch.no_grad():
            warnings.simplefilter("ignore")  # what matters among them is in the report
            torch.manual_seed(0)
            _add_tokens(plain, folder)
            was_tied = _shares_embeddings(plain)
            unembedding = plain.get_output_embeddings()
            wrapped, unused = _attach(source, plain, folder)
            expected = _unmerged_logits(wrapped)
            if was_tied:  # or peft would merge an adapter on either side into both
                unembedding.weight = torch.nn.Parameter(unembedding.weight.detach().clone())
            for layer in _deferred_layers(wrapped):
                _merge_when_read(layer)
            wrapped.merge_and_unload(safe_merge=True)
    except Exception as error:  # peft passes on each loader's own errors
        if isinstance(error, RasteerError) or is_out_of_memory(error):
            raise
        cause = " ".join(str(error).split())[:300]
        raise RasteerError(
            f"The adapter {source.name} cannot be merged onto {source.files[0].name} ({cause}). "
            "Check that this is the model it was trained on. --base names another."
        ) from error
    if source.has_other_base and any("lora_" in name for name in unused):
        raise RasteerError(
            f"The adapter {source.name} has layers that {source.files[0].name} lacks, so it is for another model."
        )
    if was_tied:
        tie_if_equal(plain)
        plain.config.tie_word_embeddings = _shares_embeddings(plain)
    with checking(source.name, "its merged logits equal peft's own", "Such an adapter cannot be merged."):
        require_same_logits(sample_logits(plain.eval()), expected)
    return worth_naming(unused)


def _shares_embeddings(plain: Any) -> bool:
    return plain.get_input_embeddings().weight is plain.get_output_embeddings().weight


def _add_tokens(plain: Any, folder: Path) -> None:
    """Grow the embeddings to those that the adapter stores, or else, as peft does, to its tokenizer."""
    embedding = plain.get_input_embeddings()
    names = [name for name, module in plain.named_modules() if module in (embedding, plain.get_output_embeddings())]
    endings = tuple(f".{name}{inner}.weight" for name in names for inner in ("", ".base_layer"))
    tensors = read_tensors(hub.adapter_files(folder)[1])
    rows = [len(tensor) for name, tensor in tensors.items() if name.endswith(endings)]
    if rows and max(rows) != len(embedding.weight):
        plain.resize_token_embeddings(max(rows), mean_resizing=False)
    elif not rows and hub.has_tokenizer(folder):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, config=plain.config, trust_remote_code=False)
        if len(tokenizer) > len(embedding.weight):
            plain.resize_token_embeddings(len(tokenizer))


def _attach(source: Source, plain: Any, folder: Path) -> tuple[Any, list[str]]:
    config = peft.LoraConfig.from_pretrained(str(folder))
    is_deferred = any(map(storage.reader_of, plain.modules()))
    if is_deferred and str(config.init_lora_weights).lower().startswith(_CHANGING_THE_BASE):
        raise RasteerError(
            f"The adapter {source.name} was started with {config.init_lora_weights}, which needs all of its base in "
            "memory. Use --dtype float32 --device cpu, or merge it with peft first."
        )
    if is_deferred:
        _read_modules_to_save(plain, config.modules_to_save or [])
    wrapped = peft.PeftModel(plain, config)
    report = wrapped.load_adapter(str(folder), "default", torch_device="cpu")
    if report.missing_keys:
        raise ValueError(f"it has no weights for {report.missing_keys[0]}")
    return wrapped.eval(), report.unexpected_keys


def _read_modules_to_save(plain: Any, endings: list[str]) -> None:
    """peft copies these modules and loads the adapter's values into the copies, so they need real weights."""
    for name, owner in plain.named_modules():
        for module in owner.modules() if name.endswith(tuple(endings)) else ():
            if read := storage.reader_of(module):
                storage.keep_whole(module, read().to(torch.float32, copy=True))


def _deferred_layers(wrapped: Any) -> list[Any]:
    layers = [module for module in wrapped.modules() if isinstance(module, LoraLayer)]
    return [layer for layer in layers if storage.reader_of(layer.get_base_layer())]


def _unmerged_logits(wrapped: Any) -> Tensor:
    """DoRA reads its base's weight directly, so a deferred one is held for as long as its layer runs."""

    def run(layer: Any, *arguments: Any) -> Tensor:
        base = layer.get_base_layer()
        with storage.holding(base, base.read_weight().float()):
            return type(layer).forward(layer, *arguments)

    with ExitStack() as undo:
        for layer in _deferred_layers(wrapped):
            vars(layer)["forward"] = partial(run, layer)
            undo.callback(vars(layer).pop, "forward")
        return sample_logits(wrapped)


def _merge_when_read(layer: Any) -> None:
    """The adapter is added to the stored weight and not to a rounded one, from which rounding would take it again."""
    base = layer.get_base_layer()
    read = base.read_weight

    @torch.no_grad()
    def read_merged() -> Tensor:
        # The adapter's own bias is in the module's already, so this merge adds it to a copy.
        settled_bias = base.bias
        with storage.holding(base, read().to(torch.float32, copy=True)):
            base.bias = copy.deepcopy(settled_bias)
            layer.merged_adapters.clear()
            layer.merge(safe_merge=True)
            base.bias = settled_bias
            return base.weight.detach()

    with storage.holding(base, read().to(torch.float32, copy=True)):
        layer.merge(safe_merge=True)
    storage.defer(base, read_merged)
