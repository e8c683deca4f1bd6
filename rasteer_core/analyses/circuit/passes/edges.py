"""The forwards behind a circuit: scoring every edge, and really cutting some. `graph.py` has the steps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from rasteer_core.analyses.circuit.graph import Graph
from rasteer_core.analyses.circuit.passes.head_gradients import input_gradients
from rasteer_core.engine.forward import each_tree, forks_of, margins_between, recordings, require_room_for_backward, run
from rasteer_core.engine.models.cutting import Changes, Written
from rasteer_core.engine.models.model import Model, to_host
from rasteer_core.engine.models.packing import Batch
from rasteer_core.engine.models.placement import free_memory
from rasteer_core.engine.models.wiring import Wires
from rasteer_core.engine.pairing import margins_lost
from rasteer_core.engine.progress import stage
from rasteer_core.engine.runner import Runner
from rasteer_core.errors import OutOfMemoryError
from rasteer_core.intervention import UNSTEERED
from rasteer_core.method.pair import Pair
from rasteer_core.replacement import EdgeSet, Stream
from rasteer_core.text.labels import size_label

Cut = Bool[np.ndarray, "destination source"]
# For each destination and source: a few dozen circuits' masks, and the scores as they are summed and sorted.
_BYTES_PER_ENTRY = 64


def score_edges(runner: Runner, graph: Graph, pairs: Sequence[Pair], steps: int) -> Float[np.ndarray, " edge"]:
    """Each pair is run once for each step of the way from its own embedding to its counterfactual's."""
    runs = [(pair, step / steps) for pair in pairs for step in range(steps)]
    moves = [UNSTEERED.replacing(replace(pair.patch([Stream(0)]), strength=share)) for pair, share in runs]

    def score(batch: Batch, members: list[int]) -> np.ndarray:
        own = [runs[index][0] for index in members]
        wanted = tuple({token for pair in own for token in (pair.deciding.expected, pair.deciding.rival)})
        changes = _clean_changes(runner, list(dict.fromkeys(own)))
        inputs = _Inputs(runner.model)
        with torch.enable_grad(), inputs.attached():
            interventions = [moves[index] for index in members]
            logits = run(runner, replace(batch, wanted_logits=wanted), interventions, hooks=inputs.hooks()).logits
            total = margins_between(logits, [pair.deciding for pair in own]).sum()
        return inputs.scores(total, _patched_slots(batch, own), changes, graph)

    _require_room_for_chunk(runner, graph)
    trees = each_tree(runner, [pair.clean for pair, _ in runs], score, range(len(runs)), forks=forks_of(moves))
    with stage("scoring the edges", 1):
        summed = sum((scores for _, scores in trees), np.zeros(graph.size))
    return (summed / len(runs)).astype(np.float32)


def cut_edges(
    runner: Runner, graph: Graph, pairs: Sequence[Pair], cuts: Sequence[Cut]
) -> Float[np.ndarray, "prompt cut"]:
    """The margin of each prompt with each set of edges really cut."""
    _require_room_for_chunk(runner, graph)
    with stage("cutting edges", 1):
        lost = margins_lost(runner, [(pair, pair.patch([EdgeSet(cut)])) for pair in pairs for cut in cuts])
    return np.array([[pair.deciding.margin] for pair in pairs]) - lost.reshape(len(pairs), -1)


def require_room(model: Model, graph: Graph, tokens: int) -> None:
    """On a CPU, running out of memory ends the process and raises nothing, so it is judged beforehand."""
    needed = _BYTES_PER_ENTRY * len(graph.destinations) * len(graph.sources) + tokens * _bytes_per_token(model, graph)
    free = free_memory(str(model.device))
    if needed > free / 2:
        raise OutOfMemoryError(
            f"This model's {graph.size:,} edges need about {size_label(needed)} on a prompt of {tokens:,} tokens, over "
            f"half of the {size_label(free)} that is free. Use shorter prompts or a smaller model."
        )
    require_room_for_backward(model, tokens)


def _bytes_per_token(model: Model, graph: Graph) -> int:
    """Every source's change, and a few copies of one layer's inputs."""
    return 4 * len(model.modules.final.gain) * (len(graph.sources) + 4 * graph.heads)


