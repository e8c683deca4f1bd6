"""Fetching a model's files from the Hugging Face hub. Only data is fetched, never code."""

import io
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import validate_repo_id
from tqdm import tqdm

from rasteer_core.display import size_label
from rasteer_core.errors import RasteerError
from rasteer_core.progress import CancelledError, current_ticket, stage, steps

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")
SMALL_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    *TOKENIZER_FILES,
)


def weight_files(folder: Path) -> list[Path]:
    """The folder's weights, or nothing if any shard is missing."""
    for name in WEIGHT_FILES:
        if (folder / name).is_file():
            return [folder / name]
        try:
            shards = json.loads((folder / f"{name}.index.json").read_bytes())["weight_map"].values()
        except (OSError, ValueError, KeyError, TypeError):
            continue
        paths = [folder / shard for shard in sorted(set(shards))]
        return paths if all(path.is_file() for path in paths) else []
    return []


def is_complete(folder: Path) -> bool:
    return bool(weight_files(folder)) and any((folder / name).is_file() for name in TOKENIZER_FILES)


def downloaded_folder(name: str, revision: str | None = None) -> Path | None:
    """Where the hub's own cache has this model's config, found with no network."""
    with _explained(name):
        validate_repo_id(name)
        found = hub.try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(found).parent if isinstance(found, str) else None


def fetch_config(name: str) -> Path:
    """Download config.json alone. The folder that holds it is named for the revision."""
    with _explained(name):
        return Path(hub.hf_hub_download(name, "config.json", tqdm_class=_Silent)).parent


def download(name: str, revision: str, expected_bytes: int) -> Path:
    cache = Path(constants.HF_HUB_CACHE)
    free = shutil.disk_usage(next(folder for folder in (cache, *cache.parents) if folder.exists())).free
    if expected_bytes > free:
        raise RasteerError(
            f"{name} needs {size_label(expected_bytes)} of disk, and {cache} has {size_label(free)} free. "
            "Free some space, or set HF_HOME to a larger disk."
        )
    with _explained(name):
        listed = [file.rfilename for file in hub.model_info(name, revision=revision).siblings or []]
        small = [file for file in SMALL_FILES if file in listed]
        weights = _weights_among(name, listed)
        # Weights come last, so a folder that has them is whole.
        for file in small:
            hub.hf_hub_download(name, file, revision=revision, tqdm_class=_Silent)
        for file in steps(f"Downloading {name}", weights):
            path = _download_with_progress(name, file, revision)
    return path.parent


def _weights_among(name: str, listed: list[str]) -> list[str]:
    for single in WEIGHT_FILES:
        stem, suffix = single.split(".")
        if single in listed:
            return [single]
        if (index := f"{single}.index.json") in listed:
            return [index, *(file for file in listed if file.startswith(f"{stem}-") and file.endswith(suffix))]
    raise RasteerError(f"{name} has no PyTorch weights. Choose a model with a model.safetensors file.")


class _Silent(tqdm):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(total=options.get("total"), initial=options.get("initial", 0), file=io.StringIO())


def _download_with_progress(name: str, file: str, revision: str) -> Path:
    ticket = current_ticket()
    with stage(file) as entry:

        class Reporting(_Silent):
            def update(self, n: float | None = 1) -> None:
                super().update(n)
                ticket.check()
                entry.done, entry.total = self.n, self.total or 1
                entry.label = f"{size_label(entry.done)} of {size_label(entry.total)}"

        return Path(hub.hf_hub_download(name, file, revision=revision, tqdm_class=Reporting))


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (RasteerError, CancelledError):
        raise
    except errors.HFValidationError as error:
        raise RasteerError(
            f"{name!r} is neither a folder nor a hub id. Give a folder that exists, or an id such as "
            "openai-community/gpt2."
        ) from error
    except Exception as error:  # the hub client passes on its transports' own errors
        raise RasteerError(_cause_and_remedy(name, error)) from error


def _cause_and_remedy(name: str, error: BaseException) -> str:
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        return f"{name} is gated. Accept its licence at huggingface.co/{name}, then run `hf auth login`."
    if status in (401, 403, 404):
        return (
            f"{name} was not found on the Hugging Face hub, or is not open to you (HTTP {status}). "
            "Check the spelling; for a private model, run `hf auth login`."
        )
    if type(error) in (OSError, PermissionError) and getattr(error, "strerror", None):
        return f"Cannot store {name}: {error}. Free some space, or set HF_HOME to a folder that can be written."
    return (
        f"Cannot download {name}: the network is down or the transfer broke off ({type(error).__name__}). "
        "Check the connection and try again, or give a local folder."
    )
