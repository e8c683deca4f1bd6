"""The forwards and the backward behind every component's effects over a task."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from rasteer_core.components import Bank, Component, Kind
from rasteer_core.engine.forward import each_tree, margins_between, require_room_for_backward, run_taped
from rasteer_core.engine.judging import judge_long_answers
from rasteer_core.engine.models.decomposition import component_parts
from rasteer_core.engine.models.edits import Tape
from rasteer_core.engine.models.model import to_host
from rasteer_core.engine.models.packing import Batch, pack_apart
from rasteer_core.engine.pairing import margins_lost
from rasteer_core.engine.progress import stage
from rasteer_core.engine.runner import Runner
from rasteer_core.method.judge import Judgement
from rasteer_core.method.pair import Pair
from rasteer_core.method.row import Row

# By effect, a value for every head and then every neuron, each by layer.
RowEffects = dict[str, Float[np.ndarray, " component"]]


class Attribution(NamedTuple):
    # A row with no counterfactual is paired with itself, and has no margin on it and no patching effect.
    pair: Pair
    counterfactual_margin: float | None


def attribute(runner: Runner, rows: Sequence[Row]) -> Iterator[tuple[Row, Attribution, RowEffects]]:
    """Two forwards and one backward give all three effects of every component, at each row's deciding token."""
    model = runner.model
    judged = judge_long_answers(runner, rows)
    fed = [judgement.deciding.fed if judgement else () for judgement in judged]
    sequences = [row.prompt + tokens for row, tokens in zip(rows, fed, strict=True)]
    others = [(row.counterfactual or row.prompt) + tokens for row, tokens in zip(rows, fed, strict=True)]
    require_room_for_backward(model, max(map(len, sequences)))

    def trace_batch(batch: Batch, members: list[int]) -> list[tuple[Row, Attribution, RowEffects]]:
        with torch.enable_grad():
            trace, tape = run_taped(runner, batch)
            decisions = [
                (judged[index] or Judgement.of_one_step(rows[index], logits)).deciding
                for index, logits in zip(members, to_host(trace.logits), strict=True)
            ]
            gradients = tape.backward(margins_between(trace.logits, decisions))
        pairs = [Pair(sequences[index], others[index], own) for index, own in zip(members, decisions, strict=True)]
        expected = [decision.expected for decision in decisions]
        parts = component_parts(model, trace, expected, [decision.rival for decision in decisions])
        effects = {"direct": to_host(torch.cat([kind.flatten(1) for kind in parts], 1))}
        effects["sensitivity"] = _flat(tape.effects(gradients))
        if any(rows[index].counterfactual for index in members):
            other_trace, other_tape = run_taped(runner, pack_apart([pair.counterfactual for pair in pairs]))
            effects["patching"] = _flat(tape.effects(gradients, _patched(batch, pairs, tape, other_tape)))
            counterfactual_margins = margins_between(other_trace.logits, decisions).tolist()
        found = []
        for place, index in enumerate(members):
            row = rows[index]
            own = {name: effects[name][place] for name in effects if name != "patching" or row.counterfactual}
            margin = counterfactual_margins[place] if row.counterfactual else None
            found.append((row, Attribution(pairs[place], margin), own))
        return found

    for _, found in each_tree(runner, sequences, trace_batch, range(len(rows))):
        yield from found


def _patched(batch: Batch, pairs: Sequence[Pair], clean: Tape, counterfactual: Tape) -> dict[Bank, Tensor]:
    """What patching would put at each of the batch's tokens. In both runs the pairs lie one after another."""
    if all(pair.lines_up for pair in pairs):
        return counterfactual.before
    starts = np.array([pair.patch([]).positions.start for pair in pairs])
    offsets = np.cumsum([len(pair.counterfactual) - len(pair.clean) for pair in pairs])
    slots = np.flatnonzero(batch.positions[0] >= starts[batch.groups[0]])
    sources = slots + offsets[batch.groups[0, slots]]
    patched = dict(counterfactual.before)
    for bank, own in clean.before.items():
        is_last_tokens_only = own.shape[1] == patched[bank].shape[1] == len(pairs)  # as the last MLP is
        if not is_last_tokens_only:
            patched[bank] = own.clone()
            patched[bank][:, slots] = counterfactual.before[bank][:, sources]
    return patched


def really_patched(
    runner: Runner, pairs: Sequence[Pair], names: Sequence[str]
) -> Float[np.ndarray, "prompt component"]:
    """The margin that is lost with one component at a time at its counterfactual value."""

    def lost(chunk: Sequence[Pair], name: str) -> np.ndarray:
        progress.advance(len(chunk))
        return margins_lost(runner, [(pair, pair.patch([Component.parse(name)])) for pair in chunk])

    # A chunk at a time, so that its counterfactuals and its early layers are run once for all the components.
    size = max(1, runner.chunk_tokens // max(len(pair.clean) for pair in pairs))
    chunks = [pairs[start : start + size] for start in range(0, len(pairs), size)]
    with stage("patching the largest", len(pairs) * len(names)) as progress:
        return np.concatenate([np.transpose([lost(chunk, name) for name in names]) for chunk in chunks])


def _flat(by_kind: dict[Kind, np.ndarray]) -> Float[np.ndarray, "row component"]:
    return np.concatenate([by_kind[kind].reshape(len(by_kind[kind]), -1) for kind in ("head", "neuron")], 1)
