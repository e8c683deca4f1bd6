"""The one way to run prompts: each under its own intervention, packed into prefix trees, a chunk at a time.

A chunk can be run again: when memory runs out, or when it is preempted. So the work on a chunk only returns values.
Whoever asked for them adds them up, outside that work.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from rasteer_core.components import COMPONENT_KINDS, Kind
from rasteer_core.engine.models.edits import Intervening, Tape
from rasteer_core.engine.models.hooks import Hook, Trace
from rasteer_core.engine.models.model import Model, to_host
from rasteer_core.engine.models.packing import Batch, Fork, Tokens, pack_tree
from rasteer_core.engine.models.placement import free_memory
from rasteer_core.engine.models.replacing import Recording, Source
from rasteer_core.engine.progress import stage
from rasteer_core.engine.runner import Runner
from rasteer_core.errors import OutOfMemoryError
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.judge import Decision, Logits
from rasteer_core.text.labels import size_label

T = TypeVar("T")
Request = tuple[Tokens, Intervention]
_RECORDED = ("head", "neuron", "stream", "mlp")
# A pattern grows with the square of the tokens, so these are recorded only for routes.
_ATTENTION = ("pattern", "values")


def each_tree(
    runner: Runner,
    sequences: Sequence[Tokens],
    work: Callable[[Batch, list[int]], T],
    groups: Sequence[int] | None = None,
    leaves: bool = False,
    forks: Sequence[Fork] | None = None,
) -> Iterator[tuple[list[int], T]]:
    """For each batch, the indices of its sequences and what `work` makes of it and them. `pack_tree` has the rest."""
    group_of = groups or [0] * len(sequences)
    fork_of = forks or [Fork(group, 0) for group in group_of]

    def place(index: int) -> tuple[Any, ...]:
        """In this order, each sequence shares with the one before it all that it shares with any."""
        trunk, position = fork_of[index]
        return trunk, sequences[index][:position], group_of[index], sequences[index]

    def next_tree(done: int) -> tuple[list[int], T]:
        waiting = order[done : done + runner.chunk_tokens]
        batch = pack_tree(
            [sequences[index] for index in waiting],
            runner.chunk_tokens,
            [group_of[index] for index in waiting],
            leaves,
            [fork_of[index] for index in waiting],
        )
        members = waiting[: len(batch.reads)]
        return members, work(batch, members)

    order = sorted(range(len(sequences)), key=place)
    with stage("running the prompts", len(order)) as progress:
        while progress.done < len(order):
            members, value = runner.call(partial(next_tree, int(progress.done)))
            progress.done += len(members)
            yield members, value


def over_trees(
    runner: Runner,
    sequences: Sequence[Tokens],
    work: Callable[[Batch, list[int]], Iterable[T]],
    groups: Sequence[int] | None = None,
    leaves: bool = False,
    forks: Sequence[Fork] | None = None,
) -> list[T]:
    """As `each_tree`, where `work` gives a value for each of its sequences: those values, in the sequences' order."""
    results: list[Any] = [None] * len(sequences)
    for members, values in each_tree(runner, sequences, lambda *tree: list(work(*tree)), groups, leaves, forks):
        for index, value in zip(members, values, strict=True):
            results[index] = value
    return results


def forks_of(interventions: Sequence[Intervention]) -> list[Fork]:
    """Runs under the same steering compute the same until something is replaced."""
    trunks: dict[Intervention, int] = {}
    return [Fork(trunks.setdefault(each.steering, len(trunks)), each.first_replaced) for each in interventions]


def read_logits(
    runner: Runner, requests: Sequence[Request], read: Callable[[int, Logits], T], wanted_logits: Tokens = ()
) -> list[T]:
    """What `read` makes of each request's index and next-token logits."""
    numbers: dict[Intervention, int] = {}
    groups = [numbers.setdefault(intervention, len(numbers)) for _, intervention in requests]
    interventions = list(numbers)
    forks = forks_of(interventions)

    def tree(batch: Batch, members: list[int]) -> Iterable[T]:
        present = [interventions[group] for group in dict.fromkeys(groups[index] for index in members)]
        return map(read, members, to_host(run_batch(runner, replace(batch, wanted_logits=wanted_logits), present)))

    sequences = [tokens for tokens, _ in requests]
    return over_trees(runner, sequences, tree, groups, forks=[forks[group] for group in groups])


