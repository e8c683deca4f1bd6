"""Writing files so that a failure leaves what was there before."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rasteer_core.errors import RasteerError


def check_writable(path: str | Path) -> None:
    """Fail before a long computation, not after it."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise RasteerError(f"{path} is a folder. Give the name of a file.")
    if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise RasteerError(f"Cannot write {path}: its folder is missing or read-only. Choose another place.")


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block succeeds."""
    check_writable(path)
    target = Path(path).expanduser()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(target)
    except OSError as error:
        raise RasteerError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_file(path: str | Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)
