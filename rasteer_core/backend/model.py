"""A loaded model. What a forward changes or records is passed in, and nothing outlives the call."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from rasteer_core.backend import catalog
from rasteer_core.backend.hooks import Edit, FinishedError, Tap, Taping, Trace
from rasteer_core.backend.packing import Batch
from rasteer_core.backend.placement import free_memory
from rasteer_core.backend.queue import QUEUE
from rasteer_core.backend.streams import Streams
from rasteer_core.backend.tokenizer import Tokenizer
from rasteer_core.errors import OutOfMemoryError

R = TypeVar("R")

# On a CPU a piece is about a third of a second, which is as long as a slider should wait for it.
_CPU_PIECE_FLOPS = 3.4e10
_SMALLEST_CHUNK = 4
_REGROW_SECONDS = 120
_CPU_STREAM_BYTES = 400_000_000
_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory", re.IGNORECASE)


def leave_a_core_free() -> None:
    """For a busy web server. Threads that share a core with it keep all the others waiting."""
    torch.set_num_threads(max(1, torch.get_num_threads() - 1))


def to_host(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


class Model:
    def __init__(self, bridge: Any, tokenizer: Tokenizer, config: dict[str, Any]) -> None:
        self._bridge = bridge
        self._points = dict(bridge.hook_dict)
        self.tokenizer = tokenizer
        self.config = config
        self.shape = catalog.shape_of(config)
        self.unembedding: Float[Tensor, "vocabulary d_model"] = bridge.unembed.original_component.weight
        self.unembedding_bias: Tensor = bridge.unembed.original_component.bias
        self.final_norm: Any = bridge.ln_final.original_component
        self.device, self.dtype = self.unembedding.device, self.unembedding.dtype
        self.chunk_tokens = min(self._affordable_tokens(), tokenizer.context_length)
        spare = free_memory(str(self.device)) // 16
        self.streams = Streams(self.shape.layers, min(spare, _CPU_STREAM_BYTES) if self.device.type == "cpu" else spare)
        self.forwards = 0
        self._shrunk: tuple[float, int] | None = None  # when memory last ran out, and the chunk before that

    @cached_property
    def device_label(self) -> str:
        devices = sorted({parameter.device for parameter in self._bridge.parameters()}, key=str)
        return ", ".join(torch.cuda.get_device_name(d) if d.type == "cuda" else "CPU" for d in devices)

    def tensor(self, values: Any, dtype: torch.dtype | None = None) -> Tensor:
        return torch.as_tensor(values, dtype=dtype, device=self.device)

    def head_weights(self, layer: int) -> Float[Tensor, "head d_head d_model"]:
        return input_rows(self._bridge.blocks[layer].attn.o.original_component).unflatten(0, (self.shape.heads, -1))

    def neuron_weights(self, layer: int) -> Float[Tensor, "neuron d_model"]:
        return input_rows(self._bridge.blocks[layer].mlp.out.original_component)

    def output_biases(self, layer: int) -> list[Tensor]:
        block = self._bridge.blocks[layer]
        biases = (block.attn.o.original_component.bias, block.mlp.out.original_component.bias)
        return [bias for bias in biases if bias is not None]

    def call(self, piece: Callable[[], R]) -> R:
        """Run a piece in its turn. Out of memory, halve `chunk_tokens`, which pieces read, and try again."""
        return QUEUE.run(lambda: self._shrinking(piece))

    def forward(
        self,
        batch: Batch,
        edit: Edit | None = None,
        *,
        record: bool = False,
        logits: bool = True,
        past: Any = None,
        taps: dict[str, Tap] | None = None,
    ) -> Trace:
        """One forward. Call it inside a piece."""
        taping = Taping(self.shape.layers, self.device, batch, edit, record=record, logits=logits)
        hooks, trace = taping.hooks() | (taps or {}), taping.trace
        blocked = self.tensor(~batch.visible)[:, None].to(self.dtype) * torch.finfo(self.dtype).min
        self.forwards += 1
        with self._hooked(hooks):
            output = self._bridge(
                self.tensor(batch.tokens),
                position_ids=self.tensor(batch.positions),
                attention_mask=blocked.expand(len(batch.tokens), -1, -1, -1),
                past_key_values=past,
                use_cache=past is not None,
            )
            trace.logits = output[0].to(self.device, torch.float32)
        return trace

    def rerun(self, batch: Batch, edit: Edit) -> Float[Tensor, "read vocabulary"]:
        """The logits of a batch that is run under many edits. Layers below the edit are run only once."""
        start, taps = self.streams.resume(batch, edit.first_layer)
        # The bridge's own start_at_layer still runs the earlier blocks, and throws their work away.
        skipped = [vars(self._bridge.blocks[layer]) for layer in range(start)]
        try:
            for block in skipped:
                block["forward"] = lambda stream, *_, **__: stream
            return self.forward(batch, edit, taps=taps).logits
        finally:
            for block in skipped:
                block.pop("forward", None)

    def attend(self, batch: Batch, layer: int) -> tuple[Float[Tensor, "head d_head"], Float[Tensor, "head key"]]:
        """One layer's z at the first row's last slot, and where that slot looks."""
        patterns: list[Tensor] = []
        taps: dict[str, Tap] = {f"blocks.{layer}.attn.hook_pattern": patterns.append}
        trace = self.forward(batch, record=True, logits=False, taps=taps)
        return trace.z[layer][0], patterns[0][0, :, -1].float()

    def in_chunks(self, items: Sequence[Any], size: float, piece: Callable[[Any], R]) -> Iterator[R]:
        """Run `piece` on as many items at a time as fit in a chunk, if each has `size` tokens."""
        start = 0

        def next_chunk() -> tuple[int, R]:
            chunk = items[start : start + max(1, int(self.chunk_tokens / size))]
            return len(chunk), piece(chunk)

        while start < len(items):
            count, result = self.call(next_chunk)
            start += count
            yield result

    @contextmanager
    def _hooked(self, hooks: dict[str, Tap]) -> Iterator[None]:
        try:
            for name, tap in hooks.items():
                self._points[name].add_hook(lambda activation, hook, tap=tap: tap(activation))
            yield
        except FinishedError:
            pass
        finally:
            for name in hooks:
                self._points[name].remove_hooks()

    def _shrinking(self, piece: Callable[[], R]) -> R:
        if self._shrunk and time.monotonic() - self._shrunk[0] > _REGROW_SECONDS:
            self.chunk_tokens, self._shrunk = self._shrunk[1], None
        usual = self.chunk_tokens
        while True:
            try:
                with torch.no_grad():
                    return piece()
            except (RuntimeError, MemoryError) as error:
                if isinstance(error, RuntimeError) and not _OUT_OF_MEMORY.search(str(error)):
                    raise
            self.streams.clear()
            torch.cuda.empty_cache()
            if self.chunk_tokens <= _SMALLEST_CHUNK:
                self.chunk_tokens = usual
                raise OutOfMemoryError(
                    f"{self.device_label} ran out of memory even on the smallest chunk. "
                    "Use shorter prompts, --dtype bfloat16, or a smaller model."
                )
            self._shrunk = time.monotonic(), self._shrunk[1] if self._shrunk else usual
            self.chunk_tokens //= 2

    def _affordable_tokens(self) -> int:
        # Logits, recorded neurons, and eager attention over the largest chunk, a few copies of each.
        per_token = 12 * (len(self.unembedding) + self.shape.layers * self.shape.neurons + self.shape.heads * 2048)
        by_memory = max(16, min(2048, free_memory(str(self.device)) // 2 // per_token))
        by_time = max(96, min(512, int(_CPU_PIECE_FLOPS / 2 / catalog.count_block_parameters(self.config))))
        return min(by_memory, by_time) if self.device.type == "cpu" else by_memory


def input_rows(layer: Any) -> Float[Tensor, "input d_model"]:
    """A view of a projection's weight with one row for each input. GPT-2's Conv1D is stored that way."""
    return layer.weight.T if isinstance(layer, torch.nn.Linear) else layer.weight
