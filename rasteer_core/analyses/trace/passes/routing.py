"""The forwards behind routes: one backward pass for all their scores, and real cuts and blocks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from rasteer_core.analyses.trace.scores import STEPS, Chosen, split_scores
from rasteer_core.engine.forward import (
    each_tree,
    forks_of,
    margins_between,
    read_logits,
    recordings,
    require_room_for_backward,
    run_taped,
)
from rasteer_core.engine.models.messages import for_each_head, head_scales
from rasteer_core.engine.models.model import to_host
from rasteer_core.engine.models.packing import Batch, Tokens
from rasteer_core.engine.pairing import margins_lost
from rasteer_core.engine.runner import Runner
from rasteer_core.errors import RasteerError
from rasteer_core.intervention import Intervention
from rasteer_core.method.judge import Logits
from rasteer_core.method.pair import Pair
from rasteer_core.replacement import BLOCKED, Replacement, RouteSet, Stream, onwards


class Messages(NamedTuple):
    """The destinations start at the first token that differs."""

    # By values, and by pattern.
    scores: Float[np.ndarray, "layer 2 head destination source"]
    # On the prompt, summed over the heads.
    attention: Float[np.ndarray, "destination source"]


def score_messages(runner: Runner, pair: Pair, steering: Intervention) -> Messages:
    model = runner.model
    require_room_for_backward(model, len(pair.clean))
    gradients = _mean_gradients(runner, pair, steering)
    scales = head_scales(model, steering.scales).astype(np.float32)
    sources = [(pair.clean, steering), (pair.counterfactual, steering)]

    def work() -> Messages:
        recorded = recordings(runner, sources, attention=True)
        runs = [recorded[source] for source in sources]
        shape = (len(scales), 2, model.shape.heads, len(pair.clean) - pair.shared, len(pair.clean))
        scores = np.empty(shape, np.float32)
        for layer, gradient in enumerate(gradients):
            scale = model.tensor(scales[layer])[:, None]
            patterns = torch.stack([run["pattern"][layer][:, pair.shared :] for run in runs])
            values = for_each_head(torch.stack([run["values"][layer] for run in runs]), len(scale)) * scale
            _require_sum(patterns[0], values[0], runs[0]["head"][layer][pair.shared :])
            products = torch.einsum("the,rkhe->rhtk", model.tensor(gradient), values)
            scores[layer] = split_scores(to_host(patterns), to_host(products))
        return Messages(scores, to_host(runs[0]["pattern"][:, :, pair.shared :].sum((0, 1))))

    return runner.call(work)


def _require_sum(pattern: Tensor, values: Tensor, z: Tensor) -> None:
    """A family that we do not list may gate or norm its heads' outputs."""
    if (torch.einsum("htk,khe->the", pattern, values) - z).norm() > 0.02 * z.norm() + 1e-6:
        raise RasteerError("In this model a head's output is not its attention times its values, so it has no routes.")


def _mean_gradients(runner: Runner, pair: Pair, steering: Intervention) -> Float[np.ndarray, "layer token head d_head"]:
    """With respect to z, from the first token that differs. Each step is a branch of one tree."""
    embedding = pair.patch([Stream(0)])
    steps = [steering.replacing(replace(embedding, strength=step / STEPS)) for step in range(STEPS)]
    wanted = (pair.deciding.expected, pair.deciding.rival)

    @torch.enable_grad()
    def summed(batch: Batch, members: list[int]) -> np.ndarray:
        present = [steps[member] for member in members]
        trace, tape = run_taped(runner, replace(batch, wanted_logits=wanted), present, ("head",))
        gradients = tape.backward(margins_between(trace.logits, [pair.deciding] * len(members)))
        slots = np.array([path[pair.shared :] for path in batch.paths])
        return np.stack([to_host(gradient[0, slots].sum(0)) for gradient in gradients.values()])

    chunks = each_tree(runner, [pair.clean] * STEPS, summed, range(STEPS), forks=forks_of(steps))
    return np.sum([gradients for _, gradients in chunks], 0) / STEPS


def cut_routes(runner: Runner, pair: Pair, cuts: Sequence[Chosen], steering: Intervention) -> Float[np.ndarray, " cut"]:
    """The margin that is lost when each set of routes is really cut."""
    cases = [(pair, pair.patch([RouteSet(chosen)], _reached(chosen))) for chosen in cuts]
    return margins_lost(runner, cases, steering)


def logits_with_blocks(runner: Runner, tokens: Tokens, chosen: Chosen, steering: Intervention) -> Logits:
    blocked = steering.replacing(Replacement((RouteSet(chosen),), BLOCKED, _reached(chosen)))
    return read_logits(runner, [(tokens, blocked if chosen.any() else steering)], lambda _, logits: logits.copy())[0]


def _reached(chosen: Chosen) -> range:
    """Runs share the tokens before their first destination. The last token is always a run's own."""
    return onwards(min(np.flatnonzero(chosen.any(1)).tolist(), default=len(chosen) - 1))