def run_batch(runner: Runner, batch: Batch, interventions: Sequence[Intervention]) -> Float[Tensor, "read vocabulary"]:
    """The logits at the batch's reads. Layers that no intervention touches may be taken from an earlier run."""
    return runner.rerun(batch, _edit(runner, batch, interventions))


def run(
    runner: Runner,
    batch: Batch,
    interventions: Sequence[Intervention] = (UNSTEERED,),
    *,
    record: bool = False,
    logits: bool = True,
    hooks: dict[str, Hook] | None = None,
    past: Any = None,
) -> Trace:
    """One whole forward, with an intervention for each group or one for all. `Model.forward` has the options.

    Like `run_batch` and `run_taped`, it belongs in the runner's turn: within `Runner.call` or the work on a chunk.
    """
    edit = _edit(runner, batch, interventions)
    return runner.model.forward(batch, edit, record=record, logits=logits, hooks=hooks, past=past)


def run_taped(
    runner: Runner,
    batch: Batch,
    interventions: Sequence[Intervention] = (UNSTEERED,),
    kinds: Sequence[Kind] = COMPONENT_KINDS,
    hooks: dict[str, Hook] | None = None,
) -> tuple[Trace, Tape]:
    """The one way to take a gradient: anything computed from this trace can go to the tape's `backward`."""
    tape = Tape(_edit(runner, batch, interventions), kinds)
    return runner.model.forward(batch, tape, record=True, hooks=hooks), tape


def margins_between(logits: Float[Tensor, "row vocabulary"], decisions: Sequence[Decision]) -> Float[Tensor, " row"]:
    """The judge's margins, in a form that has a gradient."""
    pairs = torch.as_tensor([[decision.expected, decision.rival] for decision in decisions], device=logits.device)
    both = logits.gather(1, pairs)
    return both[:, 0] - both[:, 1]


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


def recordings(runner: Runner, sources: Sequence[Source], attention: bool = False) -> dict[Source, Recording]:
    """What other runs computed. They are kept beside the residuals, since the next replacement wants them too."""
    kept = runner.residuals.kept
    wanted = _RECORDED + _ATTENTION if attention else _RECORDED
    found: dict[Source, Recording] = {
        source: {what: kept[source, what] for what in wanted}
        for source in sources
        if all((source, what) in kept for what in wanted)
    }
    if missing := [source for source in sources if source not in found]:
        found |= zip(missing, _record(runner, missing, attention), strict=True)
    for source in missing:
        for what, activations in found[source].items():
            runner.residuals.keep((source, what), activations)
    return found


@torch.no_grad()
def _record(runner: Runner, sources: Sequence[Source], attention: bool) -> list[Recording]:
    model = runner.model
    sequences = [tokens for tokens, _ in sources]
    steerings = list(dict.fromkeys(steering for _, steering in sources))
    tree = pack_tree(sequences, sum(map(len, sequences)), [steerings.index(steering) for _, steering in sources])
    kept: dict[str, list[Tensor]] = defaultdict(list)

    def keep(what: str, activation: Tensor) -> None:
        kept[what].append(activation[0].to(model.device))

    hooks: dict[str, Hook] = {}
    for layer in range(model.shape.layers):
        hooks[f"blocks.{layer}.hook_in"] = partial(keep, "stream")
        hooks[f"blocks.{layer}.mlp.hook_out"] = partial(keep, "mlp")
        if attention:
            hooks[f"blocks.{layer}.attn.hook_pattern"] = partial(keep, "pattern")
            hooks[f"blocks.{layer}.attn.hook_v"] = partial(keep, "values")
    # Every token is read, and the last MLP must finish, so one logit is asked for.
    batch = replace(tree, reads=np.arange(tree.tokens.size), wanted_logits=(0,))
    trace = run(runner, batch, steerings, record=True, hooks=hooks)
    stacked = {what: torch.stack(layers) for what, layers in (kept | {"head": trace.z, "neuron": trace.m}).items()}
    return [
        {
            what: each[:, :, path[:, None], path] if what == "pattern" else each[:, path]
            for what, each in stacked.items()
        }
        for path in tree.paths
    ]


def _edit(runner: Runner, batch: Batch, interventions: Sequence[Intervention]) -> Intervening:
    return Intervening(runner.model, batch, interventions, partial(recordings, runner))
