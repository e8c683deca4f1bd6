"""The forwards behind separation and prior, tuning, and what heads carry."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from rasteer_core.analyses.mechanism.contrasts import Comparand
from rasteer_core.analyses.mechanism.tuning import LevelSums
from rasteer_core.components import Component
from rasteer_core.engine.forward import each_tree, over_trees, read_logits, require_room_for_backward, run, run_taped
from rasteer_core.engine.models.decomposition import component_parts
from rasteer_core.engine.models.hooks import Hook, Trace
from rasteer_core.engine.models.model import Model, to_host
from rasteer_core.engine.models.packing import Batch
from rasteer_core.engine.runner import Runner
from rasteer_core.intervention import Intervention
from rasteer_core.method.row import Tokens
from rasteer_core.replacement import ZERO, Constant, Replacement, at

Group = Sequence[Comparand]


def margins(
    runner: Runner,
    groups: Sequence[Group],
    intervention: Intervention,
    held: Sequence[str] = (),
    mean: Constant = ZERO,
) -> list[Float[np.ndarray, " probe"]]:
    """For each group, its probes' first token's logit less their second's. A prompt in several groups is run once."""
    tokens: dict[Tokens, list[int]] = defaultdict(list)
    for probe in chain.from_iterable(groups):
        tokens[probe.sequence] += probe.tokens
    wanted = list(tokens.values())

    def read(index: int, logits: np.ndarray) -> dict[int, float]:
        return {token: float(logits[token]) for token in wanted[index]}

    heads = tuple(map(Component.parse, held))
    lengths = set(map(len, tokens)) if held else ()
    holding = {length: intervention.replacing(Replacement(heads, mean, at(length - 1))) for length in lengths}
    requests = [(sequence, holding.get(len(sequence), intervention)) for sequence in tokens]
    runs = read_logits(runner, requests, read, _tokens_of(groups))
    logits = dict(zip(tokens, runs, strict=True))
    return [np.array([logits[sequence][a] - logits[sequence][b] for sequence, (a, b), _ in group]) for group in groups]


def _tokens_of(groups: Sequence[Group]) -> Tokens:
    return tuple({token for probe in chain.from_iterable(groups) for token in probe.tokens})


class Use(NamedTuple):
    """One of a batch's reads, as one probe of one group."""

    read: int
    group: int
    probe: int


