"""One model's results as a single file: a zip of a JSON manifest and the encoded entries."""

import json
import zipfile
import zlib
from pathlib import Path

from rasteer_core.engine.store.cache import FORMAT, Store, model_prefix
from rasteer_core.engine.store.codec import decode
from rasteer_core.errors import RasteerError
from rasteer_core.text.saving import replacing, user_path

# These describe the machine that wrote them, or unfinished work.
_NOT_SHARED = ("partial/", "files/", "imported")


def export_bundle(store: Store, model: str, path: str | Path) -> int:
    prefix = model_prefix(model)
    names = [key.removeprefix(prefix) for key in store.disk.keys(prefix)]
    names = [name for name in names if not name.startswith(_NOT_SHARED)]
    if not any(name.startswith("scan/") for name in names):
        raise RasteerError(f"The cache holds no scan of {model}. Run `rasteer warm` on it first.")
    written: list[str] = []
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as bundle:
        for name in names:
            if (data := store.disk.read(prefix + name)) is not None:
                bundle.writestr(f"{len(written)}.npz", data)
                written.append(name)
        bundle.writestr("manifest.json", json.dumps({"format": FORMAT, "model": model, "entries": written}))
    return len(written)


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
            model, names = str(manifest["model"]), [str(name) for name in manifest["entries"]]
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
