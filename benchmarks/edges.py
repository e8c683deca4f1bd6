"""Scoring every edge: against plain forwards, against TransformerLens's edge attribution, and its memory."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from torch import Tensor
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.tools.analysis.attribution_patching import EdgeAttributionConfig, attribution_patch

from benchmarks.measuring import empty_cache, header, measure, require, row
from rasteer_core import Study
from rasteer_core.analyses.circuit.edge_scores import CIRCUIT_TASKS, PROMPTS, graph_of, paired_rows
from rasteer_core.analyses.circuit.graph import Graph, ladder, largest_first
from rasteer_core.analyses.circuit.passes.edges import cut_edges, score_edges
from rasteer_core.engine.models.catalog import DEFAULT_MODEL
from rasteer_core.engine.pairing import pair_up
from rasteer_core.method.pair import Pair
from rasteer_core.method.row import shared_start
from rasteer_core.study import setup_of

MOST_FORWARDS = 20
LEAST_SPEED_UP = 2
MOST_EXTRA_BYTES = 2e9
LARGE_MODEL = "openai-community/gpt2-large"
_THEIR_NAMES = {"embed": "embed", "attn_head_out": "L{layer}H{head}", "mlp_out": "MLP{layer}", "mlp_in": "MLP{layer}"}
_THEIR_NAMES |= {"logits": "logits", **{f"{port}_input": f"L{{layer}}H{{head}}.{port}" for port in "qkv"}}


class Timed(NamedTuple):
    value: Any
    seconds: float
    processor_seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.processor_seconds:.2f})"


def timed(work: Callable[[], Any]) -> Timed:
    start = time.process_time()
    run = measure(work)
    return Timed(run.value, run.seconds, time.process_time() - start)


def ratio(slow: Timed, fast: Timed) -> str:
    return f"{slow.seconds / fast.seconds:.1f} ({slow.processor_seconds / fast.processor_seconds:.1f})"


@torch.no_grad()
def plain_forward(plain: Any, pairs: list[Pair]) -> None:
    """One batch with no padding, as many tokens as the prompts have, unembedded at its last position only."""
    tokens = torch.tensor([token for pair in pairs for token in pair.clean], device=plain.device)
    width = len(tokens) // len(pairs)
    plain(tokens[: width * len(pairs)].view(-1, width), logits_to_keep=1, use_cache=False)


def their_scores(bridge: TransformerBridge, graph: Graph, pair: Pair) -> tuple[Timed, np.ndarray]:
    """Theirs takes the gradient on its second prompt and scores each position, so the two are swapped and summed."""
    device = next(bridge.parameters()).device
    clean, counterfactual = (torch.tensor([tokens], device=device) for tokens in pair[:2])

    def margin(logits: Tensor) -> Tensor:
        return logits[0, -1, pair.deciding.expected] - logits[0, -1, pair.deciding.rival]

    run = timed(lambda: attribution_patch(bridge, counterfactual, clean, margin, EdgeAttributionConfig("edge")))
    summed: dict[tuple[str, ...], float] = defaultdict(float)
    for nodes, score in run.value.edge_scores.items():
        summed[tuple(_THEIR_NAMES[node.kind].format(layer=node.layer, head=node.head) for node in nodes)] -= score
    return run, np.array([summed.get(ends, np.nan) for ends in graph.ends(np.arange(graph.size))])


def speed(model: str, prompts: int) -> None:
    header("Scoring every edge", "Ours (processor)", "Baseline (processor)", "Ratio (processor)")
    setups = [setup_of(Study(model, task)) for task in CIRCUIT_TASKS]
    runner = setups[0].runner
    graph = graph_of(setups[0])
    plain = transformers.AutoModelForCausalLM.from_pretrained(setups[0].name).to(runner.model.device)
    for setup in setups:
        pairs, _ = pair_up(runner, paired_rows(setup, ["train"], prompts))
        baseline = min((timed(partial(plain_forward, plain, pairs)) for _ in range(3)), key=lambda run: run.seconds)
        ours = timed(partial(score_edges, runner, graph, pairs, 5))
        label = f"5 steps on {len(pairs)} prompts of {setup.task.name}, over a plain forward"
        row(label, str(ours), str(baseline), ratio(ours, baseline))
        require(ours.seconds <= MOST_FORWARDS * baseline.seconds, f"it costs over {MOST_FORWARDS} forwards")
    del plain
    bridge = TransformerBridge.boot_transformers(setups[0].name, device=runner.model.device).eval()
    theirs, expected = their_scores(bridge, graph, pairs[0])
    ours = timed(partial(score_edges, runner, graph, pairs[:1], 1))
    row("1 step on 1 prompt, under TransformerLens", str(ours), str(theirs), ratio(theirs, ours))
    gap = np.nanmax(np.abs(ours.value - expected))
    both = np.isfinite(expected).sum()
    print(f"\nOn the {both:,} edges that both define, scores of up to {abs(ours.value).max():.2f} differ by {gap:.0e}.")
    require(gap < 1e-3, "the scores differ from TransformerLens's")
    require(theirs.seconds >= LEAST_SPEED_UP * ours.seconds, f"it is not {LEAST_SPEED_UP} times as fast")


def memory(model: str) -> None:
    """On the training prompt with the most tokens to patch."""
    setup = setup_of(Study(model, "counting"))
    graph = graph_of(setup)
    rows = paired_rows(setup, ["train"], PROMPTS)
    longest = max(rows, key=lambda row: len(row.prompt) - len(shared_start(row.prompt, row.counterfactual or ())))
    pairs, _ = pair_up(setup.runner, [longest])

    def score_and_cut() -> None:
        order = largest_first(score_edges(setup.runner, graph, pairs, 5))
        cut_edges(setup.runner, graph, pairs, [graph.keeping(order[:size]) for size in ladder(graph.size)])

    run = measure(score_and_cut)
    header("Memory", "Edges", "Loaded", "Peak above that")
    row(setup.name, f"{graph.size:,}", f"{run.start_bytes / 1e9:.2f} GB", f"{run.extra_bytes / 1e9:.2f} GB")
    require(run.extra_bytes <= MOST_EXTRA_BYTES, "it takes over 2 GB above the loaded model")
    setup.weights.release()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--prompts", type=int, default=16)
    arguments = parser.parse_args()
    with empty_cache():
        # First, since memory that was freed earlier would be used again without showing.
        if arguments.only != "speed":
            memory(LARGE_MODEL)
        if arguments.only != "memory":
            speed(DEFAULT_MODEL, arguments.prompts)
