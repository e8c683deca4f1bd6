"""One cheap call of every analysis, for whatever has to hold for all of them: on a GPU, in any order, on a retry.

Each takes a `Study` of a tiny model from tests/tiny.py on its `telling_task`. A new method of `Study` gets a line here.
"""

import dataclasses
import string
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from safetensors.numpy import load_file

from rasteer_core import Plan, Study
from rasteer_core.study import setup_of
from rasteer_core.tasks.task import Example, Task

# Longer than the tiny models' windows.
PROMPT = "print(str(str(42"
_ANSWERS = (")", "))")
_PAIRS = {"train": 8, "dev": 2, "test": 8}
# These say where and when a result was made, and not what it is.
_NOT_COMPARED = ("provenance", "seconds")


def telling_task(folder: Path) -> Task:
    """Prompts and their twins. A random model follows no task, so `))` goes to those on which it is likeliest."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    one, two = tokenizer.convert_tokens_to_ids(list(_ANSWERS))
    start = [tokenizer.bos_token_id] if tokenizer.bos_token else []

    prompts = [f"f(g({digit}{letter}" for digit in string.digits for letter in string.ascii_lowercase]
    tokens = [start + tokenizer.encode(prompt, add_special_tokens=False) for prompt in prompts]
    with torch.no_grad():
        logits = model(torch.tensor(tokens), logits_to_keep=1).logits[:, -1]
    ranked = [prompts[place] for place in (logits[:, two] - logits[:, one]).argsort()]
    examples = []
    splits = [split for split, count in _PAIRS.items() for _ in range(count)]
    for split, least, most in zip(splits, ranked, reversed(ranked), strict=False):
        twins = list(zip((least, most), _ANSWERS, strict=True))
        for (prompt, answer), twin in zip(twins, twins[::-1], strict=True):
            depth = len(answer)
            examples.append(Example(prompt, answer, f"{depth}-paren", split, twin, factors=(("depth", depth),)))
    return Task("telling", tuple(examples))


def plan_of(study: Study) -> Plan:
    """Heads up and off, neurons, and a token's bias."""
    scales = {"L0H1": 2.5, "L1H3": 0.0, "L2H0": 1.5, "L1N7": 3.0, "L2N40": 0.2}
    return Plan(setup_of(study).name, scales, biases={"))": 0.5})


def _exported(study: Study) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as scratch:
        plan = Plan(setup_of(study).name, plan_of(study).scales)
        return load_file(study.export(plan, Path(scratch, "steered")) / "model.safetensors")


