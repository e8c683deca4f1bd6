"""Greedy decoding of a batch, with a key-value cache."""

import copy
from collections.abc import Sequence

import numpy as np
from transformers import DynamicCache

from rasteer_core.engine.forward import run
from rasteer_core.engine.models.packing import Batch, Tokens, pad_rows
from rasteer_core.engine.runner import Runner
from rasteer_core.intervention import Intervention


class Decoder:
    """Rows that grow by one token a step. The caller chooses each token, so it may overrule the model."""

    def __init__(self, runner: Runner, prompts: Sequence[Tokens], interventions: Sequence[Intervention]) -> None:
        self._runner = runner
        self._interventions = list(interventions)
        self._cache = DynamicCache()
        self._pending = pad_rows(prompts)
        self._kept_rows: list[int] | None = None

    def propose(self) -> list[int]:
        """Each row's greedy next token. Call `accept` before calling this again."""

        def step() -> tuple[list[int], DynamicCache]:
            # A step may be tried again, so it changes only a copy. That shares the tensors, which nothing overwrites.
            cache = copy.copy(self._cache)
            cache.layers = list(map(copy.copy, cache.layers))
            if self._kept_rows is not None:
                cache.reorder_cache(self._runner.model.tensor(self._kept_rows))
            trace = run(self._runner, self._pending, self._interventions, past=cache)
            return trace.logits.argmax(-1).tolist(), cache

        tokens, self._cache = self._runner.call(step)
        return tokens

    def accept(self, tokens: Sequence[int], rows: list[int]) -> None:
        """Append a token to each row, then go on with only these rows."""
        self._kept_rows = rows if len(rows) < len(tokens) else None
        self._interventions = [self._interventions[row] for row in rows]
        seen = self._pending.visible[rows, -1:, :]
        self._pending = Batch(
            tokens=np.array(tokens)[rows, None],
            positions=self._pending.positions[rows, -1:] + 1,
            visible=np.concatenate([seen, np.ones((len(rows), 1, 1), dtype=bool)], axis=-1),
            reads=np.arange(len(rows)),
            groups=np.arange(len(rows))[:, None],
        )
