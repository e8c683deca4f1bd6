"""The models that the picker offers, and the one name of a model."""

import os
from pathlib import Path

DEFAULT_MODEL = "openai-community/gpt2"
# Exported results name a folder by this and its last part, and not by its path.
FOLDER_MARK = "folder:"

# Hub id -> name and parameters.
SMALL_MODELS = {
    DEFAULT_MODEL: "GPT-2 Small · 124M",
    "distilbert/distilgpt2": "DistilGPT2 · 82M",
    "EleutherAI/gpt-neo-125m": "GPT-Neo · 125M",
    "EleutherAI/pythia-160m": "Pythia · 160M",
    "EleutherAI/pythia-410m": "Pythia · 410M",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "SmolLM2 Instruct · 135M",
    "HuggingFaceTB/SmolLM2-360M": "SmolLM2 · 360M",
    "microsoft/phi-1_5": "Phi-1.5 · 1.4B",
}
PAPER_MODELS = {
    "openai-community/gpt2-medium": "GPT-2 Medium · 355M",
    "openai-community/gpt2-large": "GPT-2 Large · 774M",
    "openai-community/gpt2-xl": "GPT-2 XL · 1.6B",
    "Qwen/Qwen2.5-3B": "Qwen2.5 · 3.1B",
    "codellama/CodeLlama-7b-hf": "CodeLlama · 6.7B",
    "meta-llama/Llama-2-7b-hf": "Llama 2 · 6.7B",
    "EleutherAI/pythia-6.9b": "Pythia · 6.9B",
    "meta-llama/Meta-Llama-3-8B": "Llama 3 · 8B",
    "EleutherAI/pythia-12b": "Pythia · 12B",
}
_SHORT_IDS = {name.split("/")[1]: name for name in SMALL_MODELS | PAPER_MODELS if "gpt2" in name}


def canonical_name(model: str | Path) -> str:
    """A folder's absolute path, or the full hub id with any @revision, so that one model has one name."""
    text = str(model).strip()
    if text and os.path.isdir(folder := os.path.expanduser(text)):
        return os.path.realpath(folder)
    repository, at, revision = text.partition("@")
    return _SHORT_IDS.get(repository, repository) + at + revision
