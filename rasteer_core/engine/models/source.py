"""Which weights a name stands for, settled without torch and, for a model seen before, without network."""

import hashlib
import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from rasteer_core.engine.models import hub
from rasteer_core.engine.models.architectures import is_tied, refuse_by_name
from rasteer_core.engine.models.catalog import FOLDER_MARK, canonical_name
from rasteer_core.engine.models.sizes import Sizes, check_sizes, sizes_of
from rasteer_core.engine.store.cache import Store, digest, model_prefix
from rasteer_core.errors import RasteerError

_EMBEDDINGS = re.compile("embed|wte|lm_head")


class Files(NamedTuple):
    """A folder or a hub repository, at one revision."""

    name: str
    revision: str  # a hub commit, or a hash of a folder's files
    is_adapter: bool = False

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_absolute() or self.name.startswith(FOLDER_MARK)

    def folder(self) -> Path | None:
        """Where all of them are on this machine, if they are."""
        folder = Path(self.name) if self.is_local else hub.downloaded_folder(self.name, self.revision)
        return folder if folder and (hub.adapter_files if self.is_adapter else hub.is_complete)(folder) else None


@dataclass(frozen=True)
class Source:
    name: str
    revision: str  # that of its files; for an adapter, a hash of its own and its base's
    config: dict[str, Any]
    # For an adapter: the base's files and then its own, each as the fields of `Files`.
    merged: list[Any] = field(default_factory=list)
    # The user gave a base other than the one that the adapter names.
    has_other_base: bool = False
    # Whether an adapter is on an embedding. None in an entry from before that was looked at.
    adapts_embedding: bool | None = None
    # A folder's chat_template.jinja. Only chat results depend on it, so it is no part of the revision.
    chat_template: str | None = None

    @property
    def is_local(self) -> bool:
        return self.files[-1].is_local

    @property
    def other_base(self) -> str | None:
        return self.files[0].name if self.has_other_base else None

    @property
    def sizes(self) -> Sizes:
        return sizes_of(self.config)

    @property
    def files(self) -> list[Files]:
        """The whole model's, and then any adapter's."""
        return [Files(*each) for each in self.merged] or [Files(self.name, self.revision)]

    def folder(self) -> Path | None:
        """Where the whole model is, if it and any adapter are on this machine."""
        folders = [each.folder() for each in self.files]
        return folders[0] if all(folders) else None

    def adapter_folder(self) -> Path | None:
        return self.files[1].folder() if self.merged else None


def known_source(model: str | Path, store: Store, base: str | Path | None = None) -> Source | None:
    """The source, if it can be told with no network and without reading any weights."""
    name = canonical_name(model)
    known = store.get(_source_key(name, base), Source)
    if known and known.merged and known.adapts_embedding is None and known.folder():
        return None

    def is_unchanged(files: Files) -> bool:
        if not _is_folder(files.name):
            return not files.is_local or is_imported(name, store)
        return store.get(_files_key(Path(files.name)), dict) == {"revision": files.revision}

    return known if known and all(map(is_unchanged, known.files)) and _with_template(known) == known else None


def find_source(model: str | Path, store: Store, base: str | Path | None = None) -> Source:
    """`base` is the model that an adapter is merged onto, in place of the one that it names."""
    name = canonical_name(model)
    if known := known_source(name, store, base):
        return known
    folder, revision = _locate(name, store)
    if (folder / hub.ADAPTER_CONFIG).is_file():
        source = _adapter_source(Files(name, revision, is_adapter=True), folder, store, base)
    elif base is not None:
        raise RasteerError(f"{name} is a whole model, and only an adapter has a base. Leave out --base.")
    else:
        source = Source(name, revision, _read_config(name, folder))
    return store.put(_source_key(name, base), _with_template(source))


def _with_template(source: Source) -> Source:
    """With the chat template that is now beside its tokenizer. On the hub, the revision settles that."""
    if not any(files.is_local for files in source.files):
        return source
    own = next((each for each in (source.adapter_folder(), source.folder()) if each and hub.has_tokenizer(each)), None)
    if own is None:
        return source
    file = own / "chat_template.jinja"
    return replace(source, chat_template=file.read_text("utf-8", "replace") if file.is_file() else None)


def _source_key(name: str, base: str | Path | None) -> str:
    return model_prefix(name) + ("source" if base is None else f"source/{digest(canonical_name(base))}")


