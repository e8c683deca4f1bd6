"""The door to the modules here that need torch. Each is imported on first use, as `lazy.loading`."""

from typing import TYPE_CHECKING

from rasteer_core.importing import on_first_use

if TYPE_CHECKING:
    from rasteer_core.engine.models import applying, baking, lending, loading, merging, placement  # noqa: F401
else:
    __getattr__ = on_first_use("rasteer_core.engine.models")
