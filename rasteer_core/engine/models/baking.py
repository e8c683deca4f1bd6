"""Write a model's weights with a plan in them. The running model is untouched."""

import json
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

from rasteer_core.components import Component
from rasteer_core.engine.models import hub, storage
from rasteer_core.engine.models.architectures import stored_dtype
from rasteer_core.engine.models.bridging import architecture_of
from rasteer_core.engine.models.checkpoints import load_config, load_plain, read_tensors, skeleton_of
from rasteer_core.engine.models.loading import Merge
from rasteer_core.engine.models.modules import Modules, input_rows
from rasteer_core.engine.models.readout import vectors_of
from rasteer_core.engine.models.source import Source
from rasteer_core.errors import RasteerError
from rasteer_core.intervention import Readout


def bake_files(source: Source, folder: Path, scales: Mapping[str, float], out: Path) -> None:
    """Copy the stored tensors a file at a time, with their names and dtypes, and change only the scaled rows."""
    config = load_config(source, folder)
    family = architecture_of(source.name, config)
    skeleton = skeleton_of(config)
    shape = source.sizes.shape
    waiting = shape.factors(scales)
    files = hub.weight_files(folder)
    for place, file in enumerate(files, 1):
        tensors = read_tensors(file)
        if file.suffix != ".safetensors":  # where tied tensors cannot share their memory
            tensors = {name: value.contiguous().clone() for name, value in tensors.items()}
        for kind, layer in list(waiting):
            if key := family.find_projection(tensors, layer, kind, ".weight"):
                tensors[key] = tensors[key].clone()
                projection = skeleton.get_submodule(f"{family.blocks}.{layer}.{family.projection(kind)}")
                rows = input_rows(projection, tensors[key]).unflatten(0, (shape.width(kind), -1))
                factors = waiting.pop((kind, layer))
                for number in np.flatnonzero(factors != 1).tolist():
                    scale = float(factors[number])
                    rows[number] = rows[number].double() * scale
                    if not rows[number].isfinite().all():
                        raise RasteerError(
                            f"{Component(layer, kind, number).name} × {scale:g} overflows {rows.dtype}, in which "
                            "the model is stored. Use a smaller scale."
                        )
        written = "model.safetensors" if len(files) == 1 else f"model-{place:05}-of-{len(files):05}.safetensors"
        save_file(tensors, out / written, {"format": "pt"})
    for kind, layer in waiting:
        raise RasteerError(
            f"The files of {source.name} do not name {family.projection(kind)} of layer {layer} as the model does. "
            "Write it again with save_pretrained(), and export that."
        )
    _write_index(out)


def bake_merged(
    source: Source, folder: Path, dtype: str, merge: Merge, scales: Mapping[str, float], out: Path
) -> dict[str, Any]:
    """An adapter has no whole weights to copy, so they are merged afresh. Returns what must change in the config."""
    plain, _ = load_plain(source, folder, deferred=dtype != "float32")
    was_tied = plain.config.tie_word_embeddings
    merge(source, plain)
    changes: dict[str, Any] = {}
    # An adapter on the embedding or the unembedding alone has parted the two.
    if was_tied and not plain.config.tie_word_embeddings:
        changes["tie_word_embeddings"] = False
    if (vocabulary := len(plain.get_input_embeddings().weight)) != source.sizes.vocabulary:
        changes["vocab_size"] = vocabulary
    # A model that runs in int8 is written as its base is stored.
    written = stored_dtype(source.config) if dtype == "int8" else dtype
    with tempfile.TemporaryDirectory(dir=out.parent, ignore_cleanup_errors=True) as scratch:
        if dtype != "float32":
            _gather_on_disk(plain, getattr(torch, written), Path(scratch))
        Modules(plain, architecture_of(source.name, plain.config), source.sizes.shape).bake(scales)
        plain.save_pretrained(out, max_shard_size="2GB")
    for name in hub.SMALL_FILES:
        (out / name).unlink(missing_ok=True)
    return changes


def output_bias_name(source: Source, folder: Path) -> str:
    """The tensor that token biases can be baked into."""
    skeleton = skeleton_of(load_config(source, folder))
    bias = skeleton.get_output_embeddings().bias
    if bias is None:
        raise RasteerError(
            f"{source.name} has no output bias, so the plan's token biases cannot be baked into it. Give "
            "them to your inference server as a logit_bias, which the dashboard lists under Steer, Save and share. "
            'To export any scales alone, take "biases" out of the plan.'
        )
    return next(name for name, parameter in skeleton.named_parameters() if parameter is bias)


