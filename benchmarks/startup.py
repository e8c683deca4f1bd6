"""One `rasteer explain` in a new process, beside the shortest scripts that run the same prompt."""

import argparse
import resource
import subprocess
import sys
import time
from statistics import median

from benchmarks.measuring import empty_cache, header, row
from rasteer_core.engine.models.catalog import DEFAULT_MODEL

PROMPT = "#print the string 527\nprint(str(str(527"
_TRANSFORMERS = f"""
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained({DEFAULT_MODEL!r}, local_files_only=True)
model = AutoModelForCausalLM.from_pretrained({DEFAULT_MODEL!r}, local_files_only=True)
with torch.no_grad():
    logits = model(**tokenizer(tokenizer.bos_token + {PROMPT!r}, return_tensors="pt")).logits
print(tokenizer.decode(logits[0, -1].argmax()))
"""
_TRANSFORMER_LENS = f"""
import os
os.environ["HF_HUB_OFFLINE"] = "1"
import torch
from transformer_lens.model_bridge import TransformerBridge
model = TransformerBridge.boot_transformers({DEFAULT_MODEL!r})
with torch.no_grad():
    logits = model({PROMPT!r})
print(model.to_string(logits[0, -1].argmax()))
"""
_EXPLAIN = ["-m", "rasteer_core", "explain", DEFAULT_MODEL, "--prompt", PROMPT]
# In this order, the second `explain` finds what the first one stored. No baseline waits for the network.
COMMANDS = {
    "A transformers script": ["-c", _TRANSFORMERS],
    "A TransformerLens script": ["-c", _TRANSFORMER_LENS],
    "`rasteer explain`, with an empty cache": _EXPLAIN,
    "`rasteer explain`, cached": _EXPLAIN,
}


def timed(arguments: list[str]) -> tuple[float, float]:
    """The seconds on the clock, and on the processors."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    seconds = time.perf_counter() - start
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def run(repeats: int) -> None:
    with empty_cache():
        timed(_EXPLAIN)  # downloads the model, and brings its files into memory
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in COMMANDS}
    for _ in range(repeats):
        with empty_cache():
            for name, arguments in COMMANDS.items():
                runs[name].append(timed(arguments))
    medians = {name: [median(column) for column in zip(*own, strict=True)] for name, own in runs.items()}
    plain, bridged, *_ = (seconds for seconds, _ in medians.values())
    header(f"Median of {repeats}", "Time", "Processor time", "Of the transformers script's", "Of TransformerLens's")
    for name, (seconds, processor) in medians.items():
        row(name, f"{seconds:.1f} s", f"{processor:.1f} s", f"{seconds / plain:.2f}", f"{seconds / bridged:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    run(parser.parse_args().repeats)
