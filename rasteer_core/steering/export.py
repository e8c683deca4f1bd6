"""Bake a plan into the weights, and write a standard Hugging Face folder."""

import os
import shutil
import uuid
from pathlib import Path
from typing import Any

from rasteer_core.components import Component
from rasteer_core.errors import RasteerError
from rasteer_core.plan import Plan
from rasteer_core.progress import CancelledError, NotCachedError, current_ticket, stage
from rasteer_core.saving import user_path
from rasteer_core.workbench import Workbench

# Where transformers keeps each family's layers, attention output and MLP output.
_LLAMA_PATHS = ("model.layers", "self_attn.o_proj", "mlp.down_proj")
_PATHS = {
    "gpt2": ("transformer.h", "attn.c_proj", "mlp.c_proj"),
    "gpt_neox": ("gpt_neox.layers", "attention.dense", "mlp.dense_4h_to_h"),
    "llama": _LLAMA_PATHS,
    "qwen2": _LLAMA_PATHS,
}


def export(bench: Workbench, plan: Plan, out: str | Path) -> Path:
    """The folder appears whole or not at all, and never replaces one that has files in it."""
    scales, target = bench.scales_of(plan), Path(os.path.realpath(user_path(out)))
    if current_ticket().cached_only:
        raise NotCachedError
    partial = target.parent / f".{uuid.uuid4().hex}.partial"
    try:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise RasteerError(f"{out} already exists and is not an empty folder. Choose a new folder.")
        partial.mkdir(parents=True)
        with stage("Writing the steered model"):
            model, tokenizer = bench.engine.plain_copy()
            _bake(bench, model, scales)
            model.save_pretrained(partial)
            tokenizer.save_pretrained(partial)
        (partial / "README.md").write_text(_model_card(bench, plan), encoding="utf-8")
        (partial / "rasteer-plan.json").write_text(plan.to_json(), encoding="utf-8")
        if target.is_dir():
            target.rmdir()
        partial.rename(target)
    except (RasteerError, CancelledError):
        raise
    except Exception as error:  # safetensors reports a full disk with an error type of its own
        raise RasteerError(f"Cannot write {out} ({error}). Free some space, or choose another folder.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return target


def _bake(bench: Workbench, model: Any, scales: dict[str, float]) -> None:
    """Scaling z or m equals scaling the rows of the projection that they enter."""
    from rasteer_core.backend.model import input_rows

    layers, attention, mlp = _PATHS[bench.engine.source.config["model_type"]]
    for name, scale in scales.items():
        layer, kind, number = Component.parse(name)
        projection = model.get_submodule(f"{layers}.{layer}.{attention if kind == 'head' else mlp}")
        input_rows(projection).detach().unflatten(0, (bench.shape.width(kind), -1))[number] *= scale


def _model_card(bench: Workbench, plan: Plan) -> str:
    source = bench.engine.source
    # A local folder's path says something about its owner, and nothing to a reader of the card.
    base = Path(source.name).name if source.is_local else source.name
    header = "" if source.is_local else f"base_model: {source.name}\n"
    rows = "\n".join(f"| {name} | {scale:g} |" for name, scale in plan.scales.items())
    return f"""---
library_name: transformers
{header}---

# {base}, steered

This is `{base}` (revision `{source.revision}`, {bench.engine.dtype}) with the outputs of the attention heads
and MLP neurons below multiplied by fixed scales. The scales are baked into the weights, so it loads with plain
transformers. The base model's licence applies.

RaSTEER Explorer made it. That is an independent implementation of Rai, Miller, Moran and Yao, *Failure by
Interference* (NeurIPS 2025). `rasteer-plan.json` holds the plan and how it was chosen.

| Component | Scale |
|---|---|
{rows}
"""
