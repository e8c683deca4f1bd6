"""General prose and code that every install has: Python's documentation topics and its library source."""

import platform
import random
import sysconfig
import zlib
from functools import cache
from pathlib import Path

from rasteer_core.errors import RasteerError

GENRES = ("prose", "code")
_NOT_LIBRARY = {"site-packages", "dist-packages", "pydoc_data", "encodings"}
_TESTS = {"test", "tests", "idle_test"}
_PASSAGE_CHARACTERS = 400
EDITION = f"General text and real code came from Python {platform.python_version()}."


def split_of(name: str) -> str:
    """Whole files and topics go to one split, so that test text is never beside training text."""
    return ("train", "train", "dev", "test")[zlib.crc32(name.encode()) % 4]


@cache
def library_files(with_tests: bool = False) -> dict[str, Path]:
    root = Path(sysconfig.get_paths()["stdlib"])
    skipped = _NOT_LIBRARY | (set() if with_tests else _TESTS)
    folders = [folder for folder in root.iterdir() if folder.is_dir() and folder.name not in skipped]
    paths = [*root.glob("[a-z]*.py"), *(path for folder in folders for path in folder.rglob("*.py"))]
    files = {
        path.relative_to(root).as_posix(): path
        for path in sorted(paths)
        if skipped.isdisjoint(path.relative_to(root).parts)
    }
    if not files:
        raise RasteerError(f"This Python has no library source in {root}. Use a standard Python build.")
    return files


def read_source(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


@cache
def passages(genre: str, split: str) -> tuple[str, ...]:
    """Passages that begin at a line's start, in a fixed shuffled order."""
    if genre == "prose":
        from pydoc_data.topics import topics

        # Some topics repeat others' paragraphs, so each paragraph is kept once, in its first topic.
        first_topic: dict[str, str] = {}
        for name, text in sorted(topics.items()):
            for paragraph in text.split("\n\n"):
                if len(paragraph) > 150 and not paragraph.startswith((" ", "+", "|")):
                    first_topic.setdefault(" ".join(paragraph.split()), name)
        texts = ["\n".join(text for text, name in first_topic.items() if split_of(name) == split)]
    else:
        names = [name for name in library_files() if split_of(name) == split]
        chosen = random.Random(0).sample(names, min(len(names), 100))
        texts = [read_source(library_files()[name])[1500:9000].partition("\n")[2] for name in chosen]
    found = [passage for text in texts for passage in cut_passages(text)]
    random.Random(0).shuffle(found)
    return tuple(found)


def cut_passages(text: str) -> list[str]:
    found = []
    start = 0
    while (end := text.find("\n", start + _PASSAGE_CHARACTERS)) != -1:
        found.append(text[start:end])
        start = end + 1
    return found
