"""How much of the behaviour the largest edges really keep, at each size, and what may be claimed from that."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rasteer_core.analyses.circuit import passes
from rasteer_core.analyses.circuit.edge_scores import paired_rows
from rasteer_core.analyses.circuit.graph import (
    FAITHFUL_HIGH,
    FAITHFUL_LOW,
    Edges,
    Graph,
    circuit_model_distance,
    is_faithful,
    ladder,
)
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.engine import lazy
from rasteer_core.engine.progress import steps
from rasteer_core.method.patching import faithfulness_interval
from rasteer_core.text.labels import counted

# As many edges as a person can read. That size is always measured.
READABLE = 32
# These are measured too, where the ladder starts above them.
_SMALL_SIZES = (12, 128)
# With fewer held-out prompts than this, no size is called faithful or unfaithful.
FEWEST_HELD_OUT = 16
# The held-out prompts are dealt to this many random orders of the edges, which costs no more than one.
_RANDOM_ORDERS = 4


@dataclass(frozen=True)
class FaithfulnessCurve:
    # `Circuit.curve` names the columns.
    points: pd.DataFrame
    total_edges: int
    held_out: int

    @property
    def by_size(self) -> dict[int, float]:
        return dict(zip(self.points["edges"].tolist(), self.points["faithfulness"].tolist(), strict=True))

    @property
    def is_measured(self) -> bool:
        """Whether it can bear a claim."""
        return self.held_out >= FEWEST_HELD_OUT and bool(self.points["faithfulness"].notna().all())

    @property
    def faithful_from(self) -> int | None:
        faithful = (size for size, kept in self.by_size.items() if is_faithful(kept))
        return next(faithful, None) if self.is_measured else None

    @property
    def cmd(self) -> float | None:
        if not self.is_measured:
            return None
        return circuit_model_distance([self.by_size[size] for size in ladder(self.total_edges)])

    def sentence(self, size: int, live: int, where: str = "") -> str:
        """On a measured size, of whose edges `live` lie on a path."""
        largest = f"The {size:,} largest of {self.total_edges:,} edges{where}"
        if not self.is_measured:
            return f"{largest} are only candidates: {self._why_unmeasured()}."
        kept = self.by_size[size]
        keeps = f"{largest} keep {_percent(kept)} of the behaviour"
        smallest = self.faithful_from
        if is_faithful(kept):
            alive = f" ({live:,} edges without dead ends)" if live < size else ""
            other = "It is the smallest measured" if smallest == size else f"The smallest measured has {smallest:,}"
            return f"{keeps}, so they are a faithful circuit{alive}. {other}."
        verdict = "which overshoots" if kept > FAITHFUL_HIGH else "so they are not the circuit"
        if smallest is None:
            return f"{keeps}, {verdict}, and no size up to {max(self.by_size):,} edges is faithful."
        faithful = f"{counted(smallest, 'edge')}, for {_percent(self.by_size[smallest])}"
        return f"{keeps}, {verdict}: the smallest faithful size measured is {faithful}."

    def caption(self, size: int) -> str:
        """What this many edges keep, if that was measured."""
        words = f"The {size:,} largest edges"
        if not self.is_measured or size not in self.by_size:
            return f"{words}. What they keep is not established."
        point = self.points.set_index("edges").loc[size].map(_percent)
        verdict = "faithful" if is_faithful(self.by_size[size]) else "not faithful"
        interval = "" if point["low"] == point["high"] else f" ({point['low']} to {point['high']})"
        return f"{words} keep {point['faithfulness']}{interval}: {verdict}. Random ones keep {point['random']}."

    def _why_unmeasured(self) -> str:
        prompts = counted(self.held_out, "held-out prompt")
        if self.points["faithfulness"].isna().any():
            return f"on {prompts} the counterfactuals do not surely lower the margin, so faithfulness is undefined"
        return f"{prompts} cannot show whether any are faithful"


def _percent(share: float) -> str:
    """At an end of the faithful range, a whole number would hide which side it is on."""
    whole = round(100 * share)
    return f"{share:.1%}" if whole / 100 in (FAITHFUL_LOW, FAITHFUL_HIGH) else f"{whole}%"


def _sizes(total: int) -> list[int]:
    sizes = ladder(total)
    return sorted({*sizes, min(READABLE, total), *(size for size in _SMALL_SIZES if size < sizes[0])})


def measure_curve(setup: Setup, graph: Graph, order: Edges, prompts: int) -> FaithfulnessCurve:
    rows = paired_rows(setup, ["test", "dev"], max(prompts, FEWEST_HELD_OUT))
    passes.edges.require_room(setup.runner.model, graph, max(len(row.prompt) for row in rows))
    pairs, (clean, counterfactual) = lazy.pairing.pair_up(setup.runner, rows)
    sizes = _sizes(graph.size)
    largest = [graph.keeping(order[:size]) for size in sizes]
    rng = np.random.default_rng(setup.seed)
    by_draw = []
    for members in steps("Measuring faithfulness", np.array_split(range(len(pairs)), min(_RANDOM_ORDERS, len(pairs)))):
        shuffled = rng.permutation(graph.size)
        cuts = largest + [graph.keeping(shuffled[:size]) for size in sizes]
        by_draw.append(passes.edges.cut_edges(setup.runner, graph, [pairs[index] for index in members], cuts))
    # With nothing kept the run is the counterfactual's, and with everything kept it is the prompt's.
    margins = np.column_stack([counterfactual, np.concatenate(by_draw), clean])
    shares = faithfulness_interval(margins)
    faithfulness, low, high = np.full((3, 2 * len(sizes)), np.nan) if shares is None else shares[:, 1:-1]
    ours = slice(len(sizes))
    columns = {"faithfulness": faithfulness[ours], "low": low[ours], "high": high[ours]}
    points = pd.DataFrame({"edges": sizes, **columns, "random": faithfulness[len(sizes) :]})
    return FaithfulnessCurve(points, graph.size, len(pairs))
