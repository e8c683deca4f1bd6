"""Results by key: the latest in memory, and all of them on disk."""

import hashlib
import json
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from cachetools import LRUCache

from rasteer_core.engine.store.codec import decode, encode, size_in_memory
from rasteer_core.engine.store.disk import Disk, cache_folder

T = TypeVar("T")

FORMAT = 1
_MEMORY_BYTES = 400_000_000


def model_prefix(model: str) -> str:
    """What every key of one model begins with."""
    return f"{json.dumps(model)}/"


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


class Store:
    def __init__(self, folder: Path) -> None:
        self.disk = Disk(folder)
        # A classroom's visitors cause no writes: what they compute stays in memory.
        self.read_only = False
        # A value larger than the whole allowance counts as half of it, so that it is not read from disk each time.
        self._recent: LRUCache[str, Any] = LRUCache(
            _MEMORY_BYTES, lambda value: min(size_in_memory(value), _MEMORY_BYTES // 2)
        )
        self._lock = threading.Lock()

    def get(self, key: str, kind: Callable[..., T]) -> T | None:
        with self._lock:
            if key in self._recent:
                return self._recent[key]
        data = self.disk.read(key)
        try:
            return None if data is None else self.put(key, kind(**decode(data)), on_disk=False)
        except TypeError:  # an imported entry with other fields is as good as missing
            return None

    def put(self, key: str, value: T, *, on_disk: bool = True) -> T:
        if on_disk and not self.read_only:
            self.disk.write(key, encode(value))
        with self._lock:
            self._recent[key] = value
        return value

    def delete(self, prefix: str) -> None:
        for key in self.disk.keys(prefix):
            self.disk.delete(key)
        self.forget()

    def forget(self) -> None:
        """Empty the memory, as a restart would."""
        with self._lock:
            self._recent.clear()


class Checkpoints:
    """The finished stages of one long computation, kept on disk until the whole is stored."""

    def __init__(self, store: Store, prefix: str) -> None:
        self._store = store
        self._prefix = prefix

    def read(self, name: Any) -> dict[str, Any] | None:
        data = self._store.disk.read(self._prefix + digest(name))
        return None if data is None else decode(data)

    def write(self, name: Any, arrays: dict[str, Any]) -> dict[str, Any]:
        if not self._store.read_only:
            self._store.disk.write(self._prefix + digest(name), encode(arrays, compress=False))
        return arrays

    def discard(self) -> None:
        for key in self._store.disk.keys(self._prefix):
            self._store.disk.delete(key)


def open_store() -> Store:
    return _store_in(cache_folder())


_store_in = cache(Store)
