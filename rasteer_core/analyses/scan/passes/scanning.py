"""Measure every head, and every neuron that passes the filter, on the training prompts.

1. Filter each layer's neurons by their static projections.
2. For a block of prompts, record z and the kept neurons' activations at the last position.
3. Reduce each component on that block to its rows of the record, and drop the activations.

Working memory is one block, whatever the number of prompts. Each finished stage is checkpointed.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rasteer_core.components import Component
from rasteer_core.engine.forward import each_tree, run
from rasteer_core.engine.judging import likeliest_first
from rasteer_core.engine.models.model import to_host
from rasteer_core.engine.models.packing import Batch, Tokens
from rasteer_core.engine.models.placement import free_memory
from rasteer_core.engine.progress import stage, steps
from rasteer_core.engine.runner import Runner
from rasteer_core.engine.store.cache import Checkpoints
from rasteer_core.errors import RasteerError
from rasteer_core.method.accuracy import correct_prompts
from rasteer_core.method.head_reading import likely_tokens, read_head
from rasteer_core.method.neuron_filter import SLICE_ENDS, candidate_ranks, filter_neurons, read_neurons
from rasteer_core.method.promotion import promotion_shares
from rasteer_core.method.reading import Reading, Sides
from rasteer_core.method.row import Position
from rasteer_core.tasks.encoding import EncodedTask, has_fixed_answers
from rasteer_core.tasks.task import MAX_CANDIDATES
from rasteer_core.text.labels import size_label

BLOCK_PROMPTS = 2000
# Past this, prompts × neurons × targets is too much to hold, and the record keeps each activation's sign instead.
_MOST_TARGETS_IN_FULL = 8
Arrays = dict[str, np.ndarray]


def measure_components(runner: Runner, task: EncodedTask, checkpoints: Checkpoints) -> dict[str, Any]:
    """The measured fields of a `Scan`."""
    _require_candidates(len(task.candidates))
    training = likeliest_first(runner, task.split("train"))
    # Sorted, the prompts that share a prefix fall in one block.
    rows = sorted((position, row.subtask) for row in training for position in row.positions)
    blocks = np.array_split(np.arange(len(rows)), -(-len(rows) // BLOCK_PROMPTS))
    with stage("Scanning", 1 + 12 * len(blocks)) as scanning:
        scanner = _Scanner(runner, task, checkpoints)
        record = scanner.empty_record(len(rows))
        for block in blocks:
            positions, groups = zip(*(rows[index] for index in block), strict=True)
            scanning.advance(6)
            z, m = scanner.activations([position.sequence for position in positions])
            scanning.advance(6)
            filled = dict.fromkeys(record, 0)
            for part in scanner.measure(positions, z, m, groups):
                for name, values in part.items():
                    record[name][block, filled[name] : filled[name] + values.shape[1]] = values
                    filled[name] += values.shape[1]
            # Otherwise they would live on while the next block's are made.
            del z, m
    names = [component.name for component in scanner.components]
    return record | scanner.by_sign() | {"names": names, "subtask_of": np.array([subtask for _, subtask in rows])}


def _require_candidates(count: int) -> None:
    if count < 2:
        raise RasteerError(
            "The task has one answer throughout, so a scan has nothing to compare it with. Add rows with another "
            "answer, or a column of wrong answers. A plan can be evaluated on it as it is."
        )
    if count > MAX_CANDIDATES:
        raise RasteerError(
            f"The task's answers are made of {count:,} different tokens, over a scan's limit of {MAX_CANDIDATES:,}. "
            "Use shorter answers, or a sample of the rows."
        )


def _sides(positions: Sequence[Position], place: dict[int, int]) -> Sides[np.ndarray]:
    def padded(rows: list[tuple[int, ...]]) -> np.ndarray:
        width = max(map(len, rows))
        return np.array([[place[token] for token in row + row[:1] * (width - len(row))] for row in rows])

    right = padded([position.right for position in positions])
    wrong = padded([position.wrong or position.right[:1] for position in positions])
    return Sides(right, wrong, np.array([bool(position.wrong) for position in positions]))


def _scored(reading: Reading[Tensor]) -> Arrays:
    """Algorithms 1 and 2, as far as they go before any setting is chosen."""
    on_host = Reading(*map(to_host, reading))
    wins = correct_prompts(on_host, gate=False)
    return {"wins": wins, "gated": correct_prompts(on_host, gate=True), "promotion": promotion_shares(on_host)}


def _joined(parts: list[Arrays], axis: int) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts], axis) for name in parts[0]}


class _Scanner:
    def __init__(self, runner: Runner, task: EncodedTask, checkpoints: Checkpoints) -> None:
        model = runner.model
        self.runner = runner
        self.checkpoints = checkpoints
        self.candidates = task.candidates
        self.place = {token: place for place, token in enumerate(self.candidates)}
        fixed = has_fixed_answers(task.answers)
        self.targets = [self.place[tokens[0]] for tokens in task.answers] if fixed else None
        self.keeps_signs = len(self.targets or ()) > _MOST_TARGETS_IN_FULL
        self.is_forced = any(row.wrong for row in task.rows)
        self.layers = range(model.shape.layers)
        self.longest = runner.call(lambda: runner.lens.longest_tokens(SLICE_ENDS[-1]))
        self.static = [
            checkpoints.read(["filter", layer]) or checkpoints.write(["filter", layer], self._filter(layer))
            for layer in steps("filtering neurons", self.layers)
        ]
        neurons = [Component(i, "neuron", int(n)) for i in self.layers for n in self.static[i]["number"]]
        self.components = model.shape.all_heads() + neurons

    def empty_record(self, prompts: int) -> dict[str, Any]:
        count = len(self.components)
        heads = len(self.runner.model.shape.all_heads())
        arrays: dict[str, tuple[tuple[int, ...], Any]] = {
            "wins": ((prompts, count), bool),
            "gated": ((prompts, count), bool),
            "promotion": ((prompts, heads if self.keeps_signs else count, len(self.targets or [0])), np.float32),
        }
        if self.keeps_signs:
            arrays["signs"] = ((prompts, count - heads), np.int8)
        # On a CPU, running out of memory ends the process and raises nothing.
        needed = sum(math.prod(shape) * np.dtype(kind).itemsize for shape, kind in arrays.values())
        free = free_memory("cpu")
        if needed > free / 2:
            raise RasteerError(
                f"A scan of {count:,} components at {prompts:,} positions needs {size_label(needed)}, over half of "
                f"the {size_label(free)} that is free. Use a sample of the rows."
            )
        return {name: np.zeros(shape, kind) for name, (shape, kind) in arrays.items()}

    def by_sign(self) -> Arrays:
        """Every neuron's promotion at an activation of +1 and of −1."""
        if not self.keeps_signs:
            return {}
        logits = np.concatenate([part["candidates"][:, self.targets] for part in self.static])
        top, bottom = (np.concatenate([part[name] for part in self.static]) for name in ("top", "bottom"))
        both = Reading(np.zeros(0), np.zeros(0), np.stack([logits, -logits]), np.stack([top, -bottom]))
        return {"promotion_by_sign": promotion_shares(both)}

    def _filter(self, layer: int) -> Arrays:
        def keep(numbers: range) -> Arrays:
            weights = self.runner.model.neuron_weights(layer)[numbers.start : numbers.stop]
            arrays = filter_neurons(self.runner.lens, weights, self.candidates, self.longest)
            if self.is_forced:
                groups = weights[arrays["number"]].split(self.runner.chunk_tokens)
                ranks = [candidate_ranks(self.runner.lens, group, self.candidates) for group in groups]
                arrays |= {name: torch.cat([part[name] for part in ranks]) for name in ranks[0]}
            kept = {name: to_host(values) for name, values in arrays.items()}
            return kept | {"number": kept["number"] + numbers.start}

        # Filtering twenty neurons costs about as much as running one token.
        return _joined(list(self.runner.in_chunks(range(self.runner.model.shape.neurons), 1 / 20, keep)), 0)

    def activations(self, sequences: list[Tokens]) -> tuple[Tensor, Tensor]:
        """z as [prompt, layer, head, d_head], and the kept neurons' activations as [prompt, neuron]."""
        model = self.runner.model

        def record(batch: Batch, members: list[int]) -> dict[str, Tensor]:
            name = ["activations", [sequences[index] for index in members]]
            if saved := self.checkpoints.read(name):
                return {key: model.tensor(values) for key, values in saved.items()}
            trace = run(self.runner, batch, record=True, logits=False)
            kept = [trace.m[i][:, model.tensor(self.static[i]["number"])] for i in self.layers]
            arrays = {"z": torch.stack(trace.z, 1), "m": torch.cat(kept, 1)}
            # On a GPU, running a tree again is faster than bringing it to the host.
            if self.runner.on_cpu:
                self.checkpoints.write(name, {key: to_host(values) for key, values in arrays.items()})
            return arrays

        whole: dict[str, Tensor] = {}

        def record_in_place(batch: Batch, members: list[int]) -> None:
            for key, values in record(batch, members).items():
                if key not in whole:
                    whole[key] = values.new_empty((len(sequences), *values.shape[1:]))
                whole[key][members] = values

        # Filling a row twice does no harm, so a chunk may do it.
        deque(each_tree(self.runner, sequences, record_in_place), maxlen=0)
        return whole["z"], whole["m"]

    def measure(self, positions: Sequence[Position], z: Tensor, m: Tensor, groups: Sequence[int]) -> Iterator[Arrays]:
        """The block's rows of the record, a run of components at a time."""
        runner = self.runner
        model = runner.model
        sides = Sides(*map(model.tensor, _sides(positions, self.place)))

        def heads_of(layer: int) -> Arrays:
            weights = model.head_weights(layer)
            likely = runner.call(lambda: likely_tokens(runner.lens, weights, z[:, layer], model.tensor(groups)))

            def head(i: int) -> Arrays:
                return _scored(
                    read_head(runner.lens, weights[i], z[:, layer, i], likely[i], self.candidates, sides, self.targets)
                )

            heads = [runner.call(partial(head, i)) for i in range(len(weights))]
            return {name: np.stack([part[name] for part in heads], 1) for name in heads[0]}

        def neurons_of(layer: int, activations: Tensor) -> Arrays:
            static = {name: model.tensor(values) for name, values in self.static[layer].items()}
            arrays = _scored(read_neurons(static, activations, sides, None if self.keeps_signs else self.targets))
            if self.keeps_signs:
                return {"wins": arrays["wins"], "gated": arrays["gated"], "signs": to_host(activations.sign())}
            return arrays

        for layer in steps("reading heads", self.layers):
            name = ["heads", layer, positions]
            yield self.checkpoints.read(name) or self.checkpoints.write(name, heads_of(layer))
        for layer, activations in enumerate(m.split([len(part["number"]) for part in self.static], 1)):
            yield runner.call(partial(neurons_of, layer, activations))
