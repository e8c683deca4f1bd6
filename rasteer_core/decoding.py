"""Read a user's file, and turn its bytes into text whichever program saved it."""

import codecs
import os
import re
from pathlib import Path

from rasteer_core.errors import RasteerError
from rasteer_core.saving import user_path

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
# Control characters other than white space and the escape that starts a terminal colour.
_BINARY = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def read_file(path: str | Path, limit: int) -> bytes:
    """The bytes of a file or a pipe, if there are no more than `limit`."""
    if os.path.isdir(user_path(path)):
        raise RasteerError(f"{path} is a folder. Give the path of a file.")
    try:
        with open(user_path(path), "rb") as file:
            require_size(os.fstat(file.fileno()).st_size, limit, str(path))
            data = file.read(limit + 1)  # A pipe has no size to ask for.
    except FileNotFoundError:
        raise RasteerError(f"{path} does not exist. Check the path.") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise RasteerError(f"{path} cannot be read ({cause}). Check the path and its permissions.") from None
    require_size(len(data), limit, str(path))
    return data


def require_size(size: int, limit: int, name: str) -> None:
    if size > limit:
        shown = f"{limit / 1e6:.3g} MB" if limit >= 1e6 else f"{limit:,} bytes"
        raise RasteerError(f"{name} is over the limit of {shown}. Use a smaller file.")


def decode_text(data: bytes, name: str) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252. Line ends are left as they are."""
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(encoding, "replace")
        raise _not_text(name, before, f"bytes that are not valid {encoding.upper()}") from None
    # DOS tools end a file with Ctrl-Z.
    text = text.lstrip("\ufeff").rstrip("\x1a")
    if control := _BINARY.search(text):
        raise _not_text(name, text[: control.start()], "binary data")
    return text


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # In UTF-16 each ASCII character has a zero byte, and which half it is gives the byte order.
    head = data[:4096]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) / 50 and min(even, odd) * 2 < max(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    # Mostly valid UTF-8 is damaged UTF-8: reading it as Windows-1252 would garble it silently.
    valid = data.decode("utf-8", "ignore")
    bad_bytes = len(data) - len(valid.encode())
    good_letters = len(valid) - len(valid.encode("ascii", "ignore"))
    return "utf-8" if good_letters >= bad_bytes else "windows-1252"


def _not_text(name: str, before: str, cause: str) -> RasteerError:
    line = before.count("\n") + 1
    return RasteerError(f"{name} cannot be read as text: line {line} has {cause}. Save it as UTF-8 text.")
