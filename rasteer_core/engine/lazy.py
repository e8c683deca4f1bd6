"""The door to the engine's modules that need torch. Each is imported on first use, as `lazy.judging`."""

from typing import TYPE_CHECKING

from rasteer_core.importing import on_first_use

if TYPE_CHECKING:
    from rasteer_core.engine import activations, forward, judging, means, pairing, predicting, runner  # noqa: F401
else:
    __getattr__ = on_first_use("rasteer_core.engine")
