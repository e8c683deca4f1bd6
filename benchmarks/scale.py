"""How a scan's time and memory grow: with the model, and with the number of prompts.

Each case runs in a process of its own, so that its memory is its own.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoTokenizer, LlamaConfig

from benchmarks.measuring import empty_cache, header, measure, row
from rasteer_core import Study
from rasteer_core.engine.models.catalog import DEFAULT_MODEL
from rasteer_core.engine.models.checkpoints import skeleton_of
from rasteer_core.study import setup_of
from rasteer_core.tasks.parentheses import DEPTHS, paper_template
from rasteer_core.text.labels import size_label

# Width, layers, heads, key-value heads, neurons and vocabulary of the models with random weights.
RANDOM_SHAPES = {"random-1.5b": (1536, 28, 12, 2, 8960, 151_936), "random-7b": (4096, 32, 32, 32, 11_008, 32_016)}
# The model, and how many numbers its prompts are made from. The task itself has 350.
CASES = {
    "gpt2": (DEFAULT_MODEL, 350),
    "gpt2-tenfold": (DEFAULT_MODEL, 3500),
    "pythia-410m": ("EleutherAI/pythia-410m", 350),
    "smollm2-360m": ("HuggingFaceTB/SmolLM2-360M", 350),
    "random-1.5b": ("random-1.5b", 350 if torch.cuda.is_available() else 10),
    **({"random-7b": ("random-7b", 350)} if torch.cuda.is_available() else {}),
}
# A prime, so that no two matrices share a row.
_SHIFT = 10_007
_VERBS = ("show", "write", "log", "echo", "output", "display", "return", "send", "put")


def random_config(name: str) -> LlamaConfig:
    width, layers, heads, shared, neurons, vocabulary = RANDOM_SHAPES[name]
    return LlamaConfig(
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=shared,
        intermediate_size=neurons,
        vocab_size=vocabulary,
        tie_word_embeddings=name == "random-1.5b",
    )


def write_random_model(name: str, folder: Path, tokenizer: Any = None) -> Path:
    """In bfloat16, a tensor a file, so that it is never in memory whole. The matrices are cuts of one random run."""
    config = random_config(name)
    config.dtype = torch.bfloat16
    config.save_pretrained(folder / name)
    shapes = {key: parameter.shape for key, parameter in skeleton_of(config).named_parameters()}
    run = torch.empty(max(shape.numel() for shape in shapes.values()) + _SHIFT * len(shapes), dtype=torch.bfloat16)
    run.normal_(std=config.initializer_range, generator=torch.Generator().manual_seed(0))
    for place, (key, shape) in enumerate(shapes.items()):
        cut = run[place * _SHIFT :][: shape.numel()].view(shape)
        is_gain = len(shape) == 1
        save_file(
            {key: torch.ones_like(cut) if is_gain else cut}, folder / name / f"{key}.safetensors", {"format": "pt"}
        )
    index = {"metadata": {}, "weight_map": {key: f"{key}.safetensors" for key in shapes}}
    (folder / name / "model.safetensors.index.json").write_text(json.dumps(index))
    tokenizer = tokenizer or AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    if config.vocab_size < len(tokenizer):
        tokenizer = tokenizer.train_new_from_iterator(
            [paper_template(depth, n) + ")" * depth for depth in DEPTHS for n in range(100, 1000)], 1500
        )
    tokenizer.save_pretrained(folder / name)
    return folder / name


def run_case(case: str, folder: Path) -> None:
    name, numbers = CASES[case]
    is_random = name in RANDOM_SHAPES
    study = Study(write_random_model(name, folder) if is_random else name, dtype="bfloat16" if is_random else "auto")
    setup = setup_of(study)
    own = setup.task.split("train")
    # Further prompts have another verb in the comment, so each set shares as much as the first does.
    more = [replace(example, prompt=f"#{word}{example.prompt[6:]}") for word in _VERBS for example in own]
    setup.task = replace(setup.task, examples=tuple([*own, *more][: numbers * len(DEPTHS)]))
    model = setup.runner.model
    prompts = len(setup.encoded.rows)
    scanned = measure(study.scan)
    record = sum(array.nbytes for array in (scanned.value.wins, scanned.value.gated, scanned.value.promotion))
    sizes = map(size_label, (scanned.start_bytes, scanned.extra_bytes, record))
    row(case, f"{setup.weights.dtype}, {model.device_label}", f"{prompts:,}", f"{scanned.seconds:.0f} s", *sizes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", choices=list(CASES))
    if case := parser.parse_args().case:
        with empty_cache() as scratch:
            run_case(case, scratch)
    else:
        header("Scan", "On", "Prompts", "Time", "Loaded process", "Peak above that", "Of which the record")
        for each in CASES:
            subprocess.run([sys.executable, "-m", "benchmarks.scale", each], check=True)
