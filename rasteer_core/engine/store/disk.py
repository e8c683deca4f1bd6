"""Checksummed bytes on disk. A damaged entry reads as missing; an unusable disk is reported, not raised."""

import hashlib
import logging
import os
import shutil
import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import diskcache
import platformdirs
from diskcache.core import MODE_BINARY, MODE_RAW

from rasteer_core.errors import RasteerError
from rasteer_core.text.saving import user_path

T = TypeVar("T")

DEFAULT_LIMIT_GB = 8.0
_CHECKSUM_BYTES = 32
_log = logging.getLogger(__name__)


def cache_folder() -> Path:
    if moved := os.environ.get("RASTEER_CACHE"):
        return user_path(moved).absolute()
    checkout = Path(__file__).resolve().parents[3]
    in_checkout = (checkout / "app.py").is_file() and (checkout / "cache").is_dir()
    return checkout / "cache" if in_checkout else platformdirs.user_cache_path("rasteer")


def size_limit() -> int:
    given = os.environ.get("RASTEER_CACHE_GB", DEFAULT_LIMIT_GB)
    try:
        if (limit := int(float(given) * 1e9)) > 0:
            return limit
    except (ValueError, OverflowError):
        pass
    raise RasteerError(f"RASTEER_CACHE_GB must be a positive number of gigabytes, not {given!r}.")


class _BytesOnly(diskcache.Disk):
    """diskcache unpickles whatever its database marks as pickled (CVE-2025-69872). This never does."""

    def get(self, key: Any, raw: bool) -> Any:
        return key if raw else ""

    def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> Any:
        return super().fetch(mode, filename, value, read) if mode in (MODE_RAW, MODE_BINARY) else None


class Disk:
    def __init__(self, folder: Path) -> None:
        # A folder of our own, so that clearing it can never take a user's files along.
        self.folder = folder / "results-v1"
        self.limit = size_limit()
        self.problem: str | None = None
        self.failures = 0
        self._cache: diskcache.Cache | None = None
        self._opened_inode = 0
        self._opening = threading.Lock()

    def read(self, key: str) -> bytes | None:
        stored = self._attempt(lambda cache: cache.get(key), None)
        if not isinstance(stored, bytes):
            return None
        checksum = stored[:_CHECKSUM_BYTES]
        data = stored[_CHECKSUM_BYTES:]
        return data if checksum == _checksum(key, data) else None

    def write(self, key: str, data: bytes) -> bool:
        if len(data) > self.limit:
            self._report("a result is larger than its size limit, which RASTEER_CACHE_GB raises")
            return False
        written = self._attempt(lambda cache: cache.set(key, _checksum(key, data) + data), False)
        if written:
            self.problem = None
        return written

    def delete(self, key: str) -> None:
        self._attempt(lambda cache: cache.delete(key), False)

    def keys(self, prefix: str = "") -> list[str]:
        everything: list[Any] = self._attempt(list, [])
        return [key for key in everything if isinstance(key, str) and key and key.startswith(prefix)]

    def size(self) -> int:
        return self._attempt(lambda cache: cache.volume(), 0)

    def clear(self) -> None:
        with self._opening:
            if self._cache is not None:
                self._cache.close()
            self._cache = None
            shutil.rmtree(self.folder, ignore_errors=True)

    def _open(self) -> diskcache.Cache:
        with self._opening:
            database = self.folder / "cache.db"
            # Another process may have cleared the cache under this one.
            if self._cache is None or not database.exists() or database.stat().st_ino != self._opened_inode:
                self._cache = diskcache.Cache(
                    self.folder,
                    timeout=10,
                    disk=_BytesOnly,
                    size_limit=self.limit,
                    eviction_policy="least-recently-used",
                )
                self._opened_inode = database.stat().st_ino
            return self._cache

    def _attempt(self, action: Callable[[diskcache.Cache], T], otherwise: T, *, retry: bool = True) -> T:
        try:
            return action(self._open())
        except (sqlite3.Error, OSError, UnicodeError, diskcache.Timeout) as error:
            corrupt = type(error) is sqlite3.DatabaseError or isinstance(error, UnicodeError)
            if corrupt and retry:
                _log.warning("The cache's database in %s was damaged. Results will be recomputed.", self.folder)
                self.clear()
                return self._attempt(action, otherwise, retry=False)
            self._report(getattr(error, "strerror", None) or str(error) or "another process has locked it")
            return otherwise

    def _report(self, cause: str) -> None:
        self.failures += 1
        self.problem = (
            f"The cache in {self.folder.parent} cannot be used ({cause}). Results are still right, but new "
            "ones are not kept. Free some space, or set RASTEER_CACHE to a folder that can be written."
        )
        if self.failures == 1:
            _log.warning(self.problem)


def _checksum(key: str, data: bytes) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(data)
    return digest.digest()
