"""One pass over training prompts, which sums each group's parts and each level's tuning and attention."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from rasteer_core.analyses.mechanism.contrasts import Contrasts
from rasteer_core.analyses.mechanism.passes.contrasting import Group, tokens_of
from rasteer_core.analyses.mechanism.tuning import RIGHT_LESS_WRONG, level_sums
from rasteer_core.engine.forward import each_tree, run
from rasteer_core.engine.models.decomposition import component_parts
from rasteer_core.engine.models.hooks import Hook, Trace
from rasteer_core.engine.models.model import Model, to_host
from rasteer_core.engine.models.packing import Batch
from rasteer_core.engine.runner import Runner
from rasteer_core.intervention import Intervention
from rasteer_core.method.row import Tokens

Arrays = dict[str, np.ndarray]


class Totals(NamedTuple):
    # For each group, the mean of what `_parts` gives.
    means: Arrays
    # For each level, the sums of "heads", "mlps", "neurons" and "attention". See `level_sums`.
    by_level: Arrays
    # For each group and then the tuned prompts, the logits of each prompt's own tokens and then of the other tokens.
    logits: list[Float[np.ndarray, "prompt token"]]
    # What a neuron's value in `by_level` is multiplied by to give its lens logits.
    neuron_logits: Float[np.ndarray, "layer neuron candidate"]


class Use(NamedTuple):
    """One of a batch's reads, as one prompt of one group."""

    read: int
    group: int
    prompt: int


def totals(
    runner: Runner,
    intervention: Intervention,
    contrasts: Contrasts,
    membership: Float[np.ndarray, "prompt level"],
    roles: list[list[int]],
    other_tokens: Tokens,
) -> Totals:
    """`membership` and `roles` are of the tuned prompts: their levels, and a role for each of their tokens."""
    model = runner.model
    paired = contrasts.groups["train"]
    tuned = contrasts.tuned
    groups = [*paired, tuned]
    places: dict[Tokens, list[tuple[int, int]]] = defaultdict(list)
    for number, group in enumerate(groups):
        for index, comparand in enumerate(group):
            places[comparand.sequence].append((number, index))
    sequences = list(places)
    wanted_logits = tokens_of(groups) + other_tokens
    # Where all prompts have the same tokens, one stands for all. Otherwise these are large, and are used once.
    are_fixed = len({comparand.tokens for comparand in tuned}) == 1
    fixed = cache(lambda layer: _unit_logits(model, layer, model.tensor([tuned[0].tokens])))

    def tree(batch: Batch, members: list[int]) -> tuple[Arrays, Arrays, dict[Use, np.ndarray]]:
        patterns: list[Tensor] = []

        def keep(pattern: Tensor) -> None:
            patterns.append(pattern[0, :, batch.reads.tolist()].to(model.device, torch.float32))

        hooks: dict[str, Hook] = {f"blocks.{layer}.attn.hook_pattern": keep for layer in range(model.shape.layers)}
        trace = run(runner, replace(batch, wanted_logits=wanted_logits), [intervention], record=True, hooks=hooks)
        uses = [Use(read, *place) for read, member in enumerate(members) for place in places[sequences[member]]]
        every = to_host(trace.logits)
        own = {use: every[use.read, [*groups[use.group][use.prompt].tokens, *other_tokens]] for use in uses}
        means = _parts(model, trace, paired, [use for use in uses if use.group < len(paired)])
        reads = [use.read for use in uses if use.group == len(paired)]
        prompts = [use.prompt for use in uses if use.group == len(paired)]
        if not reads:
            return means, {}, own
        tokens = model.tensor([tuned[index].tokens for index in prompts])
        signs = None if contrasts.signs is None else model.tensor(contrasts.signs[prompts], torch.float32)
        values = _tuning(model, _at(trace, reads), tokens, fixed if are_fixed else None, signs)
        # A key on another branch of the tree gets no attention, so whatever role it is given counts for nothing.
        role_of = np.array([np.take(roles[index], batch.positions[0], mode="clip") for index in prompts])
        is_role = model.tensor(np.eye(max(map(max, roles)) + 1, dtype=np.float32)[role_of])
        values["attention"] = torch.einsum("lhrk,rko->rlho", torch.stack(patterns)[:, :, reads], is_role)
        return means, {name: level_sums(membership[prompts], to_host(each)) for name, each in values.items()}, own

    means: Arrays = {}
    by_level: Arrays = {}
    logits = [np.zeros((len(group), len(group[0].tokens) + len(other_tokens))) for group in groups]
    for _, (own_means, own_levels, own_logits) in each_tree(runner, sequences, tree):
        for total, own in ((means, own_means), (by_level, own_levels)):
            total.update({name: total.get(name, 0) + values for name, values in own.items()})
        for use, values in own_logits.items():
            logits[use.group][use.prompt] = values
    if not are_fixed:
        return Totals(means, by_level, logits, np.tile([1.0, -1.0], (model.shape.layers, model.shape.neurons, 1)))
    static = runner.call(lambda: [to_host(fixed(layer)[1][:, 0]) for layer in range(model.shape.layers)])
    return Totals(means, by_level, logits, np.stack(static))


