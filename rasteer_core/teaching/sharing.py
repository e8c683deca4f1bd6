"""Which stored results may leave this machine, and under what name.

A result's settings name all that it depends on. So it may go if its task is built in, and every text in its settings
is the product's own. That is a list of what is allowed: a new kind of result with any other text stays behind.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from rasteer_core.analyses.common.setup import key_of
from rasteer_core.analyses.steer.controls import text_fingerprint
from rasteer_core.components import is_component_name
from rasteer_core.engine.models.catalog import FOLDER_MARK, canonical_name
from rasteer_core.engine.models.source import Source, find_source
from rasteer_core.engine.store.bundle import write_bundle
from rasteer_core.engine.store.cache import Store, digest, model_prefix
from rasteer_core.engine.store.codec import structure_of, with_structure
from rasteer_core.errors import RasteerError
from rasteer_core.experiments.registry import EXPERIMENTS
from rasteer_core.tasks.corpus import GENRES
from rasteer_core.tasks.levels import factors_of
from rasteer_core.tasks.registry import BUILT_IN, load_task
from rasteer_core.tasks.spacing import spacing_probe
from rasteer_core.tasks.task import SPLITS, Task
from rasteer_core.teaching.challenges import lesson_lines
from rasteer_core.teaching.story import EXAMPLE_PROMPTS
from rasteer_core.text.nested import with_each

Provenance = dict[str, Any]

# Entries that describe the model. The others that are no results describe this machine, or unfinished work.
_ABOUT_THE_MODEL = ("source", "dtype", "facts", "warmed")
# What `migrations` adds to a result's settings.
_VERSIONING = ("version", "sample", "logits", "arithmetic", "chat_date")
# Settings that can only hold one of a fixed list of choices, or positions.
_CHOICES = {"effort", "scoring", "recipe", "grid", "split", "kind", "learn", "replacement", "ranking", "method"}
_CHOICES |= {"at", "blocks", *_VERSIONING}
_CLOSERS = re.compile(r"[)\]}]*")


@dataclass
class Shared:
    """What went into a file. The counts are of results, by their task."""

    model: str
    entries: int = 0
    written: Counter[str] = field(default_factory=Counter)
    prompts: set[str] = field(default_factory=set)
    left_out: Counter[str] = field(default_factory=Counter)


def export_results(
    store: Store, model: str, path: str | Path, own_task: Task | None = None, everything: bool = False
) -> Shared:
    """Write the results on built-in tasks and on `own_task`. With `everything`, write all, under their own paths."""
    sources = _sources(store, model)
    if not sources:
        raise RasteerError(f"The cache holds nothing of {model}. Run `rasteer warm` on it first.")
    paths = [files.name for source in sources for files in source.files] + [model]
    paths += [str(source.config.get("_name_or_path")) for source in sources]
    names = {} if everything else {path: FOLDER_MARK + Path(path).name for path in paths if Path(path).is_absolute()}
    allows = (lambda _: True) if everything else _AllowList(own_task).allows
    shared = Shared(names.get(model, model))

    def entries() -> Iterator[tuple[str, bytes]]:
        has_chat = False
        for key, data, provenance in _renamed(store, model, names, allows):
            if provenance:
                (shared.written if key else shared.left_out)[provenance["task"]] += 1
            # The mark of `warm` would put a model with no results on a classroom's list.
            if key is None or (key.endswith("/warmed") and not shared.written):
                continue
            if provenance:
                shared.prompts.update(filter(None, [provenance["settings"].get("prompt")]))
                has_chat |= "chat_template" in provenance
            elif not (everything or has_chat) and (about := structure_of(data)).get("chat_template"):
                data = with_structure(data, about | {"chat_template": None})
            yield key, data

    shared.entries = write_bundle(path, shared.model, entries())
    return shared


def give_to_folder(store: Store, model: str, folder: str | Path) -> str:
    """Move imported results to this machine's copy of the folder that they were made from."""
    own = find_source(canonical_name(folder), store)
    theirs = next((source for source in _sources(store, model) if source.revision == own.revision), None)
    if theirs is None:
        raise RasteerError(f"{folder} does not hold the files of {model}. The results are kept under that name.")
    names = {old.name: new.name for old, new in zip(theirs.files, own.files, strict=True) if old.name != new.name}
    for key, data, _ in _renamed(store, model, names, lambda _: True):
        if key:
            store.disk.write(key, data)
    if own.name != model:
        store.delete(model_prefix(model))
    return own.name


def _sources(store: Store, model: str) -> list[Source]:
    """An adapter has one for each base that it was opened on."""
    found = (store.get(key, Source) for key in store.disk.keys(model_prefix(model) + "source"))
    return list(filter(None, found))


