"""RaSTEER Explorer. The names in `__all__` are the public API; every module below is internal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rasteer_core.analyses.scan.ranking import Scoring
    from rasteer_core.errors import RasteerError
    from rasteer_core.plan import Plan
    from rasteer_core.study import Study

__all__ = ["Plan", "RasteerError", "Scoring", "Study"]

_MODULES = {"Plan": "plan", "RasteerError": "errors", "Scoring": "analyses.scan.ranking", "Study": "study"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
