"""Running many prompts, or one prompt under many plans."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch
from jaxtyping import Float, Int

from rasteer_core.backend.edits import ScaleMap, Scales
from rasteer_core.backend.hooks import Edit
from rasteer_core.backend.model import Model, to_host
from rasteer_core.backend.packing import Batch, Tokens, pack_tree, pad_rows, tree_order
from rasteer_core.backend.queue import QUEUE
from rasteer_core.progress import stage

R = TypeVar("R")
Request = tuple[Tokens, ScaleMap]


def over_trees(
    model: Model, sequences: Sequence[Tokens], piece: Callable[[Batch, list[int]], R]
) -> Iterator[tuple[list[int], R]]:
    """Pack the sequences into trees, and yield which ones each tree holds with what `piece` made of it."""
    order = tree_order(sequences)

    def next_tree() -> tuple[list[int], R]:
        waiting = order[int(done.done) : int(done.done) + model.chunk_tokens]
        batch = pack_tree([sequences[index] for index in waiting], model.chunk_tokens)
        members = waiting[: len(batch.reads)]
        return members, piece(batch, members)

    with stage("running the prompts", len(order)) as done:
        while done.done < len(order):
            members, result = model.call(next_tree)
            done.done += len(members)
            yield members, result


def greedy_tokens(
    model: Model, sequences: Sequence[Tokens], edit: Edit, candidates: list[int]
) -> Int[np.ndarray, "2 sequence"]:
    """Each sequence's next token over the whole vocabulary, and over the candidates alone."""

    def choose(batch: Batch, _: list[int]) -> np.ndarray:
        logits, allowed = model.rerun(batch, edit), model.tensor(candidates)
        return to_host(torch.stack([logits.argmax(-1), allowed[logits[:, allowed].argmax(-1)]]))

    chosen = np.zeros((2, len(sequences)), dtype=np.int64)
    for members, tokens in over_trees(model, sequences, choose):
        chosen[:, members] = tokens
    return chosen


def each_next_logits(model: Model, requests: Sequence[Request]) -> Iterator[Float[np.ndarray, " vocabulary"]]:
    """Every request is a row with a plan of its own."""

    def rows(chunk: Sequence[Request]) -> np.ndarray:
        prompts, plans = zip(*chunk, strict=True)
        return to_host(model.forward(pad_rows(prompts), Scales.of(model, plans)).logits)

    with stage("running the plans", len(requests)) as done:
        for logits in model.in_chunks(requests, max(len(prompt) for prompt, _ in requests), rows):
            done.done += len(logits)
            yield from logits


def next_logits(model: Model, prompt: Tokens, scales: ScaleMap) -> Float[np.ndarray, " vocabulary"]:
    """One forward, shared with other visitors' waiting prompts of about the same length."""
    group = (id(model), len(prompt).bit_length()) if len(prompt) < 64 else None
    return QUEUE.run_merged(group, (prompt, scales), lambda requests: list(each_next_logits(model, requests)))


def mean_loss(model: Model, windows: Sequence[Tokens], scales: ScaleMap) -> float:
    """The mean negative log-likelihood of every token but each window's first."""

    def summed(chunk: Sequence[Tokens]) -> float:
        batch = pad_rows([window[:-1] for window in chunk], read_all=True)
        logits = model.rerun(batch, Scales.of(model, [scales]))
        targets = model.tensor([token for window in chunk for token in window[1:]])
        return float(torch.nn.functional.cross_entropy(logits, targets, reduction="sum"))

    total = sum(model.in_chunks(windows, max(map(len, windows)), summed))
    return total / sum(len(window) - 1 for window in windows)
