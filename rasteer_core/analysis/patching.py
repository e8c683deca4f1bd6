"""Activation patching over heads: the circuit baseline that RaSTEER is compared with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from rasteer_core.backend.edits import Recorder, Swap
from rasteer_core.backend.model import Model, to_host
from rasteer_core.backend.packing import Tokens, pad_rows


@dataclass(frozen=True)
class Pair:
    """A clean prompt and a counterfactual of the same length, with the first token of each one's answer."""

    clean: Tokens
    corrupt: Tokens
    answer: int
    corrupt_answer: int


def head_effects(model: Model, pair: Pair, *, each_position: bool) -> Float[np.ndarray, "layer head"]:
    """Each head's effect when patched at all positions at once, or its largest at any one position."""
    layers, heads, length = model.shape.layers, model.shape.heads, len(pair.clean)
    # Before the first token that differs, the counterfactual's values are the clean ones.
    first = next(place for place in range(length) if pair.clean[place] != pair.corrupt[place])
    spans = [slice(place, place + 1) for place in range(first, length)] if each_position else [slice(None)]
    sites = [None, *((layer, span, head) for layer in range(layers) for head in range(heads) for span in spans)]

    def mask(index: int) -> np.ndarray:
        chosen = np.zeros((layers, length, heads), dtype=bool)
        if sites[index] is not None:
            chosen[sites[index]] = True
        return chosen

    both = [pair.answer, pair.corrupt_answer]
    logs = _patched(model, pair, len(sites), mask, lambda logits: logits.log_softmax(-1)[:, both])
    change = logs[1:].astype(np.float64) - logs[0]
    # (P*(r′) − P(r′)) / P(r′) and (P(r) − P*(r)) / P*(r), from log-probabilities so that nothing underflows.
    effects = (np.expm1(change[:, 1]) + np.expm1(-change[:, 0])) / 2
    return effects.reshape(layers, heads, -1).max(-1)


def normalised_logits(
    model: Model, pair: Pair, circuits: Sequence[Bool[np.ndarray, "layer head"]]
) -> Float[np.ndarray, " circuit"]:
    """The answer's logit over the highest, with the heads outside each circuit at counterfactual values."""

    def normalise(logits: Tensor) -> Tensor:
        # Centred, as the lens is: a constant added to every logit means nothing, and must not move a ratio.
        centred = logits - logits.mean(-1, keepdim=True)
        return centred[:, pair.answer] / centred.amax(-1)

    return _patched(model, pair, len(circuits), lambda index: ~circuits[index][:, None, :], normalise)


def _patched(
    model: Model,
    pair: Pair,
    count: int,
    mask: Callable[[int], Bool[np.ndarray, "layer #slot head"]],  # noqa: F821
    reduce: Callable[[Tensor], Tensor],
) -> np.ndarray:
    def counterfactual_z() -> list[Tensor]:
        recorder = Recorder()
        model.forward(pad_rows([pair.corrupt]), recorder, logits=False)
        return recorder.z

    recorded = model.call(counterfactual_z)

    def rows(indices: range) -> np.ndarray:
        chosen = model.tensor(np.stack([mask(index) for index in indices], 1), torch.bool)
        return to_host(reduce(model.rerun(pad_rows([pair.clean] * len(indices)), Swap(recorded, chosen))))

    return np.concatenate(list(model.in_chunks(range(count), len(pair.clean), rows)))
