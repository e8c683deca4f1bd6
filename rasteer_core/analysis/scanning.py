"""Measure every head, and every neuron that passes the filter, on the training prompts.

1. Filter each layer's neurons by their static projections.
2. For a block of prompts, record z and the kept neurons' activations at the last position.
3. Reduce each component on that block to its rows of the record, and drop the activations.

Working memory is one block, whatever the number of prompts. Each finished piece is checkpointed.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rasteer_core.analysis.definitions import LOWEST_TAU
from rasteer_core.analysis.head_lens import likely_tokens, measure_head
from rasteer_core.analysis.lens import Lens
from rasteer_core.analysis.neuron_lens import SLICE_ENDS, filter_neurons, measure_neurons
from rasteer_core.analysis.record import Scan
from rasteer_core.backend.inference import over_trees
from rasteer_core.backend.model import Model, to_host
from rasteer_core.backend.packing import Batch, Tokens
from rasteer_core.components import Component
from rasteer_core.encoding import EncodedTask, has_fixed_answers
from rasteer_core.errors import RasteerError
from rasteer_core.progress import stage, steps
from rasteer_core.store.results import Checkpoints

BLOCK_PROMPTS = 2000
Arrays = dict[str, np.ndarray]


def run_scan(model: Model, task: EncodedTask, subtasks: list[str], checkpoints: Checkpoints) -> Scan:
    if len(task.candidates) < 2:
        raise RasteerError("All of the task's answers are one token, so nothing can be compared. Add others.")
    rows = [(sequence, token, item.subtask) for item in task.split("train") for sequence, token in item.steps]
    # Sorted, the prompts that share a prefix fall in one block.
    rows.sort()
    blocks = np.array_split(np.arange(len(rows)), -(-len(rows) // BLOCK_PROMPTS))
    with stage("Scanning", 1 + 12 * len(blocks)) as scanning:
        scanner = _Scanner(model, task, checkpoints)
        record = _empty_record(len(rows), len(scanner.components), scanner.target_count)
        for block in blocks:
            sequences, answers, groups = zip(*(rows[index] for index in block), strict=True)
            scanning.advance(6)
            z, m = scanner.activations(list(sequences))
            scanning.advance(6)
            measured = scanner.measure(sequences, z, m, answers, groups)
            for name, values in measured.items():
                record[name][block] = values
            # Otherwise they would live on while the next block's are made.
            del z, m, measured
    return Scan(
        names=[component.name for component in scanner.components],
        subtasks=subtasks,
        answers=task.answers,
        subtask_of=np.array([subtask for *_, subtask in rows]),
        notes=task.notes,
        **record,
    )


def _empty_record(prompts: int, components: int, targets: int) -> dict[str, Any]:
    return {
        "wins": np.zeros((prompts, components), dtype=bool),
        "gated": np.zeros((prompts, components), dtype=bool),
        "promotion": np.zeros((prompts, components, targets), dtype=np.float32),
    }


def _joined(parts: list[Arrays], axis: int) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts], axis) for name in parts[0]}


class _Scanner:
    def __init__(self, model: Model, task: EncodedTask, checkpoints: Checkpoints) -> None:
        self.model, self.checkpoints, self.candidates = model, checkpoints, task.candidates
        self.place = {token: place for place, token in enumerate(self.candidates)}
        fixed = has_fixed_answers(task.answers)
        self.fixed_targets = [self.place[tokens[0]] for tokens in task.answers] if fixed else None
        self.target_count = len(task.answers) if fixed else 1
        self.layers = range(model.shape.layers)
        self.lens = model.call(lambda: Lens(model))
        self.loud = model.call(lambda: self.lens.loudest_tokens(SLICE_ENDS[-1]))
        self.static = [
            checkpoints.read(["filter", layer]) or checkpoints.write(["filter", layer], self._filter(layer))
            for layer in steps("filtering neurons", self.layers)
        ]
        neurons = [Component(i, "neuron", int(n)) for i in self.layers for n in self.static[i]["number"]]
        self.components = model.shape.all_heads() + neurons

    def _filter(self, layer: int) -> Arrays:
        def keep(numbers: range) -> Arrays:
            weights = self.model.neuron_weights(layer)[numbers.start : numbers.stop]
            kept = filter_neurons(self.lens, weights, self.candidates, self.loud)
            return kept | {"number": kept["number"] + numbers.start}

        # Filtering twenty neurons costs about as much as running one token.
        return _joined(list(self.model.in_chunks(range(self.model.shape.neurons), 1 / 20, keep)), 0)

    def activations(self, sequences: list[Tokens]) -> tuple[Tensor, Tensor]:
        """z as [prompt, layer, head, d_head], and the kept neurons' activations as [prompt, neuron]."""
        model = self.model

        def record(batch: Batch, members: list[int]) -> dict[str, Tensor]:
            name = ["activations", [sequences[index] for index in members]]
            if saved := self.checkpoints.read(name):
                return {key: model.tensor(values) for key, values in saved.items()}
            trace = model.forward(batch, record=True, logits=False)
            kept = [trace.m[i][:, model.tensor(self.static[i]["number"])] for i in self.layers]
            found = {"z": torch.stack(trace.z, 1), "m": torch.cat(kept, 1)}
            # On a GPU, running a tree again is faster than bringing it to the host.
            if model.device.type == "cpu":
                self.checkpoints.write(name, {key: to_host(values) for key, values in found.items()})
            return found

        whole: dict[str, Tensor] = {}

        def record_in_place(batch: Batch, members: list[int]) -> None:
            for key, values in record(batch, members).items():
                if key not in whole:
                    whole[key] = values.new_empty((len(sequences), *values.shape[1:]))
                whole[key][members] = values

        for _ in over_trees(model, sequences, record_in_place):
            pass
        return whole["z"], whole["m"]

    def measure(
        self, sequences: tuple[Tokens, ...], z: Tensor, m: Tensor, answers: tuple[int, ...], groups: tuple[int, ...]
    ) -> Arrays:
        model, lens = self.model, self.lens
        own = model.tensor([self.place[token] for token in answers])
        targets = model.tensor(self.fixed_targets).expand(len(own), -1) if self.fixed_targets else own[:, None]

        def heads_of(layer: int) -> Arrays:
            weights = model.head_weights(layer)
            likely = model.call(partial(likely_tokens, lens, weights, z[:, layer], model.tensor(groups)))
            heads = [
                model.call(
                    partial(measure_head, lens, weights[i], z[:, layer, i], likely[i], self.candidates, own, targets)
                )
                for i in range(len(weights))
            ]
            return {name: np.stack([head[name] for head in heads], 1) for name in heads[0]}

        parts = []
        for layer in steps("reading heads", self.layers):
            name = ["heads", layer, sequences, answers]
            parts.append(self.checkpoints.read(name) or self.checkpoints.write(name, heads_of(layer)))
        static = {name: model.tensor(values) for name, values in _joined(self.static, 0).items()}
        measured = _joined([*parts, model.call(lambda: measure_neurons(static, m, own, targets))], 1)
        # Shares that no τ can reach are stored as 0, which compresses well.
        measured["promotion"][measured["promotion"] < np.float32(LOWEST_TAU)] = 0
        return measured
