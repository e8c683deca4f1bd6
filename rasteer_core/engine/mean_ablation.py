"""Components' means over some prompts, and rows judged with some components held at them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from rasteer_core.components import Component, Kind
from rasteer_core.engine.forward import over_trees
from rasteer_core.engine.models.edits import Site
from rasteer_core.engine.models.hooks import Edit
from rasteer_core.engine.models.model import to_host
from rasteer_core.engine.models.packing import Batch
from rasteer_core.engine.runner import Runner
from rasteer_core.method.ablation import STRETCHES, stretch_of
from rasteer_core.method.judge import Judgement, Step, read_step
from rasteer_core.method.row import Row, Tokens

Means = dict[Site, Float[np.ndarray, "stretch component ..."]]


class _Summing(Edit):
    def __init__(self, batch: Batch, stretches: Int[np.ndarray, "1 slot"]) -> None:
        self.batch = batch
        self.stretches = stretches
        self.sums: Means = {}

    def apply(self, kind: Kind, layer: int, activation: Tensor) -> Tensor:
        stretches = self.batch.at_width(self.stretches, activation.shape[1])[0]
        self.sums[kind, layer] = np.tensordot(np.eye(STRETCHES)[:, stretches], to_host(activation[0]), 1)
        return activation


class _AtMeans(Edit):
    def __init__(
        self, batch: Batch, stretches: Int[np.ndarray, "1 slot"], components: Sequence[Component], means: Means
    ) -> None:
        self.batch = batch
        self.stretches = stretches
        self.means = means
        self.numbers: dict[Site, list[int]] = defaultdict(list)
        for layer, kind, number in components:
            self.numbers[kind, layer].append(number)

    @property
    def first_layer(self) -> float:
        return min((layer for _, layer in self.numbers), default=0)

    def apply(self, kind: Kind, layer: int, activation: Tensor) -> Tensor:
        numbers = self.numbers.get((kind, layer))
        if not numbers:
            return activation
        stretches = self.batch.at_width(self.stretches, activation.shape[1])
        replaced = activation.clone()
        replaced[:, :, numbers] = torch.as_tensor(self.means[kind, layer][:, numbers][stretches]).to(activation)
        return replaced


def means_over(runner: Runner, prompts: Sequence[Tokens]) -> Means:
    lengths = np.array(list(map(len, prompts)))
    totals: Means = {}

    def add(batch: Batch, members: list[int]) -> None:
        summing = _Summing(batch, stretch_of(batch.positions, lengths[members][batch.groups]))
        runner.model.forward(batch, summing, logits=False)
        for site, sums in summing.sums.items():
            totals[site] = totals.get(site, 0) + sums

    over_trees(runner, prompts, add, range(len(prompts)))
    stretches = np.concatenate([stretch_of(np.arange(length), length) for length in lengths])
    counts = np.bincount(stretches, minlength=STRETCHES).clip(1)
    return {site: (total.T / counts).T for site, total in totals.items()}


def judge_at_means(
    runner: Runner, rows: Sequence[Row], components: Sequence[Component], means: Means
) -> list[Judgement]:
    places = [(row, fed) for row in rows for fed in row.prefixes]
    # Only prompts of one length share tokens, so a token is the last of all its prompts or of none.
    lengths = [len(row.prompt) for row, _ in places]

    def read(batch: Batch, members: list[int]) -> list[Step]:
        stretches = stretch_of(batch.positions, batch.groups + lengths[members[0]])
        logits = to_host(runner.rerun(batch, _AtMeans(batch, stretches, components, means)))
        return [read_step(*places[index], own) for index, own in zip(members, logits, strict=True)]

    steps = iter(over_trees(runner, [row.prompt + fed for row, fed in places], read, lengths))
    return [Judgement(row, {fed: next(steps) for fed in row.prefixes}) for row in rows]
