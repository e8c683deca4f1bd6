"""The error that a user can do something about."""

from collections.abc import Collection
from numbers import Integral, Real
from types import UnionType


class RasteerError(Exception):
    """Bad input or a missing resource. The message names the cause and the remedy.

    >>> Plan("openai-community/gpt2", {"L9H10": -1})
    Traceback (most recent call last):
    rasteer_core.errors.RasteerError: The scale of L9H10 must be a number from 0 to 100, not -1.
    """


class WeightsNeededError(RasteerError):
    """The result is not cached, and the model's weights may not be fetched to compute it."""


class OutOfMemoryError(RasteerError):
    """A batch did not fit in memory, however small its chunk."""


def require_type(name: str, value: object, kind: type | UnionType, expected: str) -> None:
    if not isinstance(value, kind):
        raise RasteerError(f"{name} must be {expected}, not {type(value).__name__}.")


def require_range(name: str, value: float, low: float, high: float) -> None:
    require_type(name, value, Real, "a number")
    if not low <= value <= high:
        raise RasteerError(f"{name} must be between {low:g} and {high:g}, not {value}.")


def require_count(name: str, value: int, low: int, high: int) -> None:
    require_type(name, value, Integral, "a whole number")
    if not low <= value <= high:
        raise RasteerError(f"{name} must be between {low:,} and {high:,}, not {value}.")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in tuple(choices):
        raise RasteerError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}.")


class CancelledError(Exception):
    """Nobody waits for this result any more."""
