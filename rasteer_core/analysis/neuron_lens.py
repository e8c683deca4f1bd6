"""The lens on neurons. A neuron's logits are its activation times a fixed vector, its static projection."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from rasteer_core.analysis.definitions import FILTER_RANK, GATE_RANK
from rasteer_core.analysis.lens import Lens, count_above, places_in_tile
from rasteer_core.backend.model import to_host

# Fifty higher tokens in any slice of the vocabulary rule a neuron out, so growing slices are tried first.
SLICE_ENDS = (256, 512, 1024, 2048, 4096, 8192)


def filter_neurons(
    lens: Lens, weights: Float[Tensor, "neuron d_model"], candidates: list[int], loud: Int[Tensor, " token"]
) -> dict[str, np.ndarray]:
    """The neurons that pass the filter, and what scoring needs of their static projections."""
    folded = lens.fold(weights)
    candidate_tokens = lens.model.tensor(candidates)
    raw = folded @ lens.rows(candidate_tokens).T
    best, worst = raw.amax(-1), raw.amin(-1)
    alive = torch.arange(len(folded), device=folded.device)
    above, below = torch.zeros_like(best), torch.zeros_like(best)

    def tally(logits: Tensor) -> Tensor:
        """Add to the counts of the living, and say which of them live on."""
        above[alive] += count_above(logits, best[alive])
        below[alive] += count_above(logits.neg_(), -worst[alive])
        return torch.minimum(above[alive], below[alive]) < FILTER_RANK

    # Candidates are left out of every count: rounding could otherwise put one above itself.
    others = loud[~torch.isin(loud, candidate_tokens)]
    for start, end in zip((0, *SLICE_ENDS), SLICE_ENDS, strict=False):
        alive = alive[tally(folded[alive] @ lens.rows(others[start:end]).T)]

    above.zero_(), below.zero_()
    top, bottom = best.clone(), worst.clone()
    for start, rows in lens.tiles():
        logits = folded[alive] @ rows.T
        logits[:, places_in_tile(candidates, start, len(rows))] = ((best + worst) / 2)[alive, None]
        top[alive] = torch.maximum(top[alive], logits.amax(-1))
        bottom[alive] = torch.minimum(bottom[alive], logits.amin(-1))
        alive = alive[tally(logits)]

    offset = lens.offset(folded[alive])
    return {
        "number": to_host(alive),
        "candidates": to_host(raw[alive] - offset[:, None]),
        "top": to_host(top[alive] - offset),
        "bottom": to_host(bottom[alive] - offset),
        "above": to_host(above[alive]),
        "below": to_host(below[alive]),
    }


def measure_neurons(
    static: dict[str, Tensor],
    m: Float[Tensor, "prompt neuron"],
    answers: Int[Tensor, " prompt"],
    targets: Int[Tensor, "prompt target"],
) -> dict[str, np.ndarray]:
    """Every score is unchanged by a positive factor, so only the activation's sign matters."""
    wins = torch.zeros_like(m, dtype=torch.bool)
    gated = torch.zeros_like(wins)
    promotion = m.new_zeros((*m.shape, targets.shape[1]))
    for sign, highest, rank in ((1, static["top"], static["above"]), (-1, -static["bottom"], static["below"])):
        logits, active = sign * static["candidates"], sign * m > 0
        leaders = logits.topk(2, dim=-1)
        winner = torch.where(leaders.values[:, 0] > leaders.values[:, 1], leaders.indices[:, 0], -1)
        won = active & (winner == answers[:, None])
        wins |= won
        gated |= won & (rank < GATE_RANK)
        shares = (logits / highest[:, None])[:, targets].transpose(0, 1)
        promotion = torch.where((active & (highest > 0))[..., None], shares, promotion)
    return {"wins": to_host(wins), "gated": to_host(gated), "promotion": to_host(promotion)}