def add_biases(out: Path, name: str, biases: Mapping[int, float]) -> None:
    if (file := _stored_in(out).get(name)) is None:
        raise RasteerError(f"The model's files have no {name}. Write it again with save_pretrained(), and export that.")
    bias = read_tensors(file)[name].clone()
    bias[list(biases)] += bias.new_tensor(list(biases.values()))
    _rewrite(file, {name: bias})


def add_readout(source: Source, folder: Path, out: Path, readout: Readout, tokens: Mapping[str, int]) -> dict[str, Any]:
    """Give the unembedding a tensor of its own, and add the vectors to it. Returns what must change in the config."""
    stored = _stored_in(out)
    skeleton = skeleton_of(load_config(source, folder))
    embedding_name, head_name, prefix = _stored_names(skeleton, stored)
    # Of two tensors that are tied, a file may hold either.
    held = next((name for name in (head_name, embedding_name) if name in stored), None)
    if held is None:
        raise RasteerError(
            "The model's files have no unembedding. Write it again with save_pretrained(), and export that."
        )
    before = read_tensors(stored[held])[held]
    head = before.clone()
    rows = [tokens[text] for text in readout]
    head[rows] = (head[rows].float() + vectors_of(readout, head.shape[1])).to(head.dtype)
    written = {head_name: head} | ({} if embedding_name in stored else {embedding_name: before.clone()})
    del before
    for file in set(stored.values()) if prefix else [stored[held]]:
        _rewrite(file, written if file == stored[held] else {}, prefix)
    _write_index(out)
    return {"tie_word_embeddings": False}


def _stored_names(skeleton: Any, stored: Collection[str]) -> tuple[str, str, str]:
    """The files' names for the embedding and the unembedding, and the prefix that their names lack, if they do.

    A file of the bare transformer, as GPT-2's is, leaves out the prefix. Beside an unembedding it is needed.
    """
    paths = {module: path for path, module in skeleton.named_modules()}
    embedding = f"{paths[skeleton.get_input_embeddings()]}.weight"
    head = f"{paths[skeleton.get_output_embeddings()]}.weight"

    def found(name: str) -> str | None:
        return next((key for key in stored if key.split(".")[-2:] == name.split(".")[-2:]), None)

    own = found(embedding) or embedding
    prefix = f"{skeleton.base_model_prefix}."
    # A multimodal model's files may hold the whole language model under one name.
    wrapper = "language_model." if own.startswith("language_model.") else ""
    # Pythia's files keep an older name for it.
    own_head = found(head) or found("embed_out.weight") or wrapper + head
    return own, own_head, prefix if prefix + own == embedding and own_head not in stored else ""


def _stored_in(out: Path) -> dict[str, Path]:
    stored: dict[str, Path] = {}
    for file in sorted(out.glob("*.safetensors")):
        stored |= dict.fromkeys(read_tensors(file), file)
    return stored


def _rewrite(file: Path, written: Mapping[str, torch.Tensor], prefix: str = "") -> None:
    """The file's other tensors stay, under the prefix. They are mapped from it, so it is replaced, not written over."""
    tensors = {prefix + name: tensor for name, tensor in read_tensors(file).items()} | dict(written)
    save_file(tensors, file.with_suffix(".new"), {"format": "pt"})
    del tensors
    file.with_suffix(".new").replace(file)


def _write_index(out: Path) -> None:
    stored = _stored_in(out)
    files = set(stored.values())
    if len(files) > 1:
        total = sum(tensor.nbytes for file in files for tensor in read_tensors(file).values())
        listing = {"metadata": {"total_size": total}, "weight_map": {name: file.name for name, file in stored.items()}}
        (out / "model.safetensors.index.json").write_text(json.dumps(listing, indent=2))


def _gather_on_disk(plain: Any, dtype: torch.dtype, scratch: Path) -> None:
    """Merge every deferred weight into a mapped file, since the model may not fit in memory in this dtype."""
    for number, module in enumerate(plain.modules()):
        if read := storage.reader_of(module):
            weight = read()
            mapped = torch.from_file(str(scratch / str(number)), shared=True, size=weight.numel(), dtype=dtype)
            storage.keep_whole(module, mapped.view(weight.shape).copy_(weight))
    plain.to(dtype)
