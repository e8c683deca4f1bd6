"""A result that has been described but not yet fetched. `Study`, the commands and the pages all go through one."""

import threading
import weakref
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any, Generic, ParamSpec, TypeVar

import pandas as pd

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.engine.progress import current_progress
from rasteer_core.engine.store.cache import Store
from rasteer_core.errors import RasteerError

T = TypeVar("T")
P = ParamSpec("P")


@dataclass(frozen=True)
class Query(Generic[T]):
    # Equal for queries with the same result.
    key: str
    # The result if it is there, and otherwise None. It takes no weights, no network and no torch.
    stored: Callable[[], T | None] = field(repr=False)
    # The result, computed and stored if need be.
    compute: Callable[[], T] = field(repr=False)

    def __iter__(self) -> "Derivation[T]":
        return (yield self)


Derivation = Generator[Query[Any], Any, T]


def derived(derivation: Callable[P, Derivation[T]]) -> Callable[P, Query[T]]:
    """Make a query of a function that only combines other results, each taken with `yield from query`.

    Its result is stored when all of theirs are, so it has no entry of its own.
    """

    @wraps(derivation)
    def query(*arguments: P.args, **options: P.kwargs) -> Query[T]:
        def follow(fetch: Callable[[Query[Any]], Any]) -> Any:
            with closing(derivation(*arguments, **options)) as running:
                try:
                    needed = next(running)
                    while True:
                        try:
                            result = fetch(needed)
                        except RasteerError as error:  # the derivation may be able to do without
                            needed = running.throw(error)
                            continue
                        if result is None:
                            return None
                        needed = running.send(result)
                except StopIteration as finished:
                    return finished.value

        key = f"{derivation.__module__}.{derivation.__name__}{_identity([arguments, options])}"
        return Query(key, partial(follow, lambda query: query.stored()), partial(follow, lambda query: query.compute()))

    return query


def _identity(value: Any) -> str:
    """An argument in full. The `repr` of a result or a table is only a summary."""
    if isinstance(value, dict):
        return _identity(list(value.items()))
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_identity, value))}]"
    if isinstance(value, pd.DataFrame):
        return value.to_json(orient="split", double_precision=15)
    if isinstance(value, Displayed):
        return repr(getattr(value, "provenance", None) or value)
    return repr(value)


@derived
def gather(*queries: Query[T]) -> Derivation[list[T]]:
    results = []
    for query in queries:
        results.append((yield from query))
    return results


_computing: "weakref.WeakValueDictionary[str, threading.Lock]" = weakref.WeakValueDictionary()
_computing_lock = threading.Lock()


def cached(store: Store, key: str, kind: Callable[..., T], run: Callable[[], T], on_disk: bool = True) -> Query[T]:
    """The query of one entry in the store. Of the threads that ask at once, one runs and the others wait."""
    stored = partial(store.get, key, kind)

    def compute() -> T:
        if (result := stored()) is not None:
            return result
        with _computing_lock:
            turn = _computing.setdefault(key, threading.Lock())
        while not turn.acquire(timeout=0.2):
            current_progress().check()
        try:
            return result if (result := stored()) is not None else store.put(key, run(), on_disk=on_disk)
        finally:
            turn.release()

    return Query(key, stored, compute)
