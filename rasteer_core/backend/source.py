"""Which weights a name stands for, settled without torch and, for a model seen before, without network."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rasteer_core.backend import hub
from rasteer_core.backend.catalog import canonical_name, check_supported
from rasteer_core.errors import RasteerError
from rasteer_core.progress import NotCachedError, current_ticket
from rasteer_core.store.results import Store, digest, model_prefix


@dataclass(frozen=True)
class Source:
    name: str
    revision: str  # a hub commit, or a hash of a folder's files
    config: dict[str, Any]

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_absolute()

    def folder(self) -> Path | None:
        """Where the whole model is on this machine, if it is."""
        folder = Path(self.name) if self.is_local else hub.downloaded_folder(self.name, self.revision)
        return folder if folder and hub.is_complete(folder) else None


def resolve(model: str | Path, store: Store) -> Source:
    name = canonical_name(model)
    key = model_prefix(name) + "source"
    if Path(name).is_absolute() and Path(name).is_dir():
        source = Source(name, folder_revision(Path(name), store), _read_config(name, Path(name)))
    elif (known := store.get(key, Source)) and (not known.is_local or is_imported(name, store)):
        return known
    elif current_ticket().cached_only:
        raise NotCachedError
    else:
        folder = hub.downloaded_folder(name) or hub.fetch_config(name)
        source = Source(name, folder.name, _read_config(name, folder))
    return source if store.get(key, Source) == source else store.put(key, source)


def is_imported(name: str, store: Store) -> bool:
    return store.get(model_prefix(name) + "imported", dict) is not None


def folder_revision(folder: Path, store: Store) -> str:
    """A hash of the files' contents, which is remembered for as long as no file is touched."""
    if not (folder / "config.json").is_file() or not hub.is_complete(folder):
        raise RasteerError(
            f"{folder} is not a whole model: it needs config.json, the weights and the tokenizer. "
            "Write them with save_pretrained()."
        )
    files = hub.weight_files(folder) + [folder / name for name in hub.SMALL_FILES if (folder / name).is_file()]
    stamps = [(file.name, (s := file.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for file in files]
    key = f"{model_prefix(str(folder))}files/{digest(stamps)}"
    known: dict[str, str] = store.cached(key, dict, lambda: {"revision": digest(list(map(_hash_of, files)))})
    return known["revision"]


def _hash_of(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise RasteerError(f"Cannot read {file}: {error.strerror}. Check its permissions.") from error


def _read_config(name: str, folder: Path) -> dict[str, Any]:
    try:
        config = dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise RasteerError(f"The config.json of {name} cannot be read ({error}). Fetch it again.") from error
    check_supported(name, config)
    return config
