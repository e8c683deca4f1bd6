"""A result's methods paragraph, and the name of its downloads."""

import json
import re
from collections.abc import Mapping
from typing import Any

from rasteer_core.text.labels import counted, listed, short_name

RASTEER_CITED = "RaSTEER (Rai et al., 2025; arXiv:2507.00322)"
# These are made without the task's rows.
_WITHOUT_TASK = ("generation", "completions", "humaneval")
_MOST_NAMED = 12


def methods_paragraph(provenance: Mapping[str, Any], procedure: str = "") -> str:
    """The model, the task and any plan, from the provenance; and then what the result says that it did."""
    sentences = [_about_model(provenance)] if "model" in provenance else []
    if "task" in provenance and provenance["result"] not in _WITHOUT_TASK:
        sentences += _about_task(provenance)
    sentences += _about_plan(provenance.get("settings", {}))
    release = f"RaSTEER Explorer {provenance.get('version', '')}".strip()
    return " ".join(filter(None, [*sentences, procedure, f"It was computed with {release}."]))


def _about_model(provenance: Mapping[str, Any]) -> str:
    model = provenance["model"]
    # A folder's path is private, and its revision is a digest that nobody else could look up.
    is_on_hub = re.fullmatch(r"[\w-][\w.-]*/[^/\\]+", model)
    name = f"{model} (revision {provenance['revision'][:7]})" if is_on_hub else short_name(model)
    precision = provenance["dtype"]
    if precision != "float32" and "arithmetic" in provenance:
        precision += f" weights and {provenance['arithmetic']} arithmetic"
    bos = "with the tokenizer's BOS token, if it has one, before each prompt" if provenance["bos"] else "adding no BOS"
    return f"We ran {name} in {precision}, {bos}."


def _about_task(provenance: Mapping[str, Any]) -> list[str]:
    task = provenance.get("task_description", {})
    sizes = listed([f"{count:,} {split}" for split, count in task.get("rows", {}).items()])
    having = f", with {sizes} rows" if sizes else ""
    sentences = [f"The task was {provenance['task']}{having}, and the seed was {provenance['seed']}."]
    if "template" in task:
        sentences.append(f"Prompts were made by the template {_as_typed(task['template'])}.")
    if "shots" in task:
        source = "from its own sub-task" if task.get("own_shots") else "shared by all prompts"
        sentences.append(f"Each prompt followed {counted(task['shots'], 'solved training row')}, {source}.")
    if task.get("chat"):
        sentences.append("Prompts went through the model's chat template, and the answer began the reply.")
    if date := provenance.get("settings", {}).get("chat_date"):
        sentences.append(f"Any date in that template was fixed at {date}.")
    if "measure" in task:
        sentences.append(f"The task's measure of accuracy is {task['measure']}.")
    return sentences


def _about_plan(settings: Mapping[str, Any]) -> list[str]:
    sentences = []
    # An experiment keeps the scales that it was given under "plan".
    if scales := settings.get("scales") or settings.get("plan"):
        sentences.append(_about_scales(scales))
    if biases := settings.get("biases"):
        each = listed([f"{bias:+.3g} for {_as_typed(text)}" for text, bias in biases.items()])
        amounts = (
            each if len(biases) <= _MOST_NAMED else f"one for each of {len(biases):,} tokens, from the plan's file"
        )
        sentences.append(f"Biases were added to tokens' logits: {amounts}.")
    if readout := settings.get("readout"):
        sentences.append(f"The plan added a vector to the unembedding rows of {counted(len(readout), 'token')}.")
    return sentences or (["The model was not steered."] if "scales" in settings else [])


def _about_scales(scales: Mapping[str, float]) -> str:
    by_scale: dict[float, list[str]] = {}
    for name, scale in scales.items():
        by_scale.setdefault(scale, []).append(name)
    if len(by_scale) > _MOST_NAMED:
        span = f"from {min(by_scale):.3g} to {max(by_scale):.3g}"
        return f"The outputs of {len(scales):,} components were multiplied by scales {span}, as the plan's file lists."
    groups = "; ".join(f"{listed(names)} by {scale:g}" for scale, names in by_scale.items())
    return f"At every position, we multiplied the output of {groups}."


def _as_typed(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _subject(provenance: Mapping[str, Any]) -> list[str]:
    task = None if provenance.get("result") in _WITHOUT_TASK else provenance.get("task")
    component = provenance.get("settings", {}).get("component")
    return list(filter(None, [short_name(str(provenance.get("model", ""))), task, component]))


def download_name(what: str, provenance: Mapping[str, Any]) -> str:
    """A file's name, without its ending: the model, the task, any component, and what it shows."""
    return re.sub(r"[^\w.@]+", "-", "-".join([*_subject(provenance), what]))


def caption(what: str, provenance: Mapping[str, Any]) -> str:
    return " · ".join([what.replace("-", " ").capitalize(), *_subject(provenance)])
