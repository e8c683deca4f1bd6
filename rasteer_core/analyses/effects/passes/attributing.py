"""The forwards and the backward behind every component's effects over a task."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float

from rasteer_core.components import Component, Kind
from rasteer_core.engine.forward import margins_between, over_trees, require_room_for_backward, run_taped
from rasteer_core.engine.judging import judge_long_answers
from rasteer_core.engine.models.decomposition import component_parts
from rasteer_core.engine.models.model import to_host
from rasteer_core.engine.models.packing import Batch, pack_apart
from rasteer_core.engine.pairing import margins_lost
from rasteer_core.engine.progress import stage
from rasteer_core.engine.runner import Runner
from rasteer_core.intervention import UNSTEERED
from rasteer_core.method.judge import Decision, Judgement
from rasteer_core.method.pair import Pair
from rasteer_core.method.row import Row

# By effect, a value for every head and then every neuron, each by layer.
RowEffects = dict[str, Float[np.ndarray, " component"]]


class Attribution(NamedTuple):
    row: Row
    deciding: Decision
    # Between the same two tokens. It is None for a row with no counterfactual.
    counterfactual_margin: float | None


def attribute(runner: Runner, rows: Sequence[Row], collect: Callable[[Row, RowEffects], None]) -> list[Attribution]:
    """Two forwards and one backward give all three effects of every component, at each row's deciding token."""
    model = runner.model
    judged = judge_long_answers(runner, rows)
    fed = [judgement.deciding.fed if judgement else () for judgement in judged]
    sequences = [row.prompt + tokens for row, tokens in zip(rows, fed, strict=True)]
    require_room_for_backward(model, max(map(len, sequences)))

    def trace_batch(batch: Batch, members: list[int]) -> list[Attribution]:
        with torch.enable_grad():
            trace, tape = run_taped(runner, batch, UNSTEERED)
            decisions = [
                (judged[index] or Judgement.of_one_step(rows[index], logits)).deciding
                for index, logits in zip(members, to_host(trace.logits), strict=True)
            ]
            gradients = tape.backward(margins_between(trace.logits, decisions))
        expected = [decision.expected for decision in decisions]
        parts = component_parts(model, trace, expected, [decision.rival for decision in decisions])
        effects = {"direct": to_host(torch.cat([kind.flatten(1) for kind in parts], 1))}
        effects["sensitivity"] = _flat(tape.effects(gradients))
        counterfactual_margins = [0.0] * len(members)
        if any(rows[index].counterfactual for index in members):
            others = [(rows[index].counterfactual or rows[index].prompt) + fed[index] for index in members]
            other_trace, other_tape = run_taped(runner, pack_apart(others), UNSTEERED)
            effects["patching"] = _flat(tape.effects(gradients, other_tape.before))
            counterfactual_margins = margins_between(other_trace.logits, decisions).tolist()
        attributions = []
        for place, index in enumerate(members):
            row = rows[index]
            names = [name for name in effects if name != "patching" or row.counterfactual]
            collect(row, {name: effects[name][place] for name in names})
            margin = counterfactual_margins[place] if row.counterfactual else None
            attributions.append(Attribution(row, decisions[place], margin))
        return attributions

    return over_trees(runner, sequences, trace_batch, range(len(rows)))


def really_patched(
    runner: Runner, paired: Sequence[Attribution], names: Sequence[str]
) -> Float[np.ndarray, "prompt component"]:
    """The margin that is lost with one component at a time at its counterfactual value."""

    def lost(chunk: Sequence[Attribution], name: str) -> np.ndarray:
        pairs = [
            Pair(row.prompt + deciding.fed, (row.counterfactual or ()) + deciding.fed, deciding)
            for row, deciding, _ in chunk
        ]
        progress.advance(len(chunk))
        return margins_lost(runner, [(pair, pair.patch([Component.parse(name)])) for pair in pairs])

    # A chunk at a time, so that its counterfactuals and its early layers are run once for all the components.
    size = max(1, runner.chunk_tokens // max(len(row.prompt + deciding.fed) for row, deciding, _ in paired))
    chunks = [paired[start : start + size] for start in range(0, len(paired), size)]
    with stage("patching the largest", len(paired) * len(names)) as progress:
        return np.concatenate([np.transpose([lost(chunk, name) for name in names]) for chunk in chunks])


def _flat(by_kind: dict[Kind, np.ndarray]) -> Float[np.ndarray, "row component"]:
    return np.concatenate([by_kind[kind].reshape(len(by_kind[kind]), -1) for kind in ("head", "neuron")], 1)
