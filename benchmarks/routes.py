"""Routes between tokens: what the scores, a block and the slider cost, and GPT-2 Large's memory at the limit."""

import argparse
import statistics
from collections.abc import Callable
from functools import partial

from benchmarks.measuring import empty_cache, header, measure, require, row
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.trace.counterfactuals import Change
from rasteer_core.analyses.trace.passes.routing import score_messages
from rasteer_core.analyses.trace.routes import MOST_ARCS
from rasteer_core.analyses.trace.scores import MOST_TOKENS, Route
from rasteer_core.analyses.trace.trace import answer, patching_map, routes
from rasteer_core.engine.forward import run
from rasteer_core.engine.models.packing import pad_rows
from rasteer_core.intervention import UNSTEERED
from rasteer_core.study import Study, setup_of
from rasteer_core.tasks.parentheses import paper_template

NUMBERS = (527, 325, 241, 778, 479)
LARGE_MODEL = "openai-community/gpt2-large"
MOST_FORWARDS = 15
MOST_EXTRA_BYTES = 1e9


def _cost(setup: Setup, work: Callable[[], object]) -> tuple[float, int]:
    """Its seconds and its calls of the model, with nothing kept from an earlier run."""
    runner = setup.runner
    runner.call(runner.residuals.kept.clear)
    before = runner.model.forwards
    return measure(work).seconds, runner.model.forwards - before


def _costs(setup: Setup, prompt: str) -> dict[str, tuple[float, int]]:
    runner = setup.runner
    query = routes(setup, Ask(prompt))
    whole = _cost(setup, query.compute)
    found = query.compute()
    last = len(found.tokens) - 1
    return {
        "plain": _cost(setup, partial(runner.call, partial(run, runner, pad_rows([found.pair.clean])))),
        "All scores, by head": _cost(setup, partial(score_messages, runner, found.pair, UNSTEERED)),
        "With the real cuts and the curve": whole,
        "A block": _cost(setup, answer(setup, found, [Route(last - 2, last)]).compute),
        "The slider": _cost(setup, lambda: query.compute().drawing(MOST_ARCS).svg),
        "The token × layer map": _cost(setup, patching_map(setup, found).compute),
    }


def speed() -> None:
    setup = setup_of(Study())
    _costs(setup, paper_template(2, 100))  # the first run of each kernel is slow
    for depth in (2, 3):
        runs = [_costs(setup, paper_template(depth, number)) for number in NUMBERS]
        seconds = {name: statistics.median(costs[name][0] for costs in runs) for name in runs[0]}
        calls = {name: max(costs[name][1] for costs in runs) for name in runs[0]}
        plain = seconds.pop("plain")
        header(f"{depth}-paren (median of {len(runs)})", "Ours", "Baseline", "Result", "Calls of the model")
        for name, taken in seconds.items():
            row(name, f"{taken:.2f} s", f"{plain:.2f} s forward", f"{taken / plain:.1f} forwards", str(calls[name]))
        require(seconds["All scores, by head"] <= MOST_FORWARDS * plain, f"scores take over {MOST_FORWARDS} forwards")
        require(calls["A block"] == 1, "a block takes more than one forward")
        require(calls["The slider"] == 0, "the slider runs the model")


def memory(model: str) -> None:
    """With as many tokens after the changed one as a trace takes. The map's chunks are those of any other run."""
    setup = setup_of(Study(model))
    setup.weights.load()
    prompt = "#print them\nprint(str(1" + ", 2" * 30 + ","
    traced = measure(routes(setup, Ask(prompt), Change(prompt.replace("(", "+", 1))).compute)
    found = traced.value
    require(len(found.tokens) - found.changed[0] - 1 == MOST_TOKENS, "the prompt is not at the limit")
    header("Memory", "Routes", "Loaded", "Peak above that", "Time")
    sizes = (f"{size / 1e9:.2f} GB" for size in (traced.start_bytes, traced.extra_bytes))
    row(setup.name, f"{len(found.table):,}", *sizes, f"{traced.seconds:.0f} s")
    require(traced.extra_bytes <= MOST_EXTRA_BYTES, "it takes over 1 GB above the loaded model")
    setup.weights.release()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--large", default=LARGE_MODEL, metavar="MODEL", help="the model whose memory is measured")
    arguments = parser.parse_args()
    with empty_cache():
        # First, since memory that was freed earlier would be used again without showing.
        if arguments.only != "speed":
            memory(arguments.large)
        if arguments.only != "memory":
            speed()
