"""What every public call shares."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from rasteer_core.engine.progress import notebook_progress

P = ParamSpec("P")
T = TypeVar("T")


def without_numpy(value: Any) -> Any:
    """A loop over `np.arange` gives numpy's own numbers, which no JSON and so no cache key can hold."""
    return value.item() if isinstance(value, np.generic) else value


def public(method: Callable[P, T]) -> Callable[P, T]:
    """The method takes numpy's numbers as Python's, and shows its progress in a notebook."""

    @wraps(method)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        with notebook_progress():
            return method(*arguments, **{name: without_numpy(value) for name, value in options.items()})

    return call
