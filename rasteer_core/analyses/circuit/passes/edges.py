"""The forwards behind a circuit: scoring every edge, and really cutting some. `method/edges.py` has the steps."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from rasteer_core.analyses.circuit.graph import PORTS, Graph
from rasteer_core.analyses.circuit.passes.head_gradients import input_gradients
from rasteer_core.analyses.circuit.passes.wiring import Branches, Wires, Written
from rasteer_core.engine.forward import require_room_for_backward
from rasteer_core.engine.models.model import Model, to_host
from rasteer_core.engine.models.placement import free_memory
from rasteer_core.engine.progress import stage
from rasteer_core.engine.runner import Runner
from rasteer_core.errors import OutOfMemoryError
from rasteer_core.method.pair import Pair
from rasteer_core.text.labels import size_label

Cut = Bool[np.ndarray, "destination source"]
# The two runs of a `Written`.
_COUNTERFACTUAL = 0
_CLEAN = 1
# For each destination and source: a few dozen circuits' masks, and the scores as they are summed and sorted.
_BYTES_PER_ENTRY = 64


def score_edges(runner: Runner, graph: Graph, pairs: Sequence[Pair], steps: int) -> Float[np.ndarray, " edge"]:
    def score(chunk: Sequence[Pair], written: Written, shares: Sequence[float]) -> np.ndarray:
        return _Scoring(runner.model, graph, chunk, written, shares).scores()

    shares = [step / steps for step in range(1, steps + 1)]
    total = np.zeros(graph.size)
    for chunk, written, size in _recorded_chunks(runner, graph, pairs, steps, "scoring the edges"):
        total += sum(runner.in_chunks(shares, size, partial(score, chunk, written)))
    return (total / (steps * len(pairs))).astype(np.float32)


def cut_edges(
    runner: Runner, graph: Graph, pairs: Sequence[Pair], cuts: Sequence[Cut]
) -> Float[np.ndarray, "prompt cut"]:
    """The margin of each prompt with each set of edges really cut."""

    def margins(chunk: Sequence[Pair], written: Written, some_cuts: Sequence[Cut]) -> np.ndarray:
        return to_host(_Cutting(runner.model, graph, chunk, written, some_cuts).run())

    by_chunk = [
        np.concatenate(list(runner.in_chunks(cuts, size, partial(margins, chunk, written))))
        for chunk, written, size in _recorded_chunks(runner, graph, pairs, len(cuts), "cutting edges")
    ]
    return np.concatenate(by_chunk, 1).T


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


def _recorded_chunks(
    runner: Runner, graph: Graph, pairs: Sequence[Pair], runs: int, label: str
) -> Iterator[tuple[Sequence[Pair], Written, float]]:
    """As many pairs as fit in a forward with all their runs, what their sources write, and the size of one run."""
    model = runner.model
    affordable = free_memory(str(model.device)) / 4 / _bytes_per_token(model, graph)
    weight = max(1, runner.chunk_tokens / affordable)
    with stage(label, len(pairs)) as progress:
        while waiting := pairs[int(progress.done) :]:
            lengths = np.array([len(pair.clean) - pair.shared for pair in waiting])
            costs = np.cumsum(weight * max(2, runs) * lengths + [pair.shared for pair in waiting])
            chunk = waiting[: max(1, (costs <= runner.chunk_tokens).sum())]
            yield chunk, runner.call(partial(_record, model, chunk)), weight * lengths[: len(chunk)].sum()
            progress.done += len(chunk)


def _record(model: Model, pairs: Sequence[Pair]) -> Written:
    recording = _Recording(model, pairs)
    recording.run()
    return recording.written


class _Recording(Wires):
    def __init__(self, model: Model, pairs: Sequence[Pair]) -> None:
        super().__init__(model, Branches(pairs, [True, False]))
        self.written = Written()

    def embedded(self, embedding: Tensor) -> Tensor:
        self.written.embedding = self.branches.by_run(embedding)
        return embedding

    def heads_wrote(self, layer: int, z: Tensor) -> None:
        self.written.z.append(self.branches.by_run(z))

    def mlp_wrote(self, layer: int, output: Tensor) -> None:
        self.written.mlps.append(self.branches.by_run(output))


class _Changes:
    """In some runs, each source's output less its output on the counterfactual."""

    def __init__(self, model: Model, graph: Graph, written: Written, runs: int) -> None:
        self.model = model
        self.graph = graph
        self.written = written
        shape = (runs, len(graph.sources), *written.embedding.shape[1:])
        self.values: Float[Tensor, "run source token d_model"] = torch.empty(shape, device=model.device)

    def set_embedding(self, embedding: Tensor) -> None:
        self.values[:, 0].copy_(embedding - self.written.embedding[_COUNTERFACTUAL])

    def set_heads(self, layer: int, z: Float[Tensor, "run token head d_head"]) -> None:
        change = z - self.written.z[layer][_COUNTERFACTUAL]
        weights = self.model.modules.output_weights(layer, "head").to(change)
        first = self.graph.first_source(layer)
        self.values[:, first : first + self.graph.heads].copy_(torch.einsum("rthe,hed->rhtd", change, weights))

    def set_mlp(self, layer: int, output: Tensor) -> None:
        source = self.graph.first_source(layer) + self.graph.heads
        self.values[:, source].copy_(output - self.written.mlps[layer][_COUNTERFACTUAL])

    def read_by(self, destination: int) -> Float[Tensor, "run source token*d_model"]:
        return self.values[:, : self.graph.fan_in[destination]].flatten(2)


