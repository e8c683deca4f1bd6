"""Score every edge between components, and measure how many it takes to do the task."""

from argparse import ArgumentParser, Namespace

import pandas as pd

from rasteer_core.analyses.circuit.circuit import require_edges
from rasteer_core.analyses.circuit.curve import READABLE
from rasteer_core.analyses.circuit.edge_scores import PROMPTS, STEPS
from rasteer_core.analyses.circuit.words import highlights
from rasteer_core.cli.inputs import study_of
from rasteer_core.cli.output import Output, fields_of
from rasteer_core.text.saving import check_writable

OPTIONS = "model json run task"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--prompts", type=int, default=PROMPTS, metavar="N", help=f"prompts to score on (default {PROMPTS})")
    add("--steps", type=int, default=STEPS, metavar="N", help=f"steps of integrated gradients (default {STEPS})")
    add("--edges", type=int, metavar="N", help=f"how many of the largest edges to list (default {READABLE})")
    add("--figure", metavar="FILE", help="draw the circuit of that many edges, as .pdf, .svg or .png")
    add("--save", metavar="FILE", help="write every score, as JSON for EAP-IG and the MIB benchmark")


def run(arguments: Namespace) -> Output:
    listed = READABLE if arguments.edges is None else arguments.edges
    require_edges(listed)
    for path in filter(None, (arguments.save, arguments.figure)):
        check_writable(path)
    circuit = study_of(arguments).circuit(prompts=arguments.prompts, steps=arguments.steps)
    if arguments.save:
        circuit.save(arguments.save, arguments.edges)
    if arguments.figure:
        circuit.save_graph(arguments.figure, listed)
    edges = circuit.largest(listed)
    curve = circuit.curve.assign(live=[len(circuit.live(size)) for size in circuit.faithfulness])
    fields = fields_of(circuit, "total_edges", "cmd", "faithful_from", "prompts", "held_out", "sentence")
    fields |= {"edges": edges, "curve": curve, "warnings": circuit.notes}
    cmd = "" if circuit.cmd is None else f" CMD, the area between this curve and 1, is {circuit.cmd:.3f}."
    shown: list[str | pd.DataFrame] = [
        f"{circuit.sentence} {highlights(circuit.table)}",
        edges.assign(score=edges["score"].map(_signed), real=edges["real"].map(_signed)),
        f"Faithfulness, by the number of edges that are kept. Live ones lie on a path to the logits.{cmd}",
        curve.set_index(["edges", "live"]).map(_signed).reset_index(),
    ]
    return Output(fields, shown, circuit.notes)


def _signed(value: float) -> str:
    return "" if pd.isna(value) else f"{value:+.3f}"
