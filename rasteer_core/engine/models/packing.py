"""Lay token sequences out for one forward: as prefix trees, or as padded rows.

In a tree, a token that several prompts share is computed once. Each token has the position it has in
its own prompt and attends to its ancestors alone, so the results are those of separate forwards.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from rasteer_core.method.row import Tokens, shared_start


@dataclass(frozen=True)
class Batch:
    tokens: Int[np.ndarray, "row token"]
    positions: Int[np.ndarray, "row token"]
    visible: Bool[np.ndarray, "#row token key"]
    # The tokens whose outputs are wanted, counted through all rows.
    reads: Int[np.ndarray, " read"]
    # Counted from 0. Past their forks groups share no tokens, so each can have its own intervention and gradient.
    groups: Int[np.ndarray, "row token"]
    # Where only a few logits are read, their tokens. The others are then not computed, and are NaN.
    wanted_logits: Tokens = ()

    @property
    def paths(self) -> list[Int[np.ndarray, " position"]]:
        """In a tree: for each sequence, the slots of its tokens."""
        return [np.flatnonzero(self.visible[0, read]) for read in self.reads]

    def at_width(self, values: np.ndarray, width: int) -> np.ndarray:
        """A value for each token of an activation. The last MLP may have run only on the tokens that are read."""
        return values if width == values.shape[1] else values.ravel()[None, self.reads]

    def within(self, window: int) -> Bool[np.ndarray, "#row token key"]:
        """What a local layer sees. A token's ancestors lie in the order of their positions, so it is the last few."""
        return self.visible & (self.visible[..., ::-1].cumsum(-1, dtype=np.int32)[..., ::-1] <= window)

    @property
    def fingerprint(self) -> bytes:
        """Equal for batches whose residual streams are equal, whatever is read from them."""
        arrays = (np.array(self.tokens.shape), self.tokens, self.positions, self.visible)
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()


class Fork(NamedTuple):
    """Groups of one trunk compute the same before their forks' positions, so they may share those tokens."""

    trunk: int
    position: int


def pack_tree(
    sequences: Sequence[Tokens],
    budget: int,
    groups: Sequence[int] | None = None,
    leaves: bool = False,
    forks: Sequence[Fork] | None = None,
) -> Batch:
    """Pack sequences from the front while they fit in `budget` tokens; the first always does.

    Sequences share tokens within a group, and before their forks. With `leaves`, no sequence's last token is shared,
    so what is done there bears on no other. The batch numbers the groups as they come.
    """
    groups = groups or [0] * len(sequences)
    numbers: dict[int, int] = {}
    tokens: list[int] = []
    positions: list[int] = []
    owners: list[int] = []
    paths: list[list[int]] = []

    def shared_with_last(index: int) -> int:
        before, sequence = sequences[index - 1 : index + 1]
        limits = [len(before) - 1, len(sequence) - 1] if leaves else []
        if groups[index] != groups[index - 1]:
            if not forks or forks[index].trunk != forks[index - 1].trunk:
                return 0
            limits += [forks[index].position, forks[index - 1].position]
        return min([len(shared_start(before, sequence)), *limits])

    for index, sequence in enumerate(sequences):
        shared = shared_with_last(index) if index else 0
        end = len(tokens) + len(sequence) - shared
        if paths and (end > budget or len(paths) >= budget):
            break
        paths.append((paths[-1][:shared] if paths else []) + list(range(len(tokens), end)))
        tokens += sequence[shared:]
        positions += range(shared, len(sequence))
        owners += [numbers.setdefault(groups[index], len(numbers))] * (len(sequence) - shared)
    visible = np.zeros((len(tokens), len(tokens)), dtype=bool)
    for path in paths:
        visible[np.ix_(path, path)] = np.tri(len(path), dtype=bool)
    reads = np.array([path[-1] for path in paths])
    return Batch(np.array([tokens]), np.array([positions]), visible[None], reads, np.array([owners]))


def pack_apart(sequences: Sequence[Tokens]) -> Batch:
    """All in one row, each as a group of its own."""
    return pack_tree(sequences, sum(map(len, sequences)), range(len(sequences)))


def pad_rows(sequences: Sequence[Tokens], *, read_all: bool = False) -> Batch:
    """One row each, padded on the left so that every sequence ends in the last column."""
    width = max(map(len, sequences))
    tokens = np.array([(0,) * (width - len(sequence)) + tuple(sequence) for sequence in sequences])
    positions = np.array([np.arange(width) - (width - len(sequence)) for sequence in sequences])
    real = positions >= 0
    # Padding sees itself, because a softmax over nothing is not a number.
    visible = (np.tri(width, dtype=bool) & real[:, None, :]) | np.eye(width, dtype=bool)
    reads = np.flatnonzero(real) if read_all else np.arange(1, len(sequences) + 1) * width - 1
    return Batch(tokens, positions.clip(0), visible, reads, np.indices(tokens.shape)[0])
