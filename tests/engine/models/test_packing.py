"""Prefix trees."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rasteer_core.engine.models.packing import pack_tree


@given(
    st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6).map(tuple), min_size=1, max_size=12),
    st.integers(1, 30),
)
@pytest.mark.slow
def test_in_a_tree_each_token_sees_exactly_its_own_prompt(sequences, budget):
    ordered = sorted(sequences)
    batch = pack_tree(ordered, budget)
    packed, (tokens,), (positions,), (visible,) = (
        ordered[: len(batch.reads)],
        batch.tokens,
        batch.positions,
        batch.visible,
    )
    assert len(tokens) <= max(budget, len(ordered[0]))
    assert len(tokens) == len({sequence[: end + 1] for sequence in packed for end in range(len(sequence))})
    for sequence, read in zip(packed, batch.reads, strict=True):
        for place, slot in enumerate(np.flatnonzero(visible[read])):
            assert tuple(tokens[visible[slot]]) == sequence[: place + 1]
            assert positions[slot] == place
        assert visible[read].sum() == len(sequence)
