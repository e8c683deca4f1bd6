"""Where a model goes and in which precision, judged against the memory that is free."""

import gc
import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil
import torch

from rasteer_core.engine.models.sizes import BYTES, Sizes
from rasteer_core.errors import RasteerError
from rasteer_core.text.labels import size_label

_WORKING_BYTES = 1_000_000_000
_HEADROOM = 1.1
_OUT_OF_MEMORY = re.compile("out of memory|can.{1,3}t allocate memory|not enough memory|_ALLOC_FAILED", re.IGNORECASE)


@dataclass(frozen=True)
class Placement:
    # The first holds the embeddings and all else that is outside the blocks.
    devices: tuple[str, ...]
    dtype: str
    # Each block's device, where there are several.
    blocks: tuple[str, ...] = ()
    # Why a better place or dtype was passed over, if one was.
    reason: str | None = field(default=None, compare=False)

    @property
    def kind(self) -> str:
        return _kind_of(self.devices[0])

    def device_of(self, name: str, blocks: str) -> str:
        """The device of a parameter or a buffer. `blocks` is the path of the model's list of blocks."""
        if self.blocks and name.startswith(f"{blocks}."):
            return self.blocks[int(name.removeprefix(f"{blocks}.").partition(".")[0])]
        return self.devices[0]


def _kind_of(device: str) -> str:
    return "CPU" if device == "cpu" else "GPU"


def usable_devices(device: str) -> list[str]:
    """Apple's MPS is left out, because it has given silently wrong results."""
    if device == "cpu":
        return ["cpu"]
    gpus = _present_gpus()
    if re.fullmatch(r"cuda:\d+", device):
        if gpus and device not in gpus:
            raise RasteerError(f"The device {device} is not present. Choose from {', '.join(gpus)} and cpu.")
        gpus = [device] if gpus else []
    working = [gpu for gpu in gpus if _kernel_problem(gpu) is None]
    if working or device == "auto":
        return working or ["cpu"]
    raise RasteerError(f"The device {device} {_why_not(gpus) or 'is not present'}. Use --device cpu.")


def why_not_gpu() -> str | None:
    """Why the CPU is used, on a machine that has an NVIDIA card."""
    reason = _why_not(_present_gpus())
    return reason and f"The CPU is used, because the GPU {reason}."


def _present_gpus() -> list[str]:
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []


def _why_not(gpus: list[str]) -> str | None:
    if gpus:
        problems = list(map(_kernel_problem, gpus))
        return problems[0] if all(problems) else None
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not _has_nvidia_card():
        return None
    if torch.version.cuda is None:
        return f"is an NVIDIA card, and torch {torch.__version__} has no CUDA; install a CUDA build from pytorch.org"
    return f"cannot be reached by CUDA {torch.version.cuda}; update its driver, or install torch for an older CUDA"


def _kernel_problem(gpu: str) -> str | None:
    """A card too old for this torch counts as available, and fails only when something is run."""
    try:
        _run_kernel(gpu)
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        if is_out_of_memory(error):
            return "has no free memory"
        return f"cannot run torch {torch.__version__} ({cause}); install a build for this card from pytorch.org"
    return None


def _run_kernel(gpu: str) -> None:
    torch.ones(1, device=gpu).add_(1).item()


def _has_nvidia_card() -> bool:
    try:
        return b"GPU " in subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=10, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False


def free_memory(device: str) -> int:
    if device.startswith("cuda"):
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused
    available = psutil.virtual_memory().available
    try:  # a container's limit, which psutil does not see
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
    except (OSError, ValueError):
        return available
    return min(available, limit - psutil.Process().memory_info().rss)


def is_out_of_memory(error: BaseException) -> bool:
    """A CPU's allocator, cuBLAS, and a file that cannot be mapped have no error type of their own."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def needed_bytes(sizes: Sizes, dtype: str) -> float:
    return sizes.loaded_bytes(dtype) * _HEADROOM + _WORKING_BYTES


def place(name: str, sizes: Sizes, device: str, dtype: str, reclaimable: Mapping[str, int] | None = None) -> Placement:
    """The most exact dtype that fits, on the GPUs and then on the CPU. `reclaimable` is by "GPU" and "CPU"."""
    groups = [usable_devices(device)]
    if device == "auto" and groups != [["cpu"]]:
        groups.append(["cpu"])
    dtypes = list(BYTES) if dtype == "auto" else [dtype]
    shortfalls: list[str] = []
    for group in groups:
        free = {member: free_memory(member) for member in group}
        free = dict(sorted(free.items(), key=lambda entry: -entry[1]))
        kind = _kind_of(group[0])
        free[next(iter(free))] += (reclaimable or {}).get(kind, 0)
        shortfall: list[str] = []
        for choice in dtypes:
            if placement := _fit(sizes, choice, free):
                passed_over = ". It ".join(shortfalls + shortfall)
                reason = f"{name} {passed_over}. So it runs in {choice} on the {kind}." if passed_over else None
                return replace(placement, reason=reason)
            shortfall = [_shortfall(sizes, choice, free)]
        shortfalls += shortfall
    remedies = [] if choice == "int8" else ["--dtype int8"]
    remedies += ["--device cpu"] if kind == "GPU" else []
    raise RasteerError(f"{name} {'. It '.join(shortfalls)}. Try {' or '.join([*remedies, 'a smaller model'])}.")


def _shortfall(sizes: Sizes, dtype: str, free: dict[str, int]) -> str:
    apart = f", and {size_label(_WORKING_BYTES)} more on each further GPU" if len(free) > 1 else ""
    return (
        f"needs {size_label(needed_bytes(sizes, dtype))} of memory in {dtype}{apart}, and {' + '.join(free)} has "
        f"{size_label(sum(free.values()))} free"
    )


def _fit(sizes: Sizes, dtype: str, free: dict[str, int]) -> Placement | None:
    """On the first device if that is enough. Otherwise in runs of blocks, so that about as much stays free on all."""
    first = next(iter(free))
    if needed_bytes(sizes, dtype) <= free[first]:
        return Placement((first,), dtype)
    room = {device: float(size - _WORKING_BYTES) for device, size in free.items()}
    room[first] -= (sizes.loaded_bytes(dtype) - sizes.block_bytes(dtype)) * _HEADROOM
    counts = dict.fromkeys(free, 0)
    for _ in range(sizes.shape.layers):
        device = max(room, key=room.__getitem__)
        counts[device] += 1
        room[device] -= sizes.block_bytes(dtype) / sizes.shape.layers * _HEADROOM
    if any(room[device] < 0 for device in free if counts[device] or device == first):
        return None
    blocks = tuple(device for device, count in counts.items() for _ in range(count))
    return Placement(tuple(dict.fromkeys([first, *blocks])), dtype, blocks)


def return_memory() -> None:
    gc.collect()  # a bridge is full of reference cycles
    torch.cuda.empty_cache()
