"""A head's reading, with the whole vocabulary searched only where it can change a score.

1. Two things depend on the whole vocabulary: how many tokens beat a winning answer, and the highest logit.
2. A slice of likely tokens gives a lower bound on both.
3. Where the bounds already show that the gate fails and nothing is promoted, they stand in for the true values.
4. The other prompts get the full product, so every score is exact.
"""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from rasteer_core.method.accuracy import GATE_RANK
from rasteer_core.method.lens import Lens, count_above, places_in_tile
from rasteer_core.method.promotion import LOWEST_TAU
from rasteer_core.method.reading import Reading, Sides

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
    logits = lens((means @ weights.to(means)).flatten(0, 1))
    count = min(_SLICE_TOKENS // means.shape[1], len(lens.unembedding) // 4)
    return logits.topk(count, sorted=False).indices.view(len(weights), -1)


def read_head(
    lens: Lens,
    weights: Float[Tensor, "d_head d_model"],
    z: Float[Tensor, "prompt d_head"],
    likely: Int[Tensor, " token"],
    candidates: list[int],
    sides: Sides[Tensor],
    targets: list[int] | None,
) -> Reading[Tensor]:
    """`targets` index the candidates. With none, a prompt's target is its best right token."""
    folded = lens.fold(weights)
    candidate_tokens = likely.new_tensor(candidates)
    offset = z @ lens.offset(folded)
    raw = z @ (folded @ lens.rows(candidate_tokens).T)
    best = raw.amax(-1)
    own = raw.gather(1, sides.right).amax(-1)
    others = raw.scatter(1, sides.right, -torch.inf).amax(-1)
    lead = own - torch.where(sides.forced, raw.gather(1, sides.wrong).amax(-1), others)
    target_logits = (own[:, None] if targets is None else raw[:, targets]) - offset[:, None]

    # Candidates are counted apart: rounding could otherwise put one above itself.
    candidates_above = count_above(raw, own)
    likely = likely.unique()
    sliced = z @ (folded @ lens.rows(likely[~torch.isin(likely, candidate_tokens)]).T)
    highest = torch.cat([sliced, best[:, None]], -1).amax(-1)
    above = count_above(sliced, own) + candidates_above
    may_pass = (lead > 0) & (above < GATE_RANK)
    strongest = target_logits.amax(-1)
    may_promote = (strongest > 0) & (strongest >= LOWEST_TAU * (highest - offset) * (1 - 1e-5))

    counted = may_pass.nonzero()[:, 0]
    searched = torch.cat([counted, (may_promote & ~may_pass).nonzero()[:, 0]])
    if len(searched):
        others_above, top = _search(lens, folded, z[searched], own[counted], candidates)
        above[counted] = others_above + candidates_above[counted]
        highest[searched] = torch.maximum(top, best[searched])
    return Reading(lead, above, target_logits, highest - offset)


def _search(lens: Lens, folded: Tensor, z: Tensor, bars: Tensor, candidates: list[int]) -> tuple[Tensor, Tensor]:
    """Over all other tokens: how many beat the bar, for the first rows, and the highest, for every row."""
    # The lens has rank d_head, which pays off only for more prompts than that.
    outputs = z @ folded if len(z) <= len(folded) else None
    above = torch.zeros_like(bars)
    top = torch.full_like(z[:, 0], -torch.inf)
    for start, rows in lens.tiles():
        logits = z @ (rows @ folded.T).T if outputs is None else outputs @ rows.T
        if own := places_in_tile(candidates, start, len(rows)):
            logits[:, own] = -torch.inf
        top = torch.maximum(top, logits.amax(-1))
        above += count_above(logits[: len(bars)], bars)
    return above, top
