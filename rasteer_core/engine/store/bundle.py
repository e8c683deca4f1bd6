"""One model's results as a single file: a zip of a JSON manifest and the encoded entries."""

import json
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from rasteer_core.engine.store.cache import FORMAT, Store, model_prefix
from rasteer_core.engine.store.codec import decode
from rasteer_core.errors import RasteerError
from rasteer_core.text.saving import replacing, user_path


def write_bundle(path: str | Path, model: str, entries: Iterable[tuple[str, bytes]]) -> int:
    """`entries` are the model's keys, each with its encoded value."""
    names: list[str] = []
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as bundle:
        for key, data in entries:
            bundle.writestr(f"{len(names)}.npz", data)
            names.append(key.removeprefix(model_prefix(model)))
        bundle.writestr("manifest.json", json.dumps({"format": FORMAT, "model": model, "entries": names}))
    return len(names)


def import_bundle(store: Store, path: str | Path) -> tuple[str, int]:
    """Add a file's results to the cache. Nothing is added unless the whole file is sound."""
    try:
        with zipfile.ZipFile(user_path(path)) as bundle:
            if sum(member.file_size for member in bundle.infolist()) > store.disk.limit:
                raise RasteerError(f"{path} is larger than the cache's limit. Raise RASTEER_CACHE_GB.")
            manifest = json.loads(bundle.read("manifest.json"))
            if manifest["format"] > FORMAT:
                raise RasteerError(
                    f"{path} has format {manifest['format']}, and this release reads format {FORMAT}. "
                    "Upgrade RaSTEER Explorer."
                )
            model = str(manifest["model"])
            names = [str(name) for name in manifest["entries"]]
            for index in range(len(names)):
                decode(bundle.read(f"{index}.npz"))
            for index, name in enumerate(names):
                if not store.disk.write(model_prefix(model) + name, bundle.read(f"{index}.npz")):
                    raise RasteerError(str(store.disk.problem))
    except OSError as error:
        raise RasteerError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise RasteerError(
            f"{path} is damaged, or was not written by `rasteer cache export` ({error}). Export it again."
        ) from error
    store.forget()
    store.put(model_prefix(model) + "imported", {"entries": len(names)})
    return model, len(names)