class Survey:
    """One pass over training prompts, which sums each group's parts and each level's tuning and attention."""

    def __init__(
        self,
        groups: Sequence[Group],
        tuned: Group,
        membership: Float[np.ndarray, "probe level"],
        roles: list[list[int]],
        other_tokens: Tokens,
    ) -> None:
        """`membership` and `roles` are of the `tuned` probes: their levels, and a role for each of their tokens.

        Their `logits` are kept for their own tokens, and then for `other_tokens`.
        """
        self.other_tokens = other_tokens
        self.groups = groups
        self.tuned = tuned
        self.membership = membership
        self.roles = roles
        self.has_fixed_tokens = len({probe.tokens for probe in tuned}) == 1
        self.means: dict[str, list[Any]] = defaultdict(lambda: [0.0] * len(groups))
        self.by_level: dict[str, LevelSums] = defaultdict(LevelSums)
        self.logits = np.zeros((len(tuned), len(tuned[0].tokens) + len(other_tokens)))
        self.mean_z: np.ndarray = np.zeros(())
        # What a neuron's value is multiplied by to give its lens logits.
        self.neuron_logits = np.zeros(())
        self._fixed_unit_logits: dict[int, tuple[Tensor, Tensor]] = {}

    def run(self, runner: Runner, intervention: Intervention) -> None:
        model = runner.model
        # By sequence, each probe's group and its index there. The tuned probes are the last group.
        uses: dict[Tokens, list[tuple[int, int]]] = defaultdict(list)
        for number, group in enumerate([*self.groups, self.tuned]):
            for index, probe in enumerate(group):
                uses[probe.sequence].append((number, index))
        sequences = list(uses)
        wanted_logits = _tokens_of([*self.groups, self.tuned]) + self.other_tokens

        def tree(batch: Batch, members: list[int]) -> None:
            batch = replace(batch, wanted_logits=wanted_logits)
            patterns: list[Tensor] = []
            reads = batch.reads.tolist()

            def keep(pattern: Tensor) -> None:
                patterns.append(pattern[0, :, reads].to(model.device, torch.float32))

            hooks: dict[str, Hook] = {f"blocks.{layer}.attn.hook_pattern": keep for layer in range(model.shape.layers)}
            trace = run(runner, batch, [intervention], record=True, hooks=hooks)
            self.mean_z = self.mean_z + to_host(torch.stack(trace.z, 1).sum(0)) / len(sequences)
            present = [Use(read, *use) for read, member in enumerate(members) for use in uses[sequences[member]]]
            if paired := [use for use in present if use.group < len(self.groups)]:
                self._add_parts(model, _at(trace, [use.read for use in paired]), paired)
            if tuned := [use for use in present if use.group == len(self.groups)]:
                rows, indices = [use.read for use in tuned], [use.probe for use in tuned]
                self._add_tuning(model, _at(trace, rows), indices)
                self._add_attention(torch.stack(patterns)[:, :, rows], batch.positions[0], indices)

        list(each_tree(runner, sequences, tree))

    def _add_parts(self, model: Model, trace: Trace, uses: list[Use]) -> None:
        """All groups at once, since the time goes to reading the weights."""
        tokens = model.tensor([self.groups[use.group][use.probe].tokens for use in uses])
        heads, neurons = component_parts(model, trace, tokens[:, 0], tokens[:, 1])
        both = trace.logits.gather(1, tokens)
        group_of = model.tensor([use.group for use in uses])
        for name, values in (("model", both[:, 0] - both[:, 1]), ("heads", heads), ("neurons", neurons)):
            for number in {use.group for use in uses}:
                total = to_host(values[group_of == number].sum(0)).astype(float)
                self.means[name][number] += total / len(self.groups[number])

    def _add_tuning(self, model: Model, trace: Trace, indices: list[int]) -> None:
        tokens = model.tensor([self.tuned[index].tokens for index in indices])
        kept = model.tensor([(*self.tuned[index].tokens, *self.other_tokens) for index in indices])
        self.logits[indices] = to_host(trace.logits.gather(1, kept))
        heads, mlps, neurons, static = [], [], [], []
        for layer in range(model.shape.layers):
            by_z, by_m = self._by_unit(model, layer, tokens)
            heads.append(torch.einsum("rhd,hdrc->rhc", trace.z[layer], by_z))
            mlps.append(torch.einsum("rn,nrc->rc", trace.m[layer], by_m))
            # One number a neuron is enough: its activation or, between a row's own two tokens, the first's logit.
            neurons.append(trace.m[layer] if self.has_fixed_tokens else trace.m[layer] * by_m[:, :, 0].T)
            static.append(by_m[:, 0] if self.has_fixed_tokens else by_m.new_tensor([1, -1]).expand(len(by_m), 2))
        self.neuron_logits = to_host(torch.stack(static))
        for name, layers in (("heads", heads), ("mlps", mlps), ("neurons", neurons)):
            self.by_level[name].add(self.membership[indices], to_host(torch.stack(layers, 1)))

    def _by_unit(self, model: Model, layer: int, tokens: Int[Tensor, "read candidate"]) -> tuple[Tensor, Tensor]:
        """With fixed tokens one read stands for all, in every batch. Otherwise they are large, and used once."""
        if not self.has_fixed_tokens:
            return _unit_logits(model, layer, tokens)
        if layer not in self._fixed_unit_logits:
            self._fixed_unit_logits[layer] = _unit_logits(model, layer, tokens[:1])
        return self._fixed_unit_logits[layer]

    def _add_attention(
        self, patterns: Float[Tensor, "layer head read key"], positions: Int[np.ndarray, " key"], indices: list[int]
    ) -> None:
        # A key on another branch of the tree gets no attention, so whatever role it is given counts for nothing.
        roles = np.array([np.take(self.roles[index], positions, mode="clip") for index in indices])
        is_role = np.eye(max(map(max, self.roles)) + 1, dtype=np.float32)[roles]
        shares = torch.einsum("lhrk,rko->rlho", patterns, patterns.new_tensor(is_role))
        self.by_level["attention"].add(self.membership[indices], to_host(shares))


def _at(trace: Trace, rows: list[int]) -> Trace:
    part = Trace([z[rows] for z in trace.z], [m[rows] for m in trace.m])
    part.logits = trace.logits[rows]
    part.final = trace.final[rows]
    return part


def _unit_logits(
    model: Model, layer: int, tokens: Int[Tensor, "read candidate"]
) -> tuple[Float[Tensor, "head d_head read candidate"], Float[Tensor, "neuron read candidate"]]:
    """The lens logits that each unit of z and of m would have at 1, centred over each read's candidates."""
    distinct, places = tokens.unique(return_inverse=True)
    directions = model.lens.rows(distinct) * model.lens.gain
    if model.lens.centred:
        directions = directions - directions.mean(-1, keepdim=True)

    def through(weights: Tensor) -> Tensor:
        logits = (weights.float() @ directions.T.to(weights.device)).to(model.device)[..., places]
        return logits - logits.mean(-1, keepdim=True)

    return through(model.head_weights(layer)), through(model.neuron_weights(layer))


def lost_at_mean(
    runner: Runner, groups: Sequence[Group], intervention: Intervention, mean_z: Float[np.ndarray, "layer head d_head"]
) -> Float[np.ndarray, "group layer head"]:
    """To first order, the mean margin that each group loses when a head is held at its mean at the last position."""
    model = runner.model
    probes = [probe for group in groups for probe in group]
    require_room_for_backward(model, max(len(probe.sequence) for probe in probes))

    def tree(batch: Batch, members: list[int]) -> np.ndarray:
        with torch.enable_grad():
            trace, tape = run_taped(runner, batch, intervention, ["head"])
            both = trace.logits.gather(1, model.tensor([probes[index].tokens for index in members]))
            gradients = tape.backward(both[:, 0] - both[:, 1])
        at_reads = torch.stack(
            [gradient[0, batch.reads.tolist()].to(model.device) for gradient in gradients.values()], 1
        )
        return to_host(((torch.stack(trace.z, 1) - model.tensor(mean_z)) * at_reads).sum(-1))

    lost = np.array(over_trees(runner, [probe.sequence for probe in probes], tree, leaves=True))
    return np.stack([part.mean(0) for part in np.split(lost, np.cumsum([len(group) for group in groups])[:-1])])