def _renamed(
    store: Store, model: str, names: dict[str, str], allows: Callable[[Provenance], bool]
) -> Iterator[tuple[str | None, bytes, Provenance | None]]:
    """Each entry with `names` replaced throughout, and its key then, or None if it stays. The results come first."""
    prefix = model_prefix(model)
    results = _results_by_key(store, model)

    def is_about_the_model(key: str) -> bool:
        return key.removeprefix(prefix).split("/")[0] in _ABOUT_THE_MODEL

    def rename(text: str) -> str:
        if text.startswith(prefix):  # a result that depends on another names its key
            return new_key(text) or text
        for name in sorted(names, key=len, reverse=True):
            text = text.replace(name, names[name])
        return text

    @cache
    def new_key(key: str) -> str | None:
        if is_about_the_model(key):
            name = key.removeprefix(prefix)
            for old, new in names.items():
                name = name.replace(digest(old), digest(new))
            return model_prefix(rename(model)) + name
        if key not in results:  # it is of this machine, or of a folder's earlier files
            return None
        provenance, revision = results[key]
        # Another's key is as private as that result is.
        settings = with_each(provenance["settings"], str, lambda text: "" if is_shared_key(text) else text)
        if not allows(provenance | {"settings": settings}):
            return None
        return key_of(with_each(provenance, str, rename), revision) if names else key

    def is_shared_key(text: str) -> bool:
        return text.startswith(prefix) and new_key(text) is not None

    for key in sorted(store.disk.keys(prefix), key=is_about_the_model):
        if not key.startswith(prefix + "partial/") and (data := store.disk.read(key)):
            structure = structure_of(data)
            if names and new_key(key):
                data = with_structure(data, with_each(structure, str, rename))
            yield new_key(key), data, structure.get("provenance")


def _results_by_key(store: Store, model: str) -> dict[str, tuple[Provenance, str]]:
    """With their model's revision. One result names another by its key without a version, so that is here too."""
    revisions = [source.revision for source in _sources(store, model)]
    results = {}
    for key in store.disk.keys(model_prefix(model)):
        data = None if key.startswith(model_prefix(model) + "partial/") else store.disk.read(key)
        if provenance := data and structure_of(data).get("provenance"):
            bare = {name: value for name, value in provenance["settings"].items() if name not in _VERSIONING}
            for revision, form in product(revisions, (provenance, provenance | {"settings": bare})):
                if key_of(provenance, revision) == key:
                    results[key_of(form, revision)] = (form, revision)
    return results


class _AllowList:
    def __init__(self, own_task: Task | None) -> None:
        # The advice on a file's leading spaces is a result on a few of its rows.
        self._own_tasks = list(filter(None, [own_task, own_task and spacing_probe(own_task)]))
        self._texts_of = cache(_texts_of)
        self._built_in = cache(load_task)

    def allows(self, provenance: Provenance) -> bool:
        task = self._task_of(provenance)
        if task is None:
            return False
        texts = self._texts_of(task)

        def is_ours(value: Any) -> bool:
            if isinstance(value, dict):  # such as biases, by a token of an answer
                return all(
                    (is_ours(name) or any(name in answer for answer in task.answers)) and is_ours(item)
                    for name, item in value.items()
                )
            if isinstance(value, list):
                return all(map(is_ours, value))
            return not isinstance(value, str) or value in texts or is_component_name(value) or _is_closers(value)

        # Of a read-out, settings hold each token's text, and a digest of its vector.
        settings = provenance["settings"] | {"readout": dict.fromkeys(provenance["settings"].get("readout", ()))}
        return all(name in _CHOICES or is_ours(value) for name, value in settings.items())

    def _task_of(self, provenance: Provenance) -> Task | None:
        """A name proves nothing, since a file can have a built-in task's."""
        tasks = list(self._own_tasks)
        described = provenance.get("task_description", {})
        if provenance["task"] in BUILT_IN and "template" not in described:
            options = {name: described[name] for name in ("shots", "own_shots", "chat") if name in described}
            tasks.append(self._built_in(provenance["task"], provenance["seed"], **options))
        named = (provenance["task"], provenance["task_fingerprint"])
        return next((task for task in tasks if (task.name, task.fingerprint) == named), None)


def _is_closers(text: str) -> bool:
    return _CLOSERS.fullmatch(text) is not None


def _texts_of(task: Task) -> set[str]:
    """What the settings of a result on this task can hold, with nothing typed."""
    texts = {*SPLITS, *EXPERIMENTS, "sweep", *EXAMPLE_PROMPTS, *map(text_fingerprint, GENRES), *factors_of(task)}
    texts |= {*task.factor_settings.values(), *task.patching_settings.values()}
    texts |= lesson_lines()
    for example in task.examples:
        texts |= {example.prompt, *example.offered, *(example.counterfactual or ())}
    return texts
