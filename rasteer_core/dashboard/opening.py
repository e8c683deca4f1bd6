"""From what a view names to a workbench, within the server's policy."""

from dataclasses import astuple
from typing import Any

from rasteer_core.backend.engine import engine_for
from rasteer_core.backend.source import resolve
from rasteer_core.dashboard.policy import Policy
from rasteer_core.dashboard.view import UPLOAD_PREFIX, View
from rasteer_core.errors import RasteerError
from rasteer_core.store.results import digest, open_store
from rasteer_core.tasks.registry import load_task
from rasteer_core.tasks.task import Example, Task
from rasteer_core.workbench import Workbench

# A classroom writes nothing to disk, so its links to uploads last while they are among the latest.
_LATEST_UPLOADS = 100
_uploads: dict[str, Task] = {}


def choice_of(view: View) -> tuple[str, str, str, bool]:
    return view.model, view.task, view.dtype, view.bos


def open_workbench(view: View, policy: Policy, task: Task | None = None) -> Workbench:
    store, dtype, bos = open_store(), view.dtype, view.bos
    if policy.warmed is not None:
        if view.model not in policy.warmed:
            raise RasteerError("This server offers only the models in its list, which `rasteer warm` prepared.")
        dtype, bos = policy.warmed[view.model].dtype, policy.warmed[view.model].bos
    engine = engine_for(resolve(view.model, store), "auto", dtype, store)
    engine.may_download &= not policy.restricted
    return Workbench(engine, task or _find_task(view.task), store, bos, seed=0)


def keep_upload(task: Task) -> str:
    """Store an uploaded task, and give the name that a link can use for it."""
    name = UPLOAD_PREFIX + digest([task.name, task.fingerprint])[:16]
    if open_store().read_only:
        _uploads[name] = task
        for oldest in list(_uploads)[:-_LATEST_UPLOADS]:
            _uploads.pop(oldest, None)
        return name
    rows = [astuple(example)[:4] for example in task.examples]
    open_store().put(name, {"name": task.name, "rows": rows, "notes": list(task.notes)})
    return name


def _find_task(name: str) -> Task:
    if not name.startswith(UPLOAD_PREFIX):
        return load_task(name)
    if name in _uploads:
        return _uploads[name]
    kept: dict[str, Any] | None = open_store().get(name, dict)
    if kept is None:
        raise RasteerError("The uploaded task that this link names is not on this server. Upload its file again.")
    return Task(kept["name"], tuple(Example(*row) for row in kept["rows"]), notes=tuple(kept["notes"]))
