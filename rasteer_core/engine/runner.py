"""Running a model in its turn, in chunks that are short enough to interrupt and small enough to fit in memory."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch
from jaxtyping import Float
from torch import Tensor

from rasteer_core.engine.models.arithmetic import exact_float32
from rasteer_core.engine.models.hooks import Edit
from rasteer_core.engine.models.model import Model
from rasteer_core.engine.models.packing import Batch
from rasteer_core.engine.models.placement import free_memory, is_out_of_memory
from rasteer_core.engine.residuals import ResidualCache
from rasteer_core.engine.scheduler import SCHEDULER
from rasteer_core.errors import OutOfMemoryError
from rasteer_core.method.lens import Lens

R = TypeVar("R")

# On a CPU a chunk is about a third of a second, which is as long as a slider should wait for it.
_CPU_CHUNK_FLOPS = 3.4e10
_SMALLEST_CHUNK = 4
_REGROW_SECONDS = 120
_CPU_RESIDUAL_BYTES = 400_000_000
# The lens's products with this many tokens stay in a CPU's cache.
_CPU_TILE = 2048


class Runner:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.on_cpu = model.device.type == "cpu"
        model.between_layers = SCHEDULER.preempt
        self.chunk_tokens = min(self._affordable_tokens(), model.sizes.context_length)
        spare = free_memory(str(model.device)) // 16
        self.residuals = ResidualCache(model.shape.layers, min(spare, _CPU_RESIDUAL_BYTES) if self.on_cpu else spare)
        self._shrunk: tuple[float, int] | None = None  # when memory last ran out, and the chunk before that

    @property
    def lens(self) -> Lens:
        """The model's lens, with a tile that shrinks with the chunk."""
        tile = self.chunk_tokens * 16
        return replace(self.model.lens, tile=min(tile, _CPU_TILE) if self.on_cpu else tile)

    def call(self, work: Callable[[], R]) -> R:
        """Run `work` on the scheduler's thread. Out of memory, halve `chunk_tokens` and run it again."""
        return SCHEDULER.run(lambda: self._shrinking(work))

    def in_chunks(self, items: Sequence[Any], size: float, work: Callable[[Any], R]) -> Iterator[R]:
        """Run `work` on as many items at a time as fit in a chunk, if each has `size` tokens."""
        start = 0

        def next_chunk() -> tuple[int, R]:
            chunk = items[start : start + max(1, int(self.chunk_tokens / size))]
            return len(chunk), work(chunk)

        while start < len(items):
            count, result = self.call(next_chunk)
            start += count
            yield result

    def rerun(self, batch: Batch, edit: Edit) -> Float[Tensor, "read vocabulary"]:
        """The logits of a batch that is run under many edits. Layers below the edit are run only once."""
        start, hooks = self.residuals.resume(batch, edit.first_layer)
        return self.model.forward(batch, edit, start_layer=start, resuming=hooks).logits

    def _shrinking(self, work: Callable[[], R]) -> R:
        if self._shrunk and time.monotonic() - self._shrunk[0] > _REGROW_SECONDS:
            self.chunk_tokens = self._shrunk[1]
            self._shrunk = None
        usual = self.chunk_tokens
        while True:
            try:
                with torch.no_grad(), exact_float32():
                    return work()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            self.residuals.kept.clear()
            torch.cuda.empty_cache()
            if self.chunk_tokens <= _SMALLEST_CHUNK:
                self.chunk_tokens = usual
                raise OutOfMemoryError(
                    f"{self.model.device_label} ran out of memory even on the smallest chunk. "
                    "Use shorter prompts, a smaller --dtype, or a smaller model."
                )
            self._shrunk = time.monotonic(), self._shrunk[1] if self._shrunk else usual
            self.chunk_tokens //= 2

    def _affordable_tokens(self) -> int:
        sizes = self.model.sizes
        shape = self.model.shape
        # Logits, recorded neurons, and eager attention over the largest chunk, a few copies of each.
        per_token = 12 * (sizes.vocabulary + shape.layers * shape.neurons + shape.heads * 2048)
        by_memory = max(16, min(2048, free_memory(str(self.model.device)) // 2 // per_token))
        by_time = max(96, min(512, int(_CPU_CHUNK_FLOPS / 2 / sizes.block_parameters)))
        return min(by_memory, by_time) if self.on_cpu else by_memory
