"""Every edge's score over a task's training prompts, and what is really lost when one is cut."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from rasteer_core.analyses.circuit import passes
from rasteer_core.analyses.circuit.graph import Graph
from rasteer_core.analyses.common.pairs import (
    UnsuitableTaskError,
    choose_pairs,
    side_by_side,
)
from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.engine import lazy
from rasteer_core.engine.models.architectures import ARCHITECTURES, family_title
from rasteer_core.errors import RasteerError, require_count
from rasteer_core.method.effects import tells_apart
from rasteer_core.method.row import Row
from rasteer_core.text.labels import counted, listed

PROMPTS = 32
STEPS = 5
# The tasks whose circuits `warm` stores, and that the page offers in place of one that will not do.
CIRCUIT_TASKS = ("counting", "ioi")
# Whether a block's MLP runs beside its attention, by `model_type`. Pythia's config says.
_PARALLEL = {"gptj": True, "phi": True}


@dataclass(frozen=True, eq=False)
class Contrast(Result):
    """The margins of the prompts that are scored, and of their counterfactuals."""

    clean: Float[np.ndarray, " prompt"]
    counterfactual: Float[np.ndarray, " prompt"]
    # The tokens of the first pair.
    example: str = ""

    def require_telling(self, setup: Setup) -> None:
        """Edges share out what the margin loses on the counterfactuals, so it has to lose something."""
        clean = self.clean.mean()
        counterfactual = self.counterfactual.mean()
        if counterfactual > clean or not tells_apart(self.clean, self.counterfactual):
            raise UnsuitableTaskError(
                f"This model does not follow the counterfactuals of {setup.task.name}, so they cannot trace a circuit. "
                "A counterfactual is a prompt's altered twin, which should clearly lower the right answer's lead. "
                f"On {counted(len(self.clean), 'prompt')} they take it from {clean:+.2f} to {counterfactual:+.2f}. "
                f"Try other counterfactuals, or another model.\n{self.example}".strip()
            )


@dataclass(frozen=True)
class CutEdge(Result):
    # The mean margin that is lost, on the prompts that were scored.
    lost: float


def graph_of(setup: Setup) -> Graph:
    """It takes only the config, so a family is refused before its weights are loaded."""
    config = setup.weights.source.config
    family = ARCHITECTURES.get(config["model_type"])
    if family is None or family.output_norms:
        reason = (
            "its edges have not been checked"
            if family is None
            else "it norms the sum of its heads, so the stream is no sum of what each head writes"
        )
        supported = [other.title for other in ARCHITECTURES.values() if not other.output_norms]
        raise RasteerError(
            f"There is no circuit of edges for {family_title(config)}: {reason}. The families that have one are "
            f"{listed(supported)}."
        )
    is_pythia = config["model_type"] == "gpt_neox"
    parallel = config.get("use_parallel_residual", True) if is_pythia else _PARALLEL.get(config["model_type"], False)
    return Graph(setup.shape.layers, setup.shape.heads, parallel)


def paired_rows(setup: Setup, splits: Sequence[str], count: int) -> list[Row]:
    return choose_pairs(setup, splits, count, plus_first=True).rows


def contrast(setup: Setup, prompts: int = PROMPTS) -> Query[Contrast]:
    def run() -> Contrast:
        rows = paired_rows(setup, ["train"], prompts)
        _, (clean, counterfactual) = lazy.pairing.pair_up(setup.runner, rows)
        example = side_by_side(setup.tokenizer, rows[0].prompt, rows[0].counterfactual or ())
        return Contrast(clean, counterfactual, example)

    return setup.query("contrast", {"prompts": prompts, **setup.task.patching_settings}, Contrast, run)


def edge_scores(setup: Setup, rows: list[Row], steps: int) -> Float[np.ndarray, " edge"]:
    """In the order of the graph's edges."""
    graph = graph_of(setup)
    longest = max(len(row.prompt) + max(map(len, row.prefixes)) for row in rows)
    passes.edges.require_room(setup.runner.model, graph, longest)
    pairs, _ = lazy.pairing.pair_up(setup.runner, rows)
    return passes.edges.score_edges(setup.runner, graph, pairs, steps)


def really_lost(setup: Setup, edges: Sequence[int], prompts: int) -> list[float]:
    """The mean margin that is lost with one edge cut at a time, on the prompts that were scored."""
    graph = graph_of(setup)
    pairs, (clean, _) = lazy.pairing.pair_up(setup.runner, paired_rows(setup, ["train"], prompts))
    margins = passes.edges.cut_edges(setup.runner, graph, pairs, [graph.cutting([edge]) for edge in edges])
    return (clean.mean() - margins.mean(0)).tolist()


def cut_edge(setup: Setup, edge: int) -> Query[CutEdge]:
    require_count("The edge's number", edge, 0, graph_of(setup).size - 1)
    settings = {"edge": edge, "prompts": PROMPTS, **setup.task.patching_settings}
    return setup.query("cut-edge", settings, CutEdge, lambda: CutEdge(*really_lost(setup, [edge], PROMPTS)))