def _heads_at(graph: Graph, layer: int, port: str) -> int:
    """The destination that is this port of the layer's first head."""
    return graph.first_destination(layer) + PORTS.index(port) * graph.heads


def _reader_at(graph: Graph, layer: int) -> int:
    """The destination that is this layer's MLP or, past the last layer, the logits."""
    return min(graph.first_destination(layer + 1), len(graph.destinations)) - 1


class _Scoring(Wires):
    """One run for each step of the way from the counterfactual's embedding to the prompt's, and one backward."""

    def __init__(
        self, model: Model, graph: Graph, pairs: Sequence[Pair], written: Written, shares: Sequence[float]
    ) -> None:
        super().__init__(model, Branches(pairs, [False] * len(shares)))
        self.graph = graph
        self.written = written
        self.shares = shares
        self.streams: dict[int, Tensor] = {}
        # By layer and port. The MLPs and the logits have no port.
        self.inputs: dict[tuple[int, str], Tensor] = {}

    def embedded(self, embedding: Tensor) -> Tensor:
        start, end = self.written.embedding
        between = embedding.detach().clone()
        self.branches.by_run(between).copy_(torch.stack([start.lerp(end, share) for share in self.shares]))
        return between.requires_grad_()

    def heads_read(self, layer: int, port: str, projected: Tensor) -> Tensor:
        self.streams[layer] = self.stream
        self.inputs[layer, port] = projected
        return projected

    def reads(self, layer: int, stream: Tensor) -> Tensor:
        # A view of its own, so that its gradient leaves out the stream's other readers.
        self.inputs[layer, ""] = stream.view_as(stream)
        return self.inputs[layer, ""]

    def scores(self) -> Float[np.ndarray, " edge"]:
        """Summed over the pairs and the steps."""
        with torch.enable_grad():
            gradients = torch.autograd.grad(self.run().sum(), list(self.inputs.values()))
        changes = self._clean_changes()
        blocks = {}
        for (layer, port), gradient in zip(self.inputs, gradients, strict=True):
            by_run = self.branches.by_run(gradient)
            if port:
                first = _heads_at(self.graph, layer, port)
                summed = self._into_heads(layer, port, by_run)
            else:
                first = _reader_at(self.graph, layer)
                summed = by_run.sum(0, keepdim=True)
            blocks[first] = summed.flatten(1).to(self.model.device) @ changes.read_by(first)[0].T
        return to_host(torch.cat([blocks[first].flatten() for first in sorted(blocks)]))

    def _clean_changes(self) -> _Changes:
        written = self.written
        changes = _Changes(self.model, self.graph, written, runs=1)
        changes.set_embedding(written.embedding[_CLEAN:])
        for layer in range(self.graph.layers):
            changes.set_heads(layer, written.z[layer][_CLEAN:])
            changes.set_mlp(layer, written.mlps[layer][_CLEAN:])
        return changes

    def _into_heads(self, layer: int, port: str, gradient: Tensor) -> Float[Tensor, "head token d_model"]:
        block = self.blocks[layer]
        norm = block.norm
        stream = self.branches.by_run(self.streams[layer])
        moved = self.branches.by_run(self.inputs[layer, port]) - block.at_zero(port)
        weights = block.weights(port)
        return input_gradients(stream, gradient, moved, weights, norm.gain, norm.centred, norm.epsilon)


class _Cutting(Wires):
    """One run of the prompts for each set of cut edges."""

    def __init__(
        self, model: Model, graph: Graph, pairs: Sequence[Pair], written: Written, cuts: Sequence[Cut]
    ) -> None:
        super().__init__(model, Branches(pairs, [False] * len(cuts)))
        self.graph = graph
        self.cuts = np.stack(cuts)
        self.changes = _Changes(model, graph, written, len(cuts))

    def embedded(self, embedding: Tensor) -> Tensor:
        self.changes.set_embedding(self.branches.by_run(embedding))
        return embedding

    def heads_wrote(self, layer: int, z: Tensor) -> None:
        self.changes.set_heads(layer, self.branches.by_run(z))

    def mlp_wrote(self, layer: int, output: Tensor) -> None:
        self.changes.set_mlp(layer, self.branches.by_run(output))

    def heads_read(self, layer: int, port: str, projected: Tensor) -> Tensor:
        first = _heads_at(self.graph, layer, port)
        destinations = slice(first, first + self.graph.heads)
        if not self.cuts[:, destinations].any():
            return projected
        block = self.blocks[layer]
        normed = block.normalise(self._inputs(self.stream, destinations))
        by_head = torch.einsum("rhtd,hed->rthe", normed, block.weights(port))
        bias = block.bias(port)
        projected = projected.clone()
        self.branches.by_run(projected).copy_(by_head if bias is None else by_head + bias)
        return projected

    def reads(self, layer: int, stream: Tensor) -> Tensor:
        destination = _reader_at(self.graph, layer)
        patched = stream.clone()
        self.branches.by_run(patched).copy_(self._inputs(stream, slice(destination, destination + 1))[:, 0])
        return patched

    def _inputs(self, stream: Tensor, destinations: slice) -> Float[Tensor, "run destination token d_model"]:
        """The stream as each destination sees it: less the change of every source that it is cut from."""
        changes = self.changes.read_by(destinations.start)
        cut = self.model.tensor(self.cuts[:, destinations, : changes.shape[1]], torch.float32)
        whole = self.branches.by_run(stream)
        inputs = torch.baddbmm(whole.flatten(1)[:, None].to(changes), cut, changes, alpha=-1)
        return inputs.unflatten(2, whole.shape[1:]).to(stream)
