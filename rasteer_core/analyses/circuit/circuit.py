"""A task's circuit: its edges by score, and how much of the model's behaviour the largest really keep."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

from rasteer_core.analyses.circuit import figures
from rasteer_core.analyses.circuit.curve import READABLE, FaithfulnessCurve, measure_curve
from rasteer_core.analyses.circuit.drawing import draw_graph
from rasteer_core.analyses.circuit.eap_graph import eap_graph
from rasteer_core.analyses.circuit.edge_scores import PROMPTS, STEPS, contrast, edge_scores, graph_of, really_lost
from rasteer_core.analyses.circuit.graph import Edges, Graph, largest_first
from rasteer_core.analyses.circuit.paths import live_edges
from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.pairs import choose_pairs, require_counterfactuals
from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.drawing.publishing import COLUMN, save_figure, standalone
from rasteer_core.drawing.style import Chart
from rasteer_core.engine.progress import stage
from rasteer_core.errors import require_count
from rasteer_core.text.labels import counted
from rasteer_core.text.methods import caption
from rasteer_core.text.saving import user_path, write_file

# Any more edges than this make a solid block.
MOST_DRAWN = 325
_CONFIRMED = 10


@dataclass(frozen=True, eq=False, repr=False)
class Circuit(Displayed, Result):
    """Every edge's score, and the faithfulness of the largest. A positive score works for the right answer.

    Attributes:
        table: The 32 largest edges: `source`, `destination`, `score`, `real` and `live`. `real` is the margin that is
            lost when the edge is really cut: it is measured for the first ten, and is NaN for the rest. `live` says
            whether the edge lies on a path from the embedding to the logits, within those that are listed.
        curve: For each number of `edges`, the `faithfulness`, its 95% interval from `low` to `high`, and that of
            `random` edges. They are NaN if the held-out prompts leave no sure change to divide by.
        faithful_from: The smallest of those sizes that is faithful, or None.
        cmd: The area between the curve and 1, or None.
        sentence: What the readable edges keep, and how many it takes.
        notes: How it was measured.

    >>> list(study.circuit(prompts=8).table)
    ['source', 'destination', 'score', 'real', 'live']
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
    # Whether edges were scored and cut at the last token alone.
    at_last: bool = False

    faithfulness = property(lambda self: self._claims.by_size)
    is_measured = property(lambda self: self._claims.is_measured)
    faithful_from = property(lambda self: self._claims.faithful_from)
    cmd = property(lambda self: self._claims.cmd)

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
    def _claims(self) -> FaithfulnessCurve:
        return FaithfulnessCurve(self.curve, self.total_edges, self.held_out)

    @property
    def _path(self) -> str:
        """Patched at the last token alone, a head still reads the earlier tokens."""
        return f"path from {'a head or ' * self.at_last}the embedding to the logits"

    @property
    def sentence(self) -> str:
        return self.sentence_at(self.readable)

    def sentence_at(self, size: int) -> str:
        """What the largest edges keep, at one of the curve's sizes."""
        return self._claims.sentence(size, len(self.live(size)), " at the last token" if self.at_last else "")

    def procedure(self) -> str:
        """What was done, for a methods paragraph."""
        steps = counted(self.provenance["settings"]["steps"], "step")
        return (
            f"We scored all {self.total_edges:,} edges on {counted(self.prompts, 'training prompt')} and their "
            f"counterfactuals, {'at the last token' if self.at_last else 'summed over positions'}, by edge attribution "
            f"patching with {steps} of integrated gradients (Hanna et al., arXiv:2403.17806), and checked the "
            f"{len(self.real)} largest by patching each alone. A circuit kept the edges of largest absolute score, "
            f"less any on no {self._path}, and all others were patched from the "
            f"counterfactual. Its faithfulness, on {counted(self.held_out, 'held-out prompt')} with 95% bootstrap "
            "intervals, is the share that it kept of the change in mean logit difference from counterfactual to prompt."
        )

    def summary(self) -> tuple[str, pd.DataFrame]:
        return self.sentence, self.table.head().round(3)

    def charts(self) -> Charts:
        return {
            "faithfulness": lambda: figures.faithfulness_curve(self.curve),
            "confirmed": lambda: figures.confirmed_edges(self.largest(len(self.real)).drop(columns="live")),
            "graph": lambda: self._picture(READABLE),
        }

    def live(self, edges: int) -> Edges:
        """The circuit of this size: those of the largest `edges` that lie on a path."""
        require_edges(edges)
        return live_edges(self.graph, self.order[:edges], self.at_last)

    def largest(self, edges: int) -> pd.DataFrame:
        """As `table`, for this many `edges`, or for all if there are fewer."""
        live = self.live(edges)
        chosen = self.order[:edges]
        table = pd.DataFrame(self.graph.ends(chosen), columns=["source", "destination"])
        real = pd.Series(self.real, dtype=float)
        return table.assign(score=self.scores[chosen].astype(float), real=real, live=np.isin(chosen, live))

    def kept(self, edges: int) -> pd.DataFrame:
        """The live rows of `largest`, each with its `rank` by size."""
        table = self.largest(edges)
        table.insert(0, "rank", table.index + 1)
        return table[table.pop("live")].reset_index(drop=True)

    def svg(self, edges: int = READABLE, phrases: Mapping[str, str] | None = None) -> str:
        """A drawing of the circuit of this many `edges`. `phrases` has words to put beside some nodes, by name."""
        size = min(edges, self.total_edges)
        drawn = self.kept(min(size, MOST_DRAWN))
        among = f"the {MOST_DRAWN} largest" if size > MOST_DRAWN else "them"
        paths = f"Drawn: the {len(drawn)} of {among} that lie on a {self._path}."
        if drawn.empty:
            paths = f"None of {among} lies on a {self._path}, so there is nothing to draw."
        about = caption("edges at the last token" if self.at_last else "edges", self.provenance)
        return draw_graph(drawn, self.graph, phrases or {}, [self._claims.caption(size), paths, about])

    def save_graph(self, path: str | Path, edges: int = READABLE, width: float = COLUMN) -> Path:
        """As `save_figure(path, "graph")`, for any number of `edges`. The `width` is in inches."""
        return save_figure(standalone(self._picture(edges), self.provenance), path, width)

    def _picture(self, edges: int) -> Chart:
        return figures.graph_picture(self.svg(edges), self.kept(edges))

    def save(self, path: str | Path, edges: int | None = None) -> Path:
        """Write every score to `path`, in the JSON that EAP-IG's `Graph.from_json` and the MIB benchmark load.

        The live ones of the largest `edges` are marked as in the circuit: by default the smallest faithful size, or
        else all.
        """
        edges = (self.faithful_from or self.total_edges) if edges is None else edges
        saved = eap_graph(self.graph, self.d_model, self.scores, self.live(edges))
        write_file(path, json.dumps(saved | {"provenance": self.provenance}).encode())
        return user_path(path)

    def _repr_html_(self) -> str:
        return f'{super()._repr_html_()}<div style="max-width: 820px">{self.svg()}</div>'


