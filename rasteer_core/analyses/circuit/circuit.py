"""A task's circuit: its edges by score, and how much of the model's behaviour the largest really keep."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

from rasteer_core.analyses.circuit import passes
from rasteer_core.analyses.circuit import words as view
from rasteer_core.analyses.circuit.eap_graph import eap_graph
from rasteer_core.analyses.circuit.edge_scores import PROMPTS, STEPS, edge_scores, graph_of, paired_rows, really_lost
from rasteer_core.analyses.circuit.graph import Edges, Graph, circuit_model_distance, is_faithful, ladder, largest_first
from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.engine import lazy
from rasteer_core.engine.progress import stage, steps
from rasteer_core.errors import require_range
from rasteer_core.method.patching import faithfulness_interval
from rasteer_core.text.labels import counted
from rasteer_core.text.saving import user_path, write_file

# As many edges as a person can read. That size is always measured.
READABLE = 32
# These are measured too, where the ladder starts above them.
_SMALL_SIZES = (12, 128)
_CONFIRMED = 10
# With fewer held-out prompts than this, no size is called faithful or unfaithful.
FEWEST_HELD_OUT = 16
# The held-out prompts are dealt to this many random orders of the edges, which costs no more than one.
_RANDOM_ORDERS = 4


@dataclass(frozen=True, eq=False, repr=False)
class Circuit(Displayed, Result):
    """Every edge's score, and the faithfulness of the largest. A positive score works for the right answer.

    Attributes:
        table: The 32 largest edges: `source`, `destination`, `score`, and `real`, which is the margin that is lost
            when the edge is really cut. That is measured for the first ten, and is NaN for the rest.
        curve: For each number of `edges`, the `faithfulness`, its 95% interval from `low` to `high`, and that of
            `random` edges. They are NaN if the held-out prompts leave no sure change to divide by.
        faithful_from: The smallest of those sizes that is faithful, or None.
        cmd: The area between the curve and 1, or None.
        sentence: What the readable edges keep, and how many it takes.
        notes: How it was measured.
    """

    layers: int
    heads: int
    parallel: bool
    d_model: int
    # In the order of the graph's edges.
    scores: Float[np.ndarray, " edge"]
    # For the largest edges, in order.
    real: list[float]
    curve: pd.DataFrame
    # How many prompts were scored, and how many were held out.
    prompts: int
    held_out: int
    notes: list[str]

    sentence = property(view.sentence)
    summary = view.summary
    charts = view.charts

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.layers, self.heads, self.parallel)

    @cached_property
    def order(self) -> Edges:
        return largest_first(self.scores)

    @property
    def total_edges(self) -> int:
        return len(self.scores)

    @property
    def readable(self) -> int:
        return min(READABLE, self.total_edges)

    @property
    def table(self) -> pd.DataFrame:
        return self.largest(READABLE)

    @property
    def faithfulness(self) -> dict[int, float]:
        return dict(zip(self.curve["edges"].tolist(), self.curve["faithfulness"].tolist(), strict=True))

    @property
    def is_measured(self) -> bool:
        """Whether the curve can bear a claim."""
        return self.held_out >= FEWEST_HELD_OUT and bool(self.curve["faithfulness"].notna().all())

    @property
    def faithful_from(self) -> int | None:
        faithful = (size for size, kept in self.faithfulness.items() if is_faithful(kept))
        return next(faithful, None) if self.is_measured else None

    @property
    def cmd(self) -> float | None:
        if not self.is_measured:
            return None
        return circuit_model_distance([self.faithfulness[size] for size in ladder(self.total_edges)])

    def largest(self, edges: int) -> pd.DataFrame:
        """As `table`, for this many `edges`, or for all if there are fewer."""
        require_edges(edges)
        chosen = self.order[:edges]
        table = pd.DataFrame(self.graph.ends(chosen), columns=["source", "destination"])
        return table.assign(score=self.scores[chosen].astype(float), real=pd.Series(self.real, dtype=float))

    def svg(self, edges: int = READABLE, phrases: Mapping[str, str] | None = None) -> str:
        """A drawing of this many of the largest `edges`. `phrases` has words to put beside some nodes, by name."""
        return view.drawing(self, min(edges, self.total_edges), phrases or {})

    def save(self, path: str | Path, edges: int | None = None) -> Path:
        """Write every score to `path`, in the JSON that EAP-IG's `Graph.from_json` and the MIB benchmark load.

        The largest `edges` are marked as in the circuit: by default the smallest faithful size, or else all.
        """
        edges = (self.faithful_from or self.total_edges) if edges is None else edges
        require_edges(edges)
        saved = eap_graph(self.graph, self.d_model, self.scores, self.order[:edges])
        write_file(path, json.dumps(saved | {"provenance": self.provenance}).encode())
        return user_path(path)

    def _repr_html_(self) -> str:
        return f'{super()._repr_html_()}<div style="max-width: 820px">{self.svg()}</div>'


def require_edges(edges: int) -> None:
    require_range("The number of edges", edges, 1, 10**9)


def _sizes(total: int) -> list[int]:
    sizes = ladder(total)
    return sorted({*sizes, min(READABLE, total), *(size for size in _SMALL_SIZES if size < sizes[0])})


def _curve(setup: Setup, graph: Graph, order: Edges, prompts: int) -> tuple[pd.DataFrame, int]:
    """Faithfulness at each size, and the number of prompts that it was measured on."""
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
    return pd.DataFrame({"edges": sizes, **columns, "random": faithfulness[len(sizes) :]}), len(pairs)


def circuit(setup: Setup, prompts: int = PROMPTS, gradient_steps: int = STEPS) -> Query[Circuit]:
    scoring = edge_scores(setup, prompts, gradient_steps)
    graph = graph_of(setup)

    def run() -> Circuit:
        with stage("Finding the circuit", 6) as progress:
            scored = scoring.compute()
            order = largest_first(scored.scores)
            progress.advance(1)
            real = really_lost(setup, order[:_CONFIRMED].tolist(), prompts)
            progress.advance(4)
            curve, held_out = _curve(setup, graph, order, prompts)
        notes = [
            f"Edges were scored on {counted(scored.prompts, 'training prompt')}, with "
            f"{counted(gradient_steps, 'step')} of integrated gradients, and the largest were really cut on the same "
            f"prompts. Faithfulness is from really cutting edges on {counted(held_out, 'held-out prompt')}, with 95% "
            "bootstrap intervals. Only rows with a counterfactual of their own length count.",
            *setup.encoded.notes,
        ]
        return Circuit(
            layers=graph.layers,
            heads=graph.heads,
            parallel=graph.parallel,
            d_model=len(setup.runner.model.modules.final.gain),
            scores=scored.scores,
            real=real,
            curve=curve,
            prompts=scored.prompts,
            held_out=held_out,
            notes=notes,
        )

    settings = {"prompts": prompts, "steps": gradient_steps, **setup.task.patching_settings}
    return setup.query("circuit", settings, Circuit, run)
