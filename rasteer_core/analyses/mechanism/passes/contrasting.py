"""The margins between two answers, and what they lose when a head is held at its mean."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain

import numpy as np
import torch
from jaxtyping import Float

from rasteer_core.analyses.mechanism.contrasts import Comparand
from rasteer_core.components import Component
from rasteer_core.engine.forward import over_trees, read_logits, require_room_for_backward, run_taped
from rasteer_core.engine.models.model import to_host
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
    held: Component | None = None,
    mean: Constant = ZERO,
) -> list[Float[np.ndarray, " prompt"]]:
    """For each group, its prompts' first token's logit less their second's. A prompt in several groups is run once."""
    tokens: dict[Tokens, list[int]] = defaultdict(list)
    for comparand in chain.from_iterable(groups):
        tokens[comparand.sequence] += comparand.tokens
    wanted = list(tokens.values())

    def read(index: int, logits: np.ndarray) -> dict[int, float]:
        return {token: float(logits[token]) for token in wanted[index]}

    @cache
    def holding(position: int) -> Intervention:
        return intervention.replacing(Replacement((held,), mean, at(position))) if held else intervention

    requests = [(sequence, holding(len(sequence) - 1)) for sequence in tokens]
    runs = read_logits(runner, requests, read, tokens_of(groups))
    logits = dict(zip(tokens, runs, strict=True))
    return [np.array([logits[sequence][a] - logits[sequence][b] for sequence, (a, b), _ in group]) for group in groups]


def tokens_of(groups: Sequence[Group]) -> Tokens:
    return tuple({token for comparand in chain.from_iterable(groups) for token in comparand.tokens})


def lost_at_mean(
    runner: Runner, groups: Sequence[Group], intervention: Intervention, mean_z: Float[np.ndarray, "layer head d_head"]
) -> tuple[Float[np.ndarray, " group"], Float[np.ndarray, "group layer head"]]:
    """Each group's mean margin and, to first order, what it loses with a head at its mean at the last position."""
    model = runner.model
    comparands = [comparand for group in groups for comparand in group]
    require_room_for_backward(model, max(len(comparand.sequence) for comparand in comparands))

    def tree(batch: Batch, members: list[int]) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        with torch.enable_grad():
            trace, tape = run_taped(runner, replace(batch, wanted_logits=tokens_of(groups)), [intervention], ["head"])
            both = trace.logits.gather(1, model.tensor([comparands[index].tokens for index in members]))
            margin = both[:, 0] - both[:, 1]
            gradients = tape.backward(margin)
        at_reads = torch.stack(
            [gradient[0, batch.reads.tolist()].to(model.device) for gradient in gradients.values()], 1
        )
        lost = ((torch.stack(trace.z, 1) - model.tensor(mean_z)) * at_reads).sum(-1)
        return zip(to_host(margin), to_host(lost), strict=True)

    def by_group(values: Sequence[np.ndarray]) -> np.ndarray:
        ends = np.cumsum([len(group) for group in groups])
        return np.stack([part.mean(0) for part in np.split(np.array(values), ends[:-1])])

    by_prompt = over_trees(runner, [comparand.sequence for comparand in comparands], tree, leaves=True)
    whole, lost = map(by_group, zip(*by_prompt, strict=True))
    return whole, lost
