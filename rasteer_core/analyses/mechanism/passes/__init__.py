"""What runs the model. These modules need torch, so each is imported on first use."""

from typing import TYPE_CHECKING

from rasteer_core.importing import on_first_use

if TYPE_CHECKING:
    from rasteer_core.analyses.mechanism.passes import contrasting, surveying  # noqa: F401
else:
    __getattr__ = on_first_use(__name__)
