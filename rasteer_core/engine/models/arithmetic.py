"""How exactly matrices are multiplied: in true float32, or in bfloat16, which is faster and wrecks some models."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import torch

from rasteer_core.engine.models.model import Model
from rasteer_core.engine.models.packing import Tokens, pad_rows

_TOP_TOKENS = 5
# In logits. Margins of a few tenths decide many of a task's prompts.
ALLOWED_SHIFT = 0.1

# The precision is the process's, and one model may load while another runs. So the last to leave puts it back.
_pinning = threading.Lock()
_pinned_by: list[int] = []
_restoring = ExitStack()


@contextmanager
def exact_float32() -> Iterator[None]:
    """A notebook may have switched TF32 on, which keeps 10 bits of each number. Our results are stored as float32."""
    with _pinning:
        if not _pinned_by:
            _pin_precision()
        _pinned_by.append(threading.get_ident())
    try:
        yield
    finally:
        with _pinning:
            _pinned_by.remove(threading.get_ident())
            if not _pinned_by:
                _restoring.close()


def _pin_precision() -> None:
    """torch has one old setting, and from 2.9 a new one for each backend, which the old one overwrites."""
    for backend in (torch.backends.cuda.matmul, getattr(torch.backends.mkldnn, "matmul", None)):
        with suppress(AttributeError):
            _restoring.callback(setattr, backend, "fp32_precision", backend.fp32_precision)  # type: ignore[union-attr]
    with suppress(RuntimeError):  # it cannot be read once only a new one has been set
        _restoring.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    torch.set_float32_matmul_precision("highest")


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