# The first word of a name is the method of `Study`.
ANALYSES: dict[str, Callable[[Study], Any]] = {
    "scan": lambda study: study.scan(),
    "effects": lambda study: study.effects(prompts=4),
    "mechanism": lambda study: study.mechanism(),
    "mechanism under a plan": lambda study: study.mechanism(plan_of(study), by="depth"),
    "probe": lambda study: study.probe(),
    "circuit": lambda study: study.circuit(prompts=4, steps=2),
    "trace": lambda study: study.trace(PROMPT, plan_of(study), block=[2, (4, 7)]),
    "ablate to the mean": lambda study: study.ablate(["L1H1", "L2N3"], prompts=4),
    "ablate to zero": lambda study: study.ablate(["L1H1"], replacement="zero", prompts=4),
    "ablate all others": lambda study: study.ablate(["L1H1"], replacement="counterfactual", keep=True, prompts=4),
    "ablate under a plan": lambda study: study.ablate(["MLP1"], plan_of(study), at=-2, split="dev"),
    "activations": lambda study: study.activations(PROMPT, plan_of(study)),
    "evaluate": lambda study: study.evaluate(plan_of(study), split="dev"),
    "random_control": lambda study: study.random_control(plan_of(study), split="dev", draws=2),
    "token_biases": lambda study: study.token_biases(split="dev"),
    "early_closes": lambda study: study.early_closes(plan_of(study)),
    "perplexity": lambda study: study.perplexity(plan_of(study), passages=1),
    "explain": lambda study: study.explain(PROMPT, plan_of(study)),
    "inspect a head": lambda study: study.inspect("L2H1", PROMPT, plan_of(study)),
    "inspect a neuron": lambda study: study.inspect("L1N3", PROMPT, plan_of(study)),
    "inspect an MLP": lambda study: study.inspect("MLP1", PROMPT, plan_of(study)),
    "inspect a head over the task": lambda study: study.inspect("L2H1"),
    "inspect a neuron over the task": lambda study: study.inspect("L1N3"),
    "best_plan": lambda study: study.best_plan(quick=True),
    "fit scales": lambda study: study.fit(steps=1),
    "fit both": lambda study: study.fit(steps=1, learn="both"),
    "fit readout": lambda study: study.fit(learn="readout"),
    "generate": lambda study: study.generate(PROMPT, plan_of(study), max_new_tokens=3),
    "generate with the guard": lambda study: study.generate(PROMPT, plan_of(study), max_new_tokens=3, guard=True),
    "sweep": lambda study: study.sweep(top_k=[2], scale=1.5),
    "experiment restricted": lambda study: study.experiment("restricted", plan_of(study), quick=True),
    "export": _exported,
}
# The other methods of `Study`, and why each has no line above.
LEFT_OUT = {
    "estimate": "its result is a time",
    "hooked_model": "it computes nothing",
    "humaneval": "it generates as `generate` does, and then needs a sandbox",
    "report": "it only writes what `experiment` finds",
    "demo": "it only writes the steering board, which is a grid of predictions",
    "warm": "it only calls the others",
}


def contents_of(result: Any) -> dict[str, np.ndarray]:
    """All that a result holds, by path: numbers as floats, and the rest as texts."""
    shown = {name: getattr(result, name, None) for name in ("sentence", "table")}
    return dict(_leaves("", result)) | dict(_leaves("", shown))


def numbers_of(result: Any) -> dict[str, np.ndarray]:
    """For where rounding may differ, and with it the last digit in a sentence."""
    return {path: values for path, values in contents_of(result).items() if values.dtype == float}


def _leaves(path: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, pd.DataFrame):
        # Rounding can swap two rows of a ranked table.
        ordered = value.sort_values("name", kind="stable") if "name" in value else value
        value = {column: ordered[column].to_numpy() for column in ordered}
    if isinstance(value, Mapping):
        for name, inner in value.items():
            if name not in _NOT_COMPARED:
                yield from _leaves(f"{path}.{name}", inner)
    elif isinstance(value, np.ndarray | np.generic | int | float) and np.asarray(value).dtype.kind in "biuf":
        yield path, np.asarray(value, float)
    elif isinstance(value, list | tuple | np.ndarray):
        for place, inner in enumerate(value):
            yield from _leaves(f"{path}[{place}]", inner)
    elif isinstance(value, str):
        yield path, np.asarray(value)


def differences(found: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray], allowed: float) -> list[str]:
    """The paths at which two results' contents differ by more than `allowed`."""
    return [path for path, gap in gaps(found, expected).items() if gap > allowed]


def gaps(found: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> dict[str, float]:
    """By path, the largest difference: relative where a number is over 1, and infinite for any of another kind."""
    return {path: _gap(found.get(path), expected.get(path)) for path in sorted({*found, *expected})}


def _gap(found: np.ndarray | None, expected: np.ndarray | None) -> float:
    if found is None or expected is None or found.shape != expected.shape:
        return np.inf
    if found.dtype != float or expected.dtype != float:
        return 0.0 if np.array_equal(found, expected) else np.inf
    differs = (found != expected) & ~(np.isnan(found) & np.isnan(expected))
    with np.errstate(invalid="ignore"):
        apart = np.abs(found - expected)[differs] / np.maximum(1, np.abs(expected[differs]))
    return float(np.where(np.isnan(apart), np.inf, apart).max(initial=0))
