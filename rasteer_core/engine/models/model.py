"""A loaded model: its weights, and one forward. What a forward changes or records is passed in."""

import copy
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import linear

from rasteer_core.engine.models.hooks import Edit, FinishedError, ForwardHooks, Hook, Trace
from rasteer_core.engine.models.modules import Modules
from rasteer_core.engine.models.packing import Batch, pad_rows
from rasteer_core.engine.models.sizes import Sizes
from rasteer_core.engine.models.storage import matrix_of, weight_of
from rasteer_core.engine.models.tokenizer import Tokenizer
from rasteer_core.method.lens import Lens

# What a skipped block returns. Some families index a block's output and some pass it on, and this allows both.
_SKIPPED = torch.zeros(1, 1, 1, device="cpu")


def to_host(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


class Model:
    def __init__(self, bridge: Any, modules: Modules, tokenizer: Tokenizer, sizes: Sizes) -> None:
        self._bridge = bridge
        self._hook_points = dict(bridge.hook_dict)
        self.hook_names = self._hook_points.keys()
        self.modules = modules
        self.tokenizer = tokenizer
        self.sizes = sizes
        self.shape = sizes.shape
        unembedding = weight_of(modules.unembedding)
        self.device = unembedding.device
        # That of every activation, however the weights are stored.
        self.dtype = torch.float32
        # That of the products with the blocks' weights.
        self.arithmetic = "float32"
        # These may be copies, and a scan asks for one layer's many times in a row.
        self._lens_weights = lru_cache(maxsize=1)(modules.lens_weights)
        self.lens = Lens.of(unembedding, modules.final.gain, modules.final.centred)
        # Called once in each layer. It may raise, to abandon the forward.
        self.between_layers: Callable[[], None] = lambda: None
        self.forwards = 0
        # A constant that is taken out of every z while it is edited and recorded.
        self.z_constants: list[Float[Tensor, "head d_head"]] | None = None

    @cached_property
    def device_label(self) -> str:
        devices = sorted({parameter.device for parameter in self._bridge.parameters()}, key=str)
        return ", ".join(torch.cuda.get_device_name(d) if d.type == "cuda" else "CPU" for d in devices)

    def tensor(self, values: Any, dtype: torch.dtype | None = None) -> Tensor:
        return torch.as_tensor(values, dtype=dtype, device=self.device)

    def head_weights(self, layer: int) -> Float[Tensor, "head d_head d_model"]:
        return self._lens_weights(layer, "head")

    def neuron_weights(self, layer: int) -> Float[Tensor, "neuron d_model"]:
        return self._lens_weights(layer, "neuron")[:, 0]

    def use_half_arithmetic(self, half: bool) -> None:
        """For a model with bfloat16 weights. Attention, norms, the stream and the logits stay in float32."""
        for matrix in filter(None, map(matrix_of, self._bridge.blocks.modules())):
            matrix.half_arithmetic = half
        self.arithmetic = "bfloat16" if half else "float32"

    def without_constants(self) -> "Model":
        """The same weights, with each z less what it would be for a stream of zeros: the biases' share of it."""
        zeros: dict[str, Hook] = {f"blocks.{layer}.hook_in": torch.zeros_like for layer in range(self.shape.layers)}
        other = copy.copy(self)
        other.z_constants = [z[0] for z in self.forward(pad_rows([(0,)]), record=True, logits=False, hooks=zeros).z]
        return other

    def forward(
        self,
        batch: Batch,
        edit: Edit | None = None,
        *,
        record: bool = False,
        logits: bool = True,
        past: Any = None,
        hooks: dict[str, Hook] | None = None,
        start_layer: int = 0,
        resuming: dict[str, Hook] | None = None,
    ) -> Trace:
        """Run a batch. Hooks belong to the model and not to a thread, so two forwards must never overlap.

        Args:
            batch: The tokens, and the slots to read.
            edit: How heads' and neurons' activations are changed.
            record: Whether to keep the activations at the slots that are read.
            logits: If false, the forward ends after the last MLP.
            past: A key-value cache, for decoding.
            hooks: Further hooks, by TransformerLens's names. They see activations after the edit.
            start_layer: Earlier blocks are skipped, so `resuming` has to supply this one's input.
            resuming: Hooks that run before the edit.
        """
        own = ForwardHooks(
            self.shape.layers, self.device, batch, edit, self.between_layers, record=record, logits=logits
        )
        own.constants = self.z_constants
        own_hooks = own.by_name()
        if batch.wanted_logits:
            own_hooks |= self._few_logits(list(batch.wanted_logits), own.narrow)

        @cache
        def mask(window: int | None) -> Tensor:
            unseen = ~(batch.visible if window is None else batch.within(window))
            blocked = self.tensor(unseen if own.edit.blocked is None else unseen | own.edit.blocked)[:, None]
            return (blocked.to(self.dtype) * torch.finfo(self.dtype).min).expand(len(batch.tokens), -1, -1, -1)

        every_hook = [*(resuming or {}).items(), *own.edit.hooks(), *own_hooks.items(), *(hooks or {}).items()]
        every_hook.append(("unembed.hook_out", own.edit.before_cap))
        self.forwards += 1
        with ExitStack() as undo, suppress(FinishedError):
            undo.enter_context(own.edit.attached())
            for name, function in every_hook:
                undo.callback(self._hook_points[name].remove_hooks)
                self._hook_points[name].add_hook(lambda activation, hook, function=function: function(activation))
            # The bridge's own start_at_layer still runs the earlier blocks, and throws their work away.
            for layer in range(start_layer):
                block = vars(self._bridge.blocks[layer])
                block["forward"] = lambda *_, **__: _SKIPPED
                undo.callback(block.pop, "forward")
            # A 4-D mask replaces all of the model's own, so each local layer is handed its window here.
            for layer, window in self.modules.windows.items():
                if batch.positions.max() >= window:
                    local = partial(_with_mask, mask(window))
                    undo.enter_context(self._bridge.blocks[layer].register_forward_pre_hook(local, with_kwargs=True))
            output = self._bridge(
                self.tensor(batch.tokens),
                position_ids=self.tensor(batch.positions),
                attention_mask=mask(None),
                past_key_values=past,
                use_cache=past is not None,
            )
            own.trace.logits = own.edit.on_logits(output[0].to(self.device, torch.float32))
        return own.trace

    def _few_logits(self, tokens: list[int], at_reads: Callable[[Tensor], Tensor]) -> dict[str, Hook]:
        """The unembedding is handed no rows, and these tokens' logits take the place of its output."""
        normed = []

        def withhold(stream: Tensor) -> Tensor:
            normed.append(at_reads(stream))
            return stream[:1, :0]

        def supply(empty: Tensor) -> Tensor:
            bias = self.modules.unembedding.bias
            few = linear(normed.pop(), self.lens.rows(tokens), None if bias is None else bias[tokens].float())
            logits = few.new_full((*few.shape[:2], empty.shape[-1]), torch.nan)
            logits[..., tokens] = few
            return logits

        return {"unembed.hook_in": withhold, "unembed.hook_out": supply}


def _with_mask(mask: Tensor, _: Any, arguments: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return arguments, options | {"attention_mask": mask}