def _locate(name: str, store: Store) -> tuple[Path, str]:
    """A folder that has the config, and the revision."""
    if _is_folder(name):
        return Path(name), folder_revision(Path(name), store)
    repository, at, revision = name.partition("@")
    if at and _is_folder(canonical_name(repository)):
        raise RasteerError(f"{repository} is a folder, and only a hub model has revisions. Leave out @{revision}.")
    if at and not revision:
        raise RasteerError(f"{name} names no revision. Give a branch, a tag or a commit after the @.")
    folder = hub.downloaded_folder(name)
    # A config alone does not show whether the repository is an adapter.
    if not folder or not (hub.is_complete(folder) or hub.adapter_files(folder)):
        folder = hub.fetch_config(name)
    return folder, folder.name


def _adapter_source(adapter: Files, folder: Path, store: Store, given_base: str | Path | None) -> Source:
    name = adapter.name
    config = _read_json(adapter.name, folder / hub.ADAPTER_CONFIG)
    if config.get("peft_type") != "LORA":
        raise RasteerError(
            f"{name} is an adapter of the kind {config.get('peft_type')}, and only LoRA is merged here. "
            "Give a whole model."
        )
    # As in transformers, a folder that also has a whole model is its own adapter's base.
    own_base = name if adapter.is_local and hub.is_complete(folder) else _named_base(config)
    base = own_base if given_base is None else canonical_name(given_base)
    remedy = "Name its base, unquantized, with --base MODEL."
    if base is None:
        raise RasteerError(f"The adapter {name} names no base model. {remedy}")
    try:
        base_folder, revision = (folder, adapter.revision) if base == name else _locate(base, store)
        if (base_folder / hub.ADAPTER_CONFIG).is_file() and (base != name or not hub.is_complete(folder)):
            raise RasteerError("That is an adapter too, and has to be merged first.")
        base_config = _read_config(base, base_folder)
    except RasteerError as error:
        raise RasteerError(f"The adapter {name} needs its base model, {base}. {error} {remedy}") from error
    # The first releases merged such an adapter into both sides of a tie, so their results must not be found.
    adapts_embedding = bool(_EMBEDDINGS.search(str(config.get("target_modules"))))
    was_wrong = adapts_embedding and is_tied(base_config)
    return Source(
        name,
        digest([revision, adapter.revision, *(["untied"] if was_wrong else [])]),
        base_config,
        [list(Files(base, revision)), list(adapter)],
        has_other_base=base != own_base,
        adapts_embedding=adapts_embedding,
    )


def _named_base(config: dict[str, Any]) -> str | None:
    named = config.get("base_model_name_or_path")
    if not isinstance(named, str) or not named:
        return None
    base = canonical_name(named)
    return f"{base}@{config['revision']}" if config.get("revision") and not _is_folder(base) else base


def _is_folder(name: str) -> bool:
    return Path(name).is_absolute() and Path(name).is_dir()


def is_imported(name: str, store: Store) -> bool:
    return store.get(model_prefix(name) + "imported", dict) is not None


def folder_revision(folder: Path, store: Store) -> str:
    """A hash of the files' contents, which is remembered for as long as no file is touched."""
    key = _files_key(folder)
    known = store.get(key, dict) or store.put(key, {"revision": digest(list(map(_hash_of, _files_of(folder))))})
    return known["revision"]


def _files_key(folder: Path) -> str:
    stamps = [
        (file.name, (s := file.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for file in _files_of(folder)
    ]
    return f"{model_prefix(str(folder))}files/{digest(stamps)}"


def _hash_of(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise RasteerError(f"Cannot read {file}: {error.strerror}. Check its permissions.") from error


def _files_of(folder: Path) -> list[Path]:
    adapter = hub.adapter_files(folder)
    if not adapter and (folder / hub.ADAPTER_CONFIG).is_file():
        raise RasteerError(f"{folder} has an adapter's config, but not its {hub.ADAPTER_WEIGHTS[0]}. Save it again.")
    if not adapter and not hub.is_complete(folder):
        raise RasteerError(
            f"{folder} is not a whole model: it needs config.json, the weights and the tokenizer. "
            "Write them with save_pretrained()."
        )
    small = [folder / name for name in hub.SMALL_FILES if (folder / name).is_file()]
    return hub.weight_files(folder) + small + adapter


def _read_json(name: str, file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise RasteerError(f"The {file.name} of {name} cannot be read ({error}). Fetch it again.") from error


def _read_config(name: str, folder: Path) -> dict[str, Any]:
    config = _read_json(name, folder / "config.json")
    refuse_by_name(name, config)
    check_sizes(name, config)
    return config
