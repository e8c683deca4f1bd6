"""A model's files in a folder or on the Hugging Face hub, and the hub's errors in plain words."""

import io
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.utils import validate_repo_id
from tqdm import tqdm

from rasteer_core.errors import CancelledError, RasteerError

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
# These are no part of a folder's revision, but belong to the model, so an export carries them.
CHAT_TEMPLATES = ("chat_template.jinja", "chat_template.json", "additional_chat_templates/*.jinja")
CARRIED_FILES = (*SMALL_FILES, *CHAT_TEMPLATES, "preprocessor_config.json", "processor_config.json", "LICENSE*")
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


def weight_files(folder: Path) -> list[Path]:
    """The folder's weights, or nothing if any shard is missing."""
    for name in WEIGHT_FILES:
        if (folder / name).is_file():
            return [folder / name]
        if shards := shard_names(folder / f"{name}.index.json"):
            paths = [folder / shard for shard in shards]
            return paths if all(path.is_file() for path in paths) else []
    return []


def shard_names(index: Path) -> list[str]:
    """The files that an index names, or nothing if it cannot be read. They follow no one pattern."""
    try:
        return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return []


def has_tokenizer(folder: Path) -> bool:
    return any((folder / name).is_file() for name in TOKENIZER_FILES)


def is_complete(folder: Path) -> bool:
    return (folder / "config.json").is_file() and bool(weight_files(folder)) and has_tokenizer(folder)


def adapter_files(folder: Path) -> list[Path]:
    """The config and the weights of the folder's adapter, or nothing if it has not both."""
    weights = [folder / name for name in ADAPTER_WEIGHTS if (folder / name).is_file()]
    return [folder / ADAPTER_CONFIG, weights[0]] if weights and (folder / ADAPTER_CONFIG).is_file() else []


def carried_among(names: Iterable[str]) -> list[str]:
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in CARRIED_FILES)]


def repository_of(name: str) -> str:
    """The hub id in ID or ID@REVISION."""
    return name.partition("@")[0]


def downloaded_folder(name: str, commit: str | None = None) -> Path | None:
    """Where the hub's own cache has this model's or adapter's config, found with no network."""
    repository, _, revision = name.partition("@")
    with hub_errors_explained(name):
        validate_repo_id(repository)
        for file in ("config.json", ADAPTER_CONFIG):
            if isinstance(found := hub.try_to_load_from_cache(repository, file, None, commit or revision or None), str):
                return Path(found).parent
    return None


def list_files(name: str, commit: str | None = None) -> list[str]:
    repository, _, revision = name.partition("@")
    with hub_errors_explained(name):
        found = hub.model_info(repository, revision=commit or revision or None)
    return [file.rfilename for file in found.siblings or []]


def fetch_config(name: str) -> Path:
    """Download the config alone. The folder that holds it is named for the commit."""
    repository, _, revision = name.partition("@")
    listed = list_files(name)
    if not (file := next((each for each in (ADAPTER_CONFIG, "config.json") if each in listed), None)):
        raise RasteerError(f"{name} has no config.json. Choose a model that transformers can load.")
    with hub_errors_explained(name):
        return Path(hub.hf_hub_download(repository, file, revision=revision or None, tqdm_class=SilentBar)).parent


class SilentBar(tqdm):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(total=options.get("total"), initial=options.get("initial", 0), file=io.StringIO())


@contextmanager
def hub_errors_explained(name: str) -> Iterator[None]:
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
    repository, _, revision = name.partition("@")
    if isinstance(error, errors.GatedRepoError):
        return f"{name} is gated. Accept its licence at huggingface.co/{repository}, then run `hf auth login`."
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{repository} has no revision {revision!r}. Give a branch, a tag or a commit after the @."
    if status in (401, 403, 404):
        return (
            f"{name} was not found on the Hugging Face hub, or is not open to you (HTTP {status}). "
            f"Check the spelling{', and the revision' if revision else ''}; for a private model, run `hf auth login`."
        )
    if isinstance(error, errors.OfflineModeIsEnabled):
        return f"{name} is not on this machine, and offline mode is on. Unset HF_HUB_OFFLINE, or give a local folder."
    if status == 429:
        return (
            f"Cannot download {name}: the hub's rate limit was reached (HTTP 429), which everyone behind one address "
            "shares. Wait five minutes, or run `hf auth login` for a limit of your own. In a class, share one download."
        )
    if status and status >= 500:
        return f"Cannot download {name}: the hub's server has an error (HTTP {status}). Try again later."
    if type(error) in (OSError, PermissionError) and getattr(error, "strerror", None):
        return f"Cannot store {name}: {error}. Free some space, or set HF_HOME to a folder that can be written."
    return (
        f"Cannot download {name}: the network is down or the transfer broke off ({type(error).__name__}). "
        "Check the connection and try again, or give a local folder."
    )
