"""The lens on heads, with the whole vocabulary searched only where it can change a score.

Two things depend on the whole vocabulary: whether fewer than 100 tokens beat a winning answer (the gate), and
the highest logit (promotion). A slice of the vocabulary gives a lower bound on both the count and the maximum.
Where the bounds already show a failure, that is final. The other prompts get the full product, so the result
is exact.
"""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from rasteer_core.analysis.definitions import GATE_RANK, LOWEST_TAU
from rasteer_core.analysis.lens import Lens, count_above, places_in_tile
from rasteer_core.backend.model import to_host

_SLICE_TOKENS = 1024
_MOST_GROUPS = 8


def likely_tokens(
    lens: Lens,
    weights: Float[Tensor, "head d_head d_model"],
    z: Float[Tensor, "prompt head d_head"],
    subtasks: Int[Tensor, " prompt"],
) -> Int[Tensor, "head token"]:
    """For each head, the top tokens of its mean output on each sub-task: a slice that gives tight bounds."""
    groups = subtasks % _MOST_GROUPS
    means = torch.stack([z[groups == group].mean(0) for group in groups.unique()], dim=1)
    logits = lens.logits((means @ lens.fold(weights)).flatten(0, 1))
    count = min(_SLICE_TOKENS // means.shape[1], lens.vocabulary_size // 4)
    return logits.topk(count, sorted=False).indices.view(len(weights), -1)


def measure_head(
    lens: Lens,
    weights: Float[Tensor, "d_head d_model"],
    z: Float[Tensor, "prompt d_head"],
    likely: Int[Tensor, " token"],
    candidates: list[int],
    answers: Int[Tensor, " prompt"],
    targets: Int[Tensor, "prompt target"],
) -> dict[str, np.ndarray]:
    """`answers` and `targets` index the candidates."""
    folded, candidate_tokens = lens.fold(weights), lens.model.tensor(candidates)
    offset = z @ lens.offset(folded)
    raw = z @ (folded @ lens.rows(candidate_tokens).T)
    best = raw.amax(-1)
    wins = raw.gather(1, answers[:, None])[:, 0] > raw.scatter(1, answers[:, None], -torch.inf).amax(-1)
    target_logits = raw.gather(1, targets) - offset[:, None]

    # Candidates are left out of every count: rounding could otherwise put one above itself.
    likely = likely.unique()
    sliced = z @ (folded @ lens.rows(likely[~torch.isin(likely, candidate_tokens)]).T)
    highest = torch.cat([sliced, best[:, None]], -1).amax(-1)
    gated = wins & (count_above(sliced, best) < GATE_RANK)
    strongest = target_logits.amax(-1)
    may_promote = (strongest > 0) & (strongest >= LOWEST_TAU * (highest - offset) * (1 - 1e-5))

    counted = gated.nonzero()[:, 0]
    searched = torch.cat([counted, (may_promote & ~gated).nonzero()[:, 0]])
    if len(searched):
        above, top = _search(lens, folded, z[searched], best[counted], candidates)
        gated[counted] = above < GATE_RANK
        highest[searched] = torch.maximum(top, best[searched])
    top_logit = (highest - offset)[:, None]
    promotion = torch.where(may_promote[:, None] & (top_logit > 0), target_logits / top_logit, 0)
    return {"wins": to_host(wins), "gated": to_host(gated), "promotion": to_host(promotion)}


def _search(lens: Lens, folded: Tensor, z: Tensor, bars: Tensor, candidates: list[int]) -> tuple[Tensor, Tensor]:
    """Over all other tokens: how many beat the bar, for the first rows, and the highest, for every row."""
    # The lens has rank d_head, which pays off only for more prompts than that.
    outputs = z @ folded if len(z) <= len(folded) else None
    above, top = torch.zeros_like(bars), torch.full_like(z[:, 0], -torch.inf)
    for start, rows in lens.tiles():
        logits = z @ (rows @ folded.T).T if outputs is None else outputs @ rows.T
        if own := places_in_tile(candidates, start, len(rows)):
            logits[:, own] = -torch.inf
        top = torch.maximum(top, logits.amax(-1))
        above += count_above(logits[: len(bars)], bars)
    return above, top