def require_edges(edges: int) -> None:
    require_count("The number of edges", edges, 1, 10**9)


def circuit(setup: Setup, prompts: int = PROMPTS, gradient_steps: int = STEPS) -> Query[Circuit]:
    require_count("The number of prompts", prompts, 1, 10**6)
    require_count("The number of steps", gradient_steps, 1, 1000)
    graph = graph_of(setup)
    require_counterfactuals(setup.task, plus_first=True)
    setup.task.require_split("train")

    def run() -> Circuit:
        with stage("Finding the circuit", 6) as progress:
            contrast(setup, prompts).compute().require_telling(setup)
            pairs = choose_pairs(setup, ["train"], prompts, plus_first=True)
            scores = edge_scores(setup, pairs.rows, gradient_steps)
            order = largest_first(scores)
            progress.advance(1)
            real = really_lost(setup, order[:_CONFIRMED].tolist(), prompts)
            progress.advance(4)
            curve = measure_curve(setup, graph, order, prompts)
        notes = [
            f"Edges were scored on {counted(len(pairs.rows), 'training prompt')}, with "
            f"{counted(gradient_steps, 'step')} of integrated gradients, and the largest were really cut on the same "
            f"prompts. Faithfulness is from really cutting edges on {counted(curve.held_out, 'held-out prompt')}, with "
            "95% bootstrap intervals.",
            *pairs.notes,
            *setup.encoded.notes,
        ]
        return Circuit(
            layers=graph.layers,
            heads=graph.heads,
            parallel=graph.parallel,
            d_model=len(setup.runner.model.modules.final.gain),
            scores=scores,
            real=real,
            curve=curve.points,
            prompts=len(pairs.rows),
            held_out=curve.held_out,
            notes=notes,
            at_last=pairs.at_last,
        )

    settings = {"prompts": prompts, "steps": gradient_steps, **setup.task.patching_settings}
    return setup.query("circuit", settings, Circuit, run)
