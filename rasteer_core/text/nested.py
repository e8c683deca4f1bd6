"""Values as JSON has them: dicts and lists, inside one another."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def with_each(value: Any, kind: type[T], change: Callable[[T], Any]) -> Any:
    """A copy in which every item of this kind is changed, however deep it lies. Keys stay, and tuples become lists."""
    if isinstance(value, dict):
        return {key: with_each(item, kind, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_each(item, kind, change) for item in value]
    return change(value) if isinstance(value, kind) else value
