"""How long work will take on this device, from timing a first chunk of it.

A forward's time goes by its tokens, and prompts share most of theirs in a tree. So the tokens of all the prompts are
counted as they will be packed, and not taken from the few that are timed.
"""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from rasteer_core.engine.forward import run
from rasteer_core.engine.models.packing import Batch, Tokens, pack_tree
from rasteer_core.engine.runner import Runner
from rasteer_core.method.head_reading import likely_tokens, read_head
from rasteer_core.method.neuron_filter import SLICE_ENDS, filter_neurons
from rasteer_core.method.reading import Sides

_TIMED_LAYERS = 4
_TIMED_HEADS_A_LAYER = 3
_TIMED_NEURONS = 1024
_TIMED_PROMPTS = 2000


def seconds_to_run(runner: Runner, prompts: Sequence[Tokens], *, logits: bool = True) -> float:
    trees = _trees(runner, prompts)
    timed = trees[len(trees) // 2]
    # The faster of two, since the first forward of a new shape also prepares its kernels.
    forward = partial(run, runner, timed, record=not logits, logits=logits)
    seconds = min(_seconds(runner, forward) for _ in range(2))
    return seconds * sum(tree.tokens.size for tree in trees) / timed.tokens.size


def seconds_to_scan(runner: Runner, prompts: Sequence[Tokens], answers: Sequence[int], candidates: list[int]) -> float:
    """The forwards, the neurons' filter and the heads' readings. `answers` has each prompt's first right token."""
    shape = runner.model.shape
    # Late layers cost more, as more of their components need the whole vocabulary.
    layers = sorted({int((place + 0.5) * shape.layers / _TIMED_LAYERS) for place in range(_TIMED_LAYERS)})
    forwards = seconds_to_run(runner, prompts, logits=False)
    longest = runner.call(lambda: runner.lens.longest_tokens(SLICE_ENDS[-1]))
    filtering = np.mean([_seconds_to_filter(runner, layer, candidates, longest) for layer in layers])
    reading = np.mean(_seconds_to_read_heads(runner, layers, prompts, answers, candidates))
    return float(forwards + shape.layers * (filtering + reading))


def _seconds_to_filter(runner: Runner, layer: int, candidates: list[int], longest: Tensor) -> float:
    model = runner.model
    count = min(_TIMED_NEURONS, model.shape.neurons)
    weights = runner.call(lambda: model.neuron_weights(layer)[:count])
    seconds = _seconds(runner, lambda: filter_neurons(runner.lens, weights, candidates, longest))
    return seconds * model.shape.neurons / count


def _seconds_to_read_heads(
    runner: Runner, layers: list[int], prompts: Sequence[Tokens], answers: Sequence[int], candidates: list[int]
) -> list[float]:
    """For each of these layers. The activations of one chunk of prompts, repeated, stand in for those of all."""
    model = runner.model
    drawn = np.random.RandomState(0).permutation(len(prompts))[: runner.chunk_tokens]
    batch = pack_tree([prompts[place] for place in drawn], runner.chunk_tokens)
    recorded = runner.call(lambda: run(runner, batch, record=True, logits=False).z)
    repeated = np.arange(min(len(prompts), _TIMED_PROMPTS)) % len(batch.reads)
    right = model.tensor([[candidates.index(answers[place])] for place in drawn[repeated]])
    sides = Sides(right, right, right.new_zeros(len(right), dtype=torch.bool))
    targets = sorted(set(right[:, 0].tolist()))
    heads = np.unique(np.linspace(0, model.shape.heads - 1, _TIMED_HEADS_A_LAYER).astype(int)).tolist()

    def of_layer(layer: int) -> float:
        weights = model.head_weights(layer)
        z = recorded[layer][model.tensor(repeated)]
        start = _now(runner)
        likely = likely_tokens(runner.lens, weights, z, right[:, 0])
        middle = _now(runner)
        for head in heads:
            read_head(runner.lens, weights[head], z[:, head], likely[head], candidates, sides, targets)
        return middle - start + (_now(runner) - middle) * model.shape.heads / len(heads)

    return [runner.call(partial(of_layer, layer)) * len(prompts) / len(repeated) for layer in layers]


def _trees(runner: Runner, prompts: Sequence[Tokens]) -> list[Batch]:
    waiting = sorted(prompts)
    trees = []
    done = 0
    while done < len(waiting):
        trees.append(pack_tree(waiting[done : done + runner.chunk_tokens], runner.chunk_tokens))
        done += len(trees[-1].reads)
    return trees


def _seconds(runner: Runner, work: Callable[[], object]) -> float:
    def timed() -> float:
        start = _now(runner)
        work()
        return _now(runner) - start

    return runner.call(timed)


def _now(runner: Runner) -> float:
    if runner.model.device.type == "cuda":  # it returns before its work is done
        torch.cuda.synchronize(runner.model.device)
    return perf_counter()
