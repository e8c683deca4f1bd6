"""The one way to run prompts: each under its own intervention, packed into prefix trees, a chunk at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from rasteer_core.components import COMPONENT_KINDS, Kind
from rasteer_core.engine.models.edits import Intervening, Sources, Tape
from rasteer_core.engine.models.hooks import Trace
from rasteer_core.engine.models.model import Model, to_host
from rasteer_core.engine.models.packing import Batch, Tokens, pack_tree, pad_rows
from rasteer_core.engine.models.placement import free_memory
from rasteer_core.engine.progress import stage
from rasteer_core.engine.runner import Runner
from rasteer_core.errors import OutOfMemoryError
from rasteer_core.intervention import Intervention
from rasteer_core.method.judge import Logits
from rasteer_core.text.labels import size_label

T = TypeVar("T")
Request = tuple[Tokens, Intervention]


def over_trees(
    runner: Runner,
    sequences: Sequence[Tokens],
    work: Callable[[Batch, list[int]], Iterable[T] | None],
    groups: Sequence[int] | None = None,
    leaves: bool = False,
) -> list[T]:
    """What `work` makes of each sequence, in their order. It is given a batch and the indices of its sequences.

    Only sequences of one group share tokens. Sorted, each shares with the one before it all that it shares with any.
    """
    group_of = groups or [0] * len(sequences)
    order = sorted(range(len(sequences)), key=lambda index: (group_of[index], sequences[index]))
    results: list[Any] = [None] * len(sequences)

    def next_tree() -> int:
        waiting = order[int(progress.done) : int(progress.done) + runner.chunk_tokens]
        batch = pack_tree([sequences[i] for i in waiting], runner.chunk_tokens, [group_of[i] for i in waiting], leaves)
        members = waiting[: len(batch.reads)]
        values = work(batch, members)
        for index, value in zip(members, () if values is None else values, strict=False):
            results[index] = value
        return len(members)

    with stage("running the prompts", len(order)) as progress:
        while progress.done < len(order):
            progress.done += runner.call(next_tree)
    return results


def read_logits(
    runner: Runner,
    requests: Sequence[Request],
    read: Callable[[int, Logits], T],
    leaves: bool = False,
    wanted_logits: Tokens = (),
) -> list[T]:
    """What `read` makes of each request's index and next-token logits."""
    numbers: dict[Intervention, int] = {}
    groups = [numbers.setdefault(intervention, len(numbers)) for _, intervention in requests]
    interventions = list(numbers)

    def tree(batch: Batch, members: list[int]) -> Iterable[T]:
        present = interventions[groups[members[0]] : groups[members[-1]] + 1]
        return map(read, members, to_host(run_batch(runner, replace(batch, wanted_logits=wanted_logits), present)))

    return over_trees(
        runner,
        [tokens for tokens, _ in requests],
        tree,
        groups,
        leaves or any(intervention.held for intervention in interventions),
    )


def run_batch(runner: Runner, batch: Batch, interventions: Sequence[Intervention]) -> Tensor:
    """The logits at the batch's reads. Call it in the runner's turn."""
    return runner.rerun(batch, Intervening(runner.model, batch, interventions, _sources(runner, interventions)))


def run_taped(
    model: Model, batch: Batch, intervention: Intervention, kinds: Sequence[Kind] = COMPONENT_KINDS
) -> tuple[Trace, Tape]:
    """The one way to take a gradient: anything computed from this trace can go to the tape's `backward`."""
    tape = Tape(Intervening(model, batch, [intervention]), kinds)
    return model.forward(batch, tape, record=True), tape


def require_room_for_backward(model: Model, tokens: int) -> None:
    """On a CPU, running out of memory ends the process and raises nothing, so it is judged beforehand."""
    shape = model.shape
    width = model.lens.unembedding.shape[1]
    needed = 4 * tokens * shape.layers * (6 * shape.neurons + 20 * width + 3 * shape.heads * tokens)
    free = free_memory(str(model.device))
    if needed > free / 2:
        raise OutOfMemoryError(
            f"A backward pass over {tokens:,} tokens needs about {size_label(needed)}, over half of the "
            f"{size_label(free)} that is free. Use a shorter prompt."
        )


def _sources(runner: Runner, interventions: Sequence[Intervention]) -> Sources:
    """The activations that the patches take. They are kept beside the residuals, as the next patch wants them too."""
    wanted = dict.fromkeys(intervention.patch.source for intervention in interventions if intervention.patch)
    kept = runner.residuals.kept
    sources = {
        (source, kind): kept[source, kind] for source in wanted for kind in COMPONENT_KINDS if (source, kind) in kept
    }
    missing = [source for source in wanted if not all((source, kind) in sources for kind in COMPONENT_KINDS)]
    if missing:
        trace = runner.model.forward(pad_rows(missing, read_all=True), record=True, logits=False)
        for kind, layers in zip(COMPONENT_KINDS, (trace.z, trace.m), strict=True):
            for source, activations in zip(missing, torch.stack(layers).split(list(map(len, missing)), 1), strict=True):
                sources[source, kind] = activations.clone()
                runner.residuals.keep((source, kind), sources[source, kind])
    return sources
