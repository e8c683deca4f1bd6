"""All layers' probes against a scan's time, and their memory on 100,000 rows. With --curves, the reproduction table."""

import argparse
from typing import Any

from benchmarks.measuring import Measured, empty_cache, header, measure, require, row, tabulate_rounds
from rasteer_core import Study
from rasteer_core.analyses.probe.passes import probing
from rasteer_core.analyses.probe.readings import readings
from rasteer_core.engine.models.catalog import DEFAULT_MODEL
from rasteer_core.study import setup_of
from rasteer_core.text.labels import size_label

MOST_FOR_A_NETWORK = 0.5
MOST_BYTES = 1_000_000_000
SCAN = "A scan"


def one_round(model: str) -> dict[str, Measured[Any]]:
    """Loading and tokenizing belong to neither side, and nor does drawing the untrained copy's weights."""
    with empty_cache():
        study = Study(model)
        setup = setup_of(study)
        setup.encoded.split("train")
        setup.runner.residuals.kept.clear()
        runs: dict[str, Measured[Any]] = {SCAN: measure(study.scan)}
        runs["The model's probes and controls"] = measure(readings(setup, None).compute)
        with probing.untrained_copy(setup):
            runs["An untrained copy's probes"] = measure(readings(setup, None, untrained=True).compute)
        return runs


def speed(model: str, count: int) -> None:
    shares = tabulate_rounds([one_round(model) for _ in range(count)], SCAN)
    rows = [{"prompt": f"{'f(' * (1 + n % 3)}{n}", "answer": ")" * (1 + n % 3)} for n in range(100_000)]
    with empty_cache():
        setup = setup_of(Study(model, rows))
        setup.weights.load()
        large = measure(readings(setup, None).compute)
    row("The model's probes, on 100,000 rows", f"{large.seconds:.2f} s", "", "", size_label(large.extra_bytes))
    del shares[SCAN]
    require(max(shares.values()) <= MOST_FOR_A_NETWORK, "one network's probes take over half a scan")
    require(large.extra_bytes <= MOST_BYTES, "probes on 100,000 rows take over 1 GB")


def curves(model: str) -> None:
    found = Study(model, "counting").probe()
    header("Read from", "Accuracy, %")
    for label, column in (("Each layer", "accuracy"), ("Each layer, untrained", "untrained")):
        row(label, " ".join(f"{100 * share:.0f}" for share in found.table[column]))
    for name, score in ({f"Layer {found.layer}": found.trained.best} | found.controls).items():
        row(name, f"{100 * score.accuracy:.0f} ({' / '.join(f'{100 * share:.0f}' for share in score.by_class)})")
    print(f"\nFinding: {found.finding}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--curves", action="store_true", help="accuracy by layer on `counting`")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.curves:
        curves(arguments.model)
    else:
        speed(arguments.model, arguments.rounds)
