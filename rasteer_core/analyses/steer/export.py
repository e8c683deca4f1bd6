"""Bake a plan into the weights, and write a standard Hugging Face folder."""

import json
import logging
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from rasteer_core.analyses.common.setup import Setup
from rasteer_core.engine.downloading import download_small_files
from rasteer_core.engine.models import hub, lazy
from rasteer_core.engine.progress import stage
from rasteer_core.errors import CancelledError, RasteerError
from rasteer_core.plan import Plan
from rasteer_core.text.labels import counted, printable, short_name
from rasteer_core.text.nested import with_each
from rasteer_core.text.saving import make_folder, scratch_folder, user_path

_log = logging.getLogger(__name__)
_PATH = re.compile(r"(/|~[/\\]|\.\.?[/\\]|[A-Za-z]:[/\\]|\\\\)[^\n]*[^\W_][^\n]*")
# The fields in which transformers and training tools note where a file was.
_PATH_FIELD = re.compile(r"(.*_)?(path|file|dir)|_?model_name")
_TOKENIZER = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    *hub.TOKENIZER_FILES,
)


def export(setup: Setup, plan: Plan, out: str | Path) -> Path:
    """The folder appears whole or not at all, and never replaces one that has files in it."""
    scales = setup.intervention_of(plan).scales
    target = Path(os.path.realpath(user_path(out)))
    source = setup.weights.source
    bias_name = lazy.baking.output_bias_name(source, setup.weights.folder()) if plan.biases else ""
    texts = [*plan.biases, *plan.readout]
    tokens = lazy.applying.tokens_of(source, texts) if texts else {}
    try:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise RasteerError(f"{out} already exists and is not an empty folder. Choose a new folder.")
        with scratch_folder(make_folder(target.parent)) as scratch:
            with stage("Writing the steered model"):
                changes = setup.weights.save_baked(scales, partial := make_folder(scratch / "model"))
                if plan.biases:
                    lazy.baking.add_biases(partial, bias_name, {tokens[text]: by for text, by in plan.biases.items()})
                if plan.readout:
                    changes |= lazy.baking.add_readout(source, setup.weights.folder(), partial, plan.readout, tokens)
                _carry_files(setup, partial, changes)
            (partial / "README.md").write_text(_model_card(setup, plan), encoding="utf-8")
            (partial / "rasteer-plan.json").write_text(_shareable(setup, plan).to_json(), encoding="utf-8")
            if target.is_dir():
                target.rmdir()
            partial.rename(target)
    except (RasteerError, CancelledError):
        raise
    except Exception as error:  # safetensors reports a full disk with an error type of its own
        raise RasteerError(f"Cannot write {out} ({error}). Free some space, or choose another folder.") from error
    return target


def _carry_files(setup: Setup, out: Path, config_changes: dict[str, Any]) -> None:
    """The source's own files, and not as transformers would write them: version 4 misreads what version 5 writes."""
    for files in setup.weights.source.files:
        folder = files.folder() if files.is_adapter else setup.weights.folder()
        assert folder is not None
        if not files.is_local and folder.name == files.revision:
            try:  # another program may have downloaded the model without its chat template
                download_small_files(files)
            except RasteerError:
                _log.warning("The hub cannot be reached, so only the files of %s already here are copied.", files.name)
        if hub.has_tokenizer(folder):  # an adapter's tokenizer replaces its base's whole
            for name in _TOKENIZER:
                (out / name).unlink(missing_ok=True)
        for file in (file for pattern in hub.CARRIED_FILES for file in folder.glob(pattern) if file.is_file()):
            if not (files.is_adapter and file.name == "config.json"):
                make_folder((target := out / file.relative_to(folder)).parent)
                target.write_bytes(_carried(file, config_changes if file.name == "config.json" else {}))


def _carried(file: Path, changes: dict[str, Any]) -> bytes:
    data = file.read_bytes()
    if not file.name.endswith(("config.json", "_map.json")):
        return data

    def without_paths(fields: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in fields.items() if not (_PATH_FIELD.fullmatch(key) and _is_path(value))}

    cleaned = json.loads(data, object_hook=without_paths) | changes
    if changes and "text_config" in cleaned:
        cleaned["text_config"] |= changes
    return data if cleaned == json.loads(data) else (json.dumps(cleaned, indent=2) + "\n").encode()


def _is_path(value: Any) -> bool:
    return isinstance(value, str) and _PATH.fullmatch(value) is not None


def _public(text: str) -> str:
    """A path says something about its owner and nothing to a reader, so only its last part is kept."""
    return re.split(r"[/\\]", text.rstrip("/\\"))[-1] if _is_path(text) else text


def _shareable(setup: Setup, plan: Plan) -> Plan:
    """The plan with no path in it. Its record of the weights still ties it to its model."""
    now = setup.provenance("by hand", {})
    ties = {name: now[name] for name in ("model", "revision", "outline", "weights") if name in now}
    return replace(plan, model=_public(setup.name), provenance=with_each({**plan.provenance, **ties}, str, _public))


def _as_text(name: str) -> str:
    """A folder can have any name, and none may become markup or a second line."""
    return re.sub(r"[][\\`*_<>&|#~!$]|:(?=/)", r"\\\g<0>", printable(name).replace("\n", " "))


def _model_card(setup: Setup, plan: Plan) -> str:
    source = setup.weights.source
    name = _as_text(short_name(source.name) if source.is_local else source.name)
    base = source.files[0]
    header = "" if base.is_local else f"base_model: {json.dumps(hub.repository_of(base.name))}\n"
    merged = (
        f", a LoRA adapter merged onto {_as_text(short_name(base.name) if base.is_local else base.name)},"
        if source.merged
        else ""
    )
    rows = "\n".join(f"| {component} | {scale:g} |" for component, scale in plan.scales.items())
    table = f"\n| Component | Scale |\n|---|---|\n{rows}\n" if rows else ""
    edits = [
        (plan.scales, "The outputs of the attention heads and MLP neurons below are multiplied by fixed scales."),
        (plan.biases, f"A bias is added to the logits of {counted(len(plan.biases), 'token')}."),
        (
            plan.readout,
            f"A vector is added to the unembedding's rows for {counted(len(plan.readout), 'token')}. The unembedding "
            "is not tied to the input embedding, which is unchanged.",
        ),
    ]
    edited = " ".join(sentence for is_made, sentence in edits if is_made)
    return f"""---
library_name: transformers
{header}---

# {name}, steered

This is {name} (revision {_as_text(source.revision)}){merged} with a plan baked into its weights. {edited}
The changes are rounded to the dtype that the weights are stored in, and it loads with plain transformers. The base
model's licence applies.

RaSTEER Explorer made it. That is an independent implementation of Rai, Miller, Moran and Yao, *Failure by
Interference* (NeurIPS 2025). `rasteer-plan.json` holds the plan and how it was chosen.
{table}"""
