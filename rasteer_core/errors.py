"""The error that a user can do something about."""


class RasteerError(Exception):
    """Bad input or a missing resource. The message names the cause and the remedy."""


class WeightsNeededError(RasteerError):
    """The result is not cached, and the model's weights may not be fetched to compute it."""


class OutOfMemoryError(RasteerError):
    """A piece of work did not fit in memory, however small its chunk."""


def require_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise RasteerError(f"{name} must be between {low:g} and {high:g}, not {value}.")


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise RasteerError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}.")
