"""Compute each result once: look in memory, then on disk, and let one thread do the work."""

import hashlib
import json
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from rasteer_core.progress import NotCachedError, current_ticket
from rasteer_core.store.codec import decode, encode, size_in_memory
from rasteer_core.store.disk import Disk, cache_folder

T = TypeVar("T")

FORMAT = 1
_MEMORY_BYTES = 200_000_000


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
        self._recent: OrderedDict[str, tuple[Any, int]] = OrderedDict()
        self._recent_bytes = 0
        self._lock = threading.Lock()
        self._computing: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()

    def get(self, key: str, kind: Callable[..., T], *, on_disk: bool = True) -> T | None:
        with self._lock:
            if key in self._recent:
                self._recent.move_to_end(key)
                return self._recent[key][0]
        data = self.disk.read(key) if on_disk else None
        try:
            return None if data is None else self._remember(key, kind(**decode(data)))
        except TypeError:  # an imported entry with other fields is as good as missing
            return None

    def put(self, key: str, value: T, *, on_disk: bool = True) -> T:
        if on_disk and not self.read_only:
            self.disk.write(key, encode(value))
        return self._remember(key, value)

    def cached(self, key: str, kind: Callable[..., T], compute: Callable[[], T], *, on_disk: bool = True) -> T:
        if (found := self.get(key, kind, on_disk=on_disk)) is not None:
            return found
        ticket = current_ticket()
        if ticket.cached_only:
            raise NotCachedError
        with self._lock:
            turn = self._computing.setdefault(key, threading.Lock())
        while not turn.acquire(timeout=0.2):
            ticket.check()
        try:
            found = self.get(key, kind, on_disk=on_disk)
            return found if found is not None else self.put(key, compute(), on_disk=on_disk)
        finally:
            turn.release()

    def forget(self) -> None:
        """Empty the memory, as a restart would."""
        with self._lock:
            self._recent.clear()
            self._recent_bytes = 0

    def _remember(self, key: str, value: T) -> T:
        size = size_in_memory(value)
        with self._lock:
            self._recent_bytes += size - self._recent.pop(key, (None, 0))[1]
            self._recent[key] = (value, size)
            while self._recent_bytes > _MEMORY_BYTES and len(self._recent) > 16:
                self._recent_bytes -= self._recent.popitem(last=False)[1][1]
        return value


class Checkpoints:
    """The finished pieces of one long computation, kept on disk until the whole is stored."""

    def __init__(self, store: Store, prefix: str) -> None:
        self._store, self._prefix = store, prefix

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