def _parts(model: Model, whole: Trace, groups: Sequence[Group], uses: list[Use]) -> Arrays:
    """These prompts' share of each group's means. All groups go at once, since the time goes to reading weights."""
    if not uses:
        return {}
    trace = _at(whole, [use.read for use in uses])
    first, second = model.tensor([groups[use.group][use.prompt].tokens for use in uses]).T
    heads, neurons = component_parts(model, trace, first, second)
    # The margin is the normed stream read along a direction of this length.
    normed = (torch.layer_norm if model.lens.centred else torch.rms_norm)(trace.final, trace.final.shape[1:])
    length = ((model.lens.rows(first) - model.lens.rows(second)) * model.lens.gain).norm(dim=1)
    shares = np.eye(len(groups))[[use.group for use in uses]] / [len(group) for group in groups]
    values = {"heads": heads, "neurons": neurons, "stream": normed, "direction": length}
    # As in `level_sums`, a matrix product would wake numpy's threads.
    return {name: np.einsum("rg,r...->g...", shares, to_host(each)) for name, each in values.items()}


def _tuning(
    model: Model,
    trace: Trace,
    tokens: Int[Tensor, "read candidate"],
    fixed: Callable[[int], tuple[Tensor, Tensor]] | None,
    signs: Float[Tensor, "read candidate"] | None,
) -> dict[str, Float[Tensor, "read layer ..."]]:
    layers: dict[str, list[Tensor]] = defaultdict(list)
    for layer, (z, m) in enumerate(zip(trace.z, trace.m, strict=True)):
        by_z, by_m = fixed(layer) if fixed else _unit_logits(model, layer, tokens)
        heads = torch.einsum("rhd,hdrc->rhc", z, by_z)
        mlps = torch.einsum("rn,nrc->rc", m, by_m)
        # One number a neuron is enough: its activation or, between a row's own two tokens, the first's logit.
        values = {"heads": heads, "mlps": mlps, "neurons": m if fixed else m * by_m[:, :, 0].T}
        if signs is not None:
            values[f"heads, {RIGHT_LESS_WRONG}"] = torch.einsum("rhc,rc->rh", heads, signs)
            values[f"mlps, {RIGHT_LESS_WRONG}"] = torch.einsum("rc,rc->r", mlps, signs)
            values[f"neurons, {RIGHT_LESS_WRONG}"] = m * torch.einsum("nrc,rc->rn", by_m, signs)
        for name, each in values.items():
            layers[name].append(each)
    return {name: torch.stack(each, 1) for name, each in layers.items()}


def _at(trace: Trace, rows: list[int]) -> Trace:
    part = Trace([z[rows] for z in trace.z], [m[rows] for m in trace.m])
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
