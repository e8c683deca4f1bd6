"""The read-out's fit against the token biases', and its memory on 100,000 rows."""

import argparse
from typing import Any

from benchmarks.measuring import Measured, empty_cache, measure, require, row, tabulate_rounds
from rasteer_core import Study
from rasteer_core.engine.models.catalog import DEFAULT_MODEL
from rasteer_core.study import setup_of
from rasteer_core.text.labels import size_label

ROUNDS = 3
MOST_TIME = 1.5
MOST_BYTES = 1_000_000_000


def cold_fit(model: str, task: Any, learn: str) -> Measured[Any]:
    """Loading and tokenizing belong to neither side."""
    with empty_cache():
        study = Study(model, task)
        setup_of(study).encoded.split("train")
        return measure(lambda: study.fit(learn=learn))


def run(model: str, task: str) -> None:
    rows = [{"prompt": f"{'f(' * (1 + n % 3)}{n}", "answer": ")" * (1 + n % 3)} for n in range(100_000)]
    biases, readout = f"Biases on `{task}`", "The read-out"
    rounds = [
        {biases: cold_fit(model, task, "biases"), readout: cold_fit(model, task, "readout")} for _ in range(ROUNDS)
    ]
    shares = tabulate_rounds(rounds, biases)
    large = cold_fit(model, rows, "readout")
    row("The same on 100,000 rows, once", f"{large.seconds:.2f} s", "", "", size_label(large.extra_bytes))
    require(shares[readout] <= MOST_TIME, "the read-out takes over 1.5 times the biases' time")
    require(large.extra_bytes <= MOST_BYTES, "a read-out on 100,000 rows takes over 1 GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--task", default="mixed")
    run(**vars(parser.parse_args()))
