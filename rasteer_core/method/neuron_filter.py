"""Which neurons are scored, and their readings.

1. A neuron's lens logits are its activation times a fixed vector, its static projection.
2. It is scored only if a candidate is in the top or the bottom 50 of that. The bottom counts because a negative
   activation promotes those tokens: the paper's dual-sign mechanism.
3. Every score is unchanged by a positive factor, so of the activation only the sign matters.
"""

from functools import reduce

import torch
from jaxtyping import Float, Int
from torch import Tensor

from rasteer_core.method.accuracy import GATE_RANK
from rasteer_core.method.lens import Lens, count_above, places_in_tile
from rasteer_core.method.reading import FILTER_RANK, Reading, Sides

# Fifty higher tokens in any slice of the vocabulary rule a neuron out, so growing slices are tried first.
SLICE_ENDS = (256, 512, 1024, 2048, 4096, 8192)


def passes_filter(static: Float[Tensor, " vocabulary"], candidates: list[int]) -> bool:
    """Step 2 in plain form, which only tests run. A scan runs `filter_neurons`."""
    return any(min(int((static > own).sum()), int((static < own).sum())) < FILTER_RANK for own in static[candidates])


def filter_neurons(
    lens: Lens, weights: Float[Tensor, "neuron d_model"], candidates: list[int], longest: Int[Tensor, " token"]
) -> dict[str, Tensor]:
    """The fast form: the neurons that pass, and what scoring needs of their static projections."""
    folded = lens.fold(weights)
    candidate_tokens = longest.new_tensor(candidates)
    raw = folded @ lens.rows(candidate_tokens).T
    best = raw.amax(-1)
    worst = raw.amin(-1)
    passing = torch.arange(len(folded), device=folded.device)
    above = torch.zeros_like(best)
    below = torch.zeros_like(best)

    def tally(logits: Tensor) -> Tensor:
        """Add a slice's tokens to the counts, and say which neurons may still pass."""
        above[passing] += count_above(logits, best[passing])
        below[passing] += count_above(logits.neg_(), -worst[passing])
        return torch.minimum(above[passing], below[passing]) < FILTER_RANK

    # Candidates are left out of every count: rounding could otherwise put one above itself.
    others = longest[~torch.isin(longest, candidate_tokens)]
    for start, end in zip((0, *SLICE_ENDS), SLICE_ENDS, strict=False):
        passing = passing[tally(folded[passing] @ lens.rows(others[start:end]).T)]

    above.zero_(), below.zero_()
    top = best.clone()
    bottom = worst.clone()
    for start, rows in lens.tiles():
        logits = folded[passing] @ rows.T
        logits[:, places_in_tile(candidates, start, len(rows))] = ((best + worst) / 2)[passing, None]
        top[passing] = torch.maximum(top[passing], logits.amax(-1))
        bottom[passing] = torch.minimum(bottom[passing], logits.amin(-1))
        passing = passing[tally(logits)]

    offset = lens.offset(folded[passing])
    return {
        "number": passing,
        "candidates": raw[passing] - offset[:, None],
        "top": top[passing] - offset,
        "bottom": bottom[passing] - offset,
        "above": above[passing],
        "below": below[passing],
    }


def candidate_ranks(lens: Lens, weights: Float[Tensor, "neuron d_model"], candidates: list[int]) -> dict[str, Tensor]:
    """How many tokens are above and below each candidate, as far as the gate counts.

    A forced choice needs this, since its own tokens may be far from the best of all the candidates.
    """
    static = lens(weights)
    ranks = {}
    for name, logits in (("each_above", static), ("each_below", -static)):
        top = logits.topk(min(GATE_RANK, logits.shape[1])).values
        ranks[name] = torch.searchsorted(-top, -logits[:, candidates].contiguous()).to(torch.uint8)
    return ranks


def read_neurons(
    static: dict[str, Tensor], m: Float[Tensor, "prompt neuron"], sides: Sides[Tensor], targets: list[int] | None
) -> Reading[Tensor]:
    """Step 3: the readings with each activation at ±1 or 0. With no `targets`, each is the best right token."""
    up = _read_one_way(static["candidates"].T, static["above"], static.get("each_above"), sides)
    down = _read_one_way(-static["candidates"].T, static["below"], static.get("each_below"), sides)
    own, lead, above = (torch.where(m > 0, *both) for both in zip(up, down, strict=True))
    active = m.sign().abs()
    return Reading(
        lead=lead * active,
        above=above,
        targets=(own * active)[..., None]
        if targets is None
        else static["candidates"][:, targets] * m.sign()[..., None],
        highest=torch.where(m > 0, static["top"], static["bottom"]) * m.sign(),
    )


def _read_one_way(
    logits: Float[Tensor, "candidate neuron"], above: Tensor, each_above: Tensor | None, sides: Sides[Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """The best right logit, its lead and the count above it. A column at a time, to hold only [prompt, neuron]."""
    logits = logits.contiguous()
    own = reduce(torch.maximum, (logits[column] for column in sides.right.T))
    rival = reduce(torch.maximum, (logits[column] for column in sides.wrong.T))
    forced = sides.forced[:, None]
    if not forced.all():
        # Of one more top candidates than there are right ones, at least one is wrong.
        is_right = forced.new_zeros((len(own), len(logits))).scatter(1, sides.right, True)
        top = zip(*logits.topk(min(sides.right.shape[1] + 1, len(logits)), dim=0), strict=True)
        others = reduce(torch.maximum, (torch.where(is_right[:, places], -torch.inf, values) for values, places in top))
        rival = torch.where(forced, rival, others)
    if each_above is not None:
        above = reduce(torch.minimum, (each_above.T[column] for column in sides.right.T)).to(own)
    return own, own - rival, above.expand_as(own)
