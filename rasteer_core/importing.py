"""torch takes seconds to import, and a stored result must not wait for it."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType


def on_first_use(package: str) -> Callable[[str], ModuleType]:
    """A package's `__getattr__`, with which `package.module` imports that module when it is first used."""

    def find(name: str) -> ModuleType:
        if name.startswith("_"):
            raise AttributeError(name)
        return import_module(f"{package}.{name}")

    return find