def _require_room_for_chunk(runner: Runner, graph: Graph) -> None:
    if runner.on_cpu:
        require_room(runner.model, graph, runner.chunk_tokens)


def _patched_positions(pair: Pair) -> Int[np.ndarray, " token"]:
    return np.arange(pair.patch([]).positions.start, len(pair.clean))


def _clean_changes(runner: Runner, pairs: Sequence[Pair]) -> Float[Tensor, "source token d_model"]:
    """At each pair's patched tokens in turn, what each source writes on the prompt less on its counterfactual."""
    sides = [(tokens, UNSTEERED) for pair in pairs for tokens in (pair.clean, pair.counterfactual)]
    recorded = recordings(runner, list(dict.fromkeys(sides)))
    # Counted from the end, positions line up even where the lengths differ.
    ends = [_patched_positions(pair) - len(pair.clean) for pair in pairs]
    clean, other = (
        Written.at([(recorded[side], end) for side, end in zip(sides[first::2], ends, strict=True)]) for first in (0, 1)
    )
    changes = Changes(runner.model, other)
    changes.add_embedding(clean.embedding)
    for layer, (z, mlp) in enumerate(zip(clean.z, clean.mlps, strict=True)):
        changes.add_heads(layer, z)
        changes.add_mlp(layer, mlp)
    return changes.so_far


def _patched_slots(batch: Batch, pairs: Sequence[Pair]) -> Int[np.ndarray, "step token"]:
    """Where the tokens of `_clean_changes` lie in each run of their pair. It is −1 past a pair's last run here."""
    by_pair: dict[Pair, list[np.ndarray]] = {pair: [] for pair in pairs}
    for pair, path in zip(pairs, batch.paths, strict=True):
        by_pair[pair].append(path[_patched_positions(pair)])
    steps = max(map(len, by_pair.values()))
    return np.hstack([np.pad(runs, [(0, steps - len(runs)), (0, 0)], constant_values=-1) for runs in by_pair.values()])


class _Inputs(Wires):
    """Keeps what every destination reads, for one backward pass."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._streams: dict[int, Tensor] = {}
        # By layer and port. The MLPs and the logits have no port.
        self._read: dict[tuple[int, str | None], Tensor] = {}

    def embedded(self, embedding: Tensor) -> Tensor:
        return embedding.detach().requires_grad_()

    def heads_read(self, layer: int, port: str, projected: Tensor) -> Tensor:
        self._streams[layer] = self.stream
        self._read[layer, port] = projected
        return projected

    def reads(self, layer: int, stream: Tensor) -> Tensor:
        # A view of its own, so that its gradient leaves out the stream's other readers.
        self._read[layer, None] = stream.view_as(stream)
        return self._read[layer, None]

    def scores(
        self, total: Tensor, slots: Int[np.ndarray, "step token"], changes: Tensor, graph: Graph
    ) -> Float[np.ndarray, " edge"]:
        """Summed over the pairs and the steps."""
        blocks = {}
        gradients = torch.autograd.grad(total, list(self._read.values()))
        for (layer, port), gradient in zip(self._read, gradients, strict=True):
            by_step = gradient[0][slots]
            by_step[torch.as_tensor(slots < 0)] = 0
            summed = self._into_heads(layer, port, by_step, slots) if port else by_step.sum(0, keepdim=True)
            first = self.destinations[layer, port].start
            blocks[first] = summed.flatten(1).to(changes) @ changes[: graph.fan_in[first]].flatten(1).T
        return to_host(torch.cat([blocks[first].flatten() for first in sorted(blocks)]))

    def _into_heads(
        self, layer: int, port: str, gradient: Tensor, slots: np.ndarray
    ) -> Float[Tensor, "head token d_model"]:
        block = self.blocks[layer]
        norm = block.norm
        stream = self._streams[layer][0][slots]
        moved = self._read[layer, port][0][slots] - block.at_zero(port)
        return input_gradients(stream, gradient, moved, block.weights(port), norm.gain, norm.centred, norm.epsilon)
