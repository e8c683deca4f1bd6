"""Where in some passages every head and neuron is most active."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from rasteer_core.engine.forward import run
from rasteer_core.engine.models.hooks import Hook
from rasteer_core.engine.models.model import to_host
from rasteer_core.engine.models.packing import Tokens, pad_rows
from rasteer_core.engine.progress import stage
from rasteer_core.engine.runner import Runner
from rasteer_core.intervention import Intervention

# The four fields are the activation, the passage's number, the position, and the position that a head reads most.
# A layer's units are its heads, and then its neurons.
Peaks = Float[np.ndarray, "4 passage layer unit"]


def strongest(
    runner: Runner, passages: Sequence[Tokens], starts: list[int], intervention: Intervention, count: int, signed: bool
) -> Peaks:
    """For each unit, its peaks in the `count` passages where they are highest, or largest in size if it is `signed`.

    In each passage, the tokens before its start are not looked at.
    """
    model = runner.model
    shape = model.shape

    def peaks_in(numbers: range) -> Peaks:
        batch = pad_rows([passages[number] for number in numbers], read_all=True)
        positions = model.tensor(batch.positions)[:, None]
        read: list[Tensor] = []

        def keep(pattern: Tensor) -> None:
            columns = (pattern.to(model.device) * (positions[:, None] > 0)).argmax(-1)
            read.append(positions.expand_as(columns).gather(2, columns).transpose(1, 2).flatten(0, 1)[batch.reads])

        hooks: dict[str, Hook] = {f"blocks.{layer}.attn.hook_pattern": keep for layer in range(shape.layers)}
        trace = run(runner, batch, [intervention], record=True, logits=False, hooks=hooks)
        peaks = np.zeros((4, len(numbers), shape.layers, shape.heads + shape.neurons), np.float32)
        ends = np.cumsum([len(passages[number]) for number in numbers])
        for layer, (z, m) in enumerate(zip(trace.z, trace.m, strict=True)):
            weights = model.head_weights(layer).to(z)
            # The length of z · W_O, without forming it.
            lengths = torch.einsum("thd,hde,the->th", z, weights @ weights.mT, z).clamp(min=0).sqrt()
            activity = np.split(to_host(torch.cat([lengths, m], 1)), ends[:-1])
            sources = np.split(to_host(read[layer]), ends[:-1])
            for row, number in enumerate(numbers):
                own = activity[row]
                best = starts[number] + (np.abs(own) if signed else own)[starts[number] :].argmax(0)
                peaks[0, row, layer] = own[best, np.arange(len(best))]
                peaks[1, row, layer] = number
                peaks[2, row, layer] = best
                peaks[3, row, layer, : shape.heads] = sources[row][best[: shape.heads], np.arange(shape.heads)]
        return peaks

    kept = np.zeros((4, 0, shape.layers, shape.heads + shape.neurons), np.float32)
    with stage("reading passages", len(passages)) as progress:
        for peaks in runner.in_chunks(range(len(passages)), max(map(len, passages)), peaks_in):
            both = np.concatenate([kept, peaks], 1)
            order = np.argsort(-np.abs(both[0]) if signed else -both[0], axis=0, kind="stable")[:count]
            kept = np.take_along_axis(both, order[None], 1)
            progress.done += peaks.shape[1]
    return kept
