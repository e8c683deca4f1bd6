"""Uploaded tasks and read-outs, under names that a link can use."""

import threading
from dataclasses import astuple
from typing import Any

from cachetools import LRUCache

from rasteer_core.dashboard.state.view import UPLOAD_PREFIX
from rasteer_core.engine.store.cache import digest, open_store
from rasteer_core.errors import RasteerError
from rasteer_core.intervention import Readout
from rasteer_core.tasks.registry import load_task
from rasteer_core.tasks.task import Example, Task

# A classroom writes nothing to disk, so its links to uploads last while they are among the latest.
_latest: LRUCache[str, dict[str, Any]] = LRUCache(100)
_lock = threading.Lock()


def keep_upload(task: Task, options: dict[str, Any] | None = None) -> str:
    """`options` are the arguments of `Study` that make this task from its file."""
    settings = task.patching_settings | task.factor_settings
    name = UPLOAD_PREFIX + digest([task.name, task.fingerprint, *settings.values()])[:16]
    kept = {
        "name": task.name,
        "rows": [astuple(example) for example in task.examples],
        "notes": list(task.notes),
        "columns": task.columns,
        "chat": task.chat,
        "options": options or {},
    }
    with _lock:
        _latest[name] = open_store().put(name, kept)
    return name


def keep_readout(readout: Readout) -> str:
    name = digest(dict(readout))[:16]
    open_store().put(f"readout-{name}", {"rows": dict(readout)})
    return name


def find_readout(name: str) -> Readout:
    """Empty if this server does not have it."""
    kept: dict[str, Readout] | None = open_store().get(f"readout-{name}", dict)
    return kept["rows"] if kept else {}


def _kept(name: str) -> dict[str, Any]:
    with _lock:
        kept = _latest.get(name) or open_store().get(name, dict)
    if kept is None:
        raise RasteerError("The uploaded task that this link names is not on this server. Upload its file again.")
    return kept


def find_task(name: str, chat: bool = False) -> Task:
    if not name.startswith(UPLOAD_PREFIX):
        return load_task(name, chat=chat)
    kept = _kept(name)
    options = kept.get("options", {})
    if chat and options.get("shots") and not kept.get("chat"):
        raise RasteerError("This task's shots were made as plain text. Upload it again with the chat template on.")
    return Task(
        kept["name"],
        tuple(Example(*row) for row in _as_tuples(kept["rows"])),
        notes=tuple(kept["notes"]),
        columns=kept.get("columns", {}),
        is_drawn=False,
        chat=chat or kept.get("chat", False),
        options={name: options[name] for name in ("add_space", "template", "shots", "own_shots") if name in options},
    )


def _as_tuples(value: Any) -> Any:
    """JSON has turned the tuples into lists."""
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value


def upload_source(name: str) -> tuple[str, dict[str, Any]]:
    """The file's name, and the arguments of `Study` that were set for it."""
    kept = _kept(name)
    return kept["name"], kept.get("options", {})
