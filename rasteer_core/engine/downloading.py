"""Downloading a model's weights, with progress. Only data is fetched, never code."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import constants

from rasteer_core.engine.models.hub import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    WEIGHT_FILES,
    SilentBar,
    carried_among,
    hub_errors_explained,
    list_files,
    repository_of,
    shard_names,
)
from rasteer_core.engine.models.source import Files
from rasteer_core.engine.progress import current_progress, stage, steps
from rasteer_core.errors import RasteerError
from rasteer_core.text.labels import size_label

# For each download that is running, the user's own setting.
_xet_settings: list[bool] = []
_xet_lock = threading.Lock()


def download(files: Files, expected_bytes: int) -> None:
    cache = Path(constants.HF_HUB_CACHE)
    name = files.name
    free = shutil.disk_usage(next(folder for folder in (cache, *cache.parents) if folder.exists())).free
    if expected_bytes > free:
        raise RasteerError(
            f"{name} needs {size_label(expected_bytes)} of disk, and {cache} has {size_label(free)} free. "
            "Free some space, or set HF_HOME to a larger disk."
        )
    # Weights come last, so a folder that has them is whole.
    weights = _weights_among(files, download_small_files(files))
    with hub_errors_explained(name), _without_xet():
        for file in steps(f"Downloading {name}", weights):
            _download_with_progress(files, file)
    if not files.folder():
        raise RasteerError(f"{name} has no tokenizer, or lacks some of its weights. Choose a whole model.")


def download_small_files(files: Files) -> list[str]:
    """Fetch the configs, the tokenizer and the chat template, and return the names of all the repository's files."""
    listed = list_files(files.name, files.revision)
    with hub_errors_explained(files.name):
        for file in carried_among(listed) + [ADAPTER_CONFIG] * files.is_adapter:
            hub.hf_hub_download(repository_of(files.name), file, revision=files.revision, tqdm_class=SilentBar)
    return listed


@contextmanager
def _without_xet() -> Iterator[None]:
    """Xet swallows what a progress callback raises, so it cannot be cancelled, and it reports on two bars."""
    with _xet_lock:
        _xet_settings.append(_xet_settings[0] if _xet_settings else constants.HF_HUB_DISABLE_XET)
        constants.HF_HUB_DISABLE_XET = True
    try:
        yield
    finally:
        with _xet_lock:
            constants.HF_HUB_DISABLE_XET = _xet_settings.pop() or bool(_xet_settings)


def _weights_among(files: Files, listed: list[str]) -> list[str]:
    choices = ADAPTER_WEIGHTS if files.is_adapter else WEIGHT_FILES
    for single in choices:
        if single in listed:
            return [single]
        if (index := f"{single}.index.json") in listed:
            return _shards_among(files, index, listed)
    raise RasteerError(f"{files.name} has no PyTorch weights. Choose one that has the file {choices[0]}.")


def _shards_among(files: Files, index: str, listed: list[str]) -> list[str]:
    with hub_errors_explained(files.name):
        path = hub.hf_hub_download(repository_of(files.name), index, revision=files.revision, tqdm_class=SilentBar)
    shards = shard_names(Path(path))
    if not shards or not set(shards) <= set(listed):
        raise RasteerError(f"The {index} of {files.name} does not list files that it has. Choose a whole model.")
    return shards


def _download_with_progress(files: Files, file: str) -> None:
    progress = current_progress()
    with stage(file) as entry:

        class Reporting(SilentBar):
            def update(self, n: float | None = 1) -> None:
                super().update(n)
                progress.check()
                entry.done = self.n
                entry.total = self.total or 1
                entry.label = f"{size_label(entry.done)} of {size_label(entry.total)}"

        hub.hf_hub_download(repository_of(files.name), file, revision=files.revision, tqdm_class=Reporting)
