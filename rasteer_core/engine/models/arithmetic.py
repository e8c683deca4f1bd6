"""Whether a model with bfloat16 weights also multiplies in bfloat16. That is faster, and it wrecks some models."""

from collections.abc import Sequence

import torch

from rasteer_core.engine.models.model import Model
from rasteer_core.engine.models.packing import Tokens, pad_rows

_TOP_TOKENS = 5
# In logits. Margins of a few tenths decide many of a task's prompts.
ALLOWED_SHIFT = 0.1


def choose_arithmetic(model: Model, prompts: Sequence[Tokens], devices: Sequence[str]) -> None:
    if prompts and all(map(is_fast_in_bfloat16, devices)):
        model.use_half_arithmetic(largest_shift(model, prompts) <= ALLOWED_SHIFT)


def largest_shift(model: Model, prompts: Sequence[Tokens]) -> float:
    """The most that bfloat16 products move a margin between two of a prompt's likeliest tokens."""

    def logits(half: bool) -> torch.Tensor:
        model.use_half_arithmetic(half)
        with torch.no_grad():
            return torch.cat([model.forward(pad_rows([prompt])).logits for prompt in prompts])

    rough = logits(half=True)
    exact = logits(half=False)
    shifts = (rough - exact).gather(1, exact.topk(_TOP_TOKENS).indices)
    return float((shifts.amax(1) - shifts.amin(1)).max())


def is_fast_in_bfloat16(device: str) -> bool:
    """Without instructions for it, bfloat16 is emulated, and slower than float32. A T4 has none."""
    if device.startswith("cuda"):
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()
