"""The forwards that read attention: every head's pattern, its type, and who wrote one attention score.

A score is linear in the query for given keys, and in the keys for a given query. So one gradient splits it:

1. Run up to the head's layer, with the divisors of that layer's norms held at their true values.
2. Set the queries (or the keys) to zero, but let gradients pass. All scores are then 0, where a cap has slope 1 and the
   softmax cannot underflow. So a difference of log attention has the gradient of the difference of uncapped scores.
3. That gradient at the stream is a direction for each token. An earlier component's part is its output along it.

The model's own code rotates, scales and shares the keys, so no family needs a rule here.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from rasteer_core.components import COMPONENT_KINDS, Component
from rasteer_core.engine.forward import run
from rasteer_core.engine.models.decomposition import activations, unit_parts
from rasteer_core.engine.models.hooks import FinishedError, Hook
from rasteer_core.engine.models.model import to_host
from rasteer_core.engine.models.packing import Tokens, pad_rows
from rasteer_core.engine.runner import Runner
from rasteer_core.intervention import Intervention

# TransformerLens says that a norm whose divisor is held rounds differently.
warnings.filterwarnings("ignore", "A forward hook edited hook_scale")


class ScoreParts(NamedTuple):
    lead: float
    embedding: float
    # Of the layers below the head's.
    heads: list[Float[np.ndarray, " head"]]
    mlps: list[float]


def score_parts(
    runner: Runner,
    tokens: Tokens,
    intervention: Intervention,
    head: Component,
    side: Literal["q", "k"],
    query: int,
    weights: dict[int, float],
) -> ScoreParts:
    """The query's scores, summed with a weight for each key, and who wrote one side. The weights sum to 0."""
    model = runner.model
    block = f"blocks.{head.layer}."
    # Where queries and keys have a norm of their own, they are silenced after it.
    normed = f"{block}attn.{side}_norm.hook_out"
    silenced = normed if normed in model.hook_names else f"{block}attn.hook_{side}"
    divisors = [name for name in model.hook_names if name.startswith(block) and name.endswith("hook_scale")]

    @torch.enable_grad()
    def work() -> ScoreParts:
        volume = torch.zeros((), requires_grad=True)
        kept: dict[str, Tensor] = {}

        def watch(stream: Tensor) -> Tensor:
            return kept.setdefault("stream", stream.detach().requires_grad_())

        def finish(pattern: Tensor) -> None:
            kept["attention"] = pattern[0, head.number, query, list(weights)]
            raise FinishedError

        hooks: dict[str, Hook] = dict.fromkeys(divisors, Tensor.detach)
        hooks[f"{block}hook_in"] = watch
        hooks[silenced] = lambda vectors: vectors - vectors.detach() + volume * vectors.detach()
        hooks[f"{block}attn.hook_pattern"] = finish
        trace = run(runner, pad_rows([tokens], read_all=True), [intervention], record=True, hooks=hooks)
        scores = kept["attention"].log()
        lead, gradient = torch.autograd.grad(scores @ scores.new_tensor([*weights.values()]), [volume, kept["stream"]])
        direction = gradient[0].to(model.device)
        heads, neurons = (
            [
                (activations(trace, layer, kind) * unit_parts(model, trace, direction, layer, kind)).sum((0, 2))
                for layer in range(head.layer)
            ]
            for kind in COMPONENT_KINDS
        )
        embedding = float((trace.embedding.detach() * direction).sum())
        return ScoreParts(float(lead), embedding, list(map(to_host, heads)), [float(each.sum()) for each in neurons])

    return runner.call(work)


def pooled_patterns(
    runner: Runner, tokens: Tokens, intervention: Intervention, membership: Float[np.ndarray, "cell token"]
) -> Float[np.ndarray, "layer head query key"]:
    """Every head's attention between runs of tokens: summed over a run of keys, and averaged over one of queries."""

    def pool(pattern: Tensor) -> Tensor:
        runs = pattern.new_tensor(membership)
        return (runs / runs.sum(1, keepdim=True)) @ pattern[0] @ runs.T

    return runner.call(lambda: _each_layer(runner, [tokens], intervention, pool))


def attention_back(
    runner: Runner, sequences: Sequence[Tokens], intervention: Intervention, last: int, distances: Sequence[int]
) -> Float[np.ndarray, "layer head distance"]:
    """Each head's mean attention from the `last` few tokens of sequences of one length, to so many tokens back."""

    def summed(pattern: Tensor) -> Tensor:
        return torch.stack([pattern.diagonal(-back, -2, -1)[..., -last:].sum((0, 2)) for back in distances], 1)

    totals = runner.in_chunks(
        sequences, len(sequences[0]), lambda some: _each_layer(runner, some, intervention, summed)
    )
    return np.sum(list(totals), 0) / (len(sequences) * last)


def _each_layer(
    runner: Runner, sequences: Sequence[Tokens], intervention: Intervention, reduce: Callable[[Tensor], Tensor]
) -> np.ndarray:
    """A pattern is reduced as soon as it is made, since all of a long prompt's would not fit in memory."""
    reduced: list[np.ndarray] = []

    def keep(pattern: Tensor) -> None:
        reduced.append(to_host(reduce(pattern.float())))

    hooks: dict[str, Hook] = {f"blocks.{layer}.attn.hook_pattern": keep for layer in range(runner.model.shape.layers)}
    run(runner, pad_rows(sequences), [intervention], logits=False, hooks=hooks)
    return np.stack(reduced)
