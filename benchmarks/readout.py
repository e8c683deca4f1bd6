"""The read-out's fit against the token biases', and its memory on 100,000 rows."""

import argparse
from typing import Any

from benchmarks.measuring import Measured, empty_cache, header, measure, require, row
from rasteer_core import Study
from rasteer_core.engine.models.catalog import DEFAULT_MODEL
from rasteer_core.study import setup_of
from rasteer_core.text.labels import size_label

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
    biases = cold_fit(model, task, "biases")
    readout = cold_fit(model, task, "readout")
    large = cold_fit(model, rows, "readout")
    header("Fit", "Time", "Against the biases", "Peak above the loaded process")
    for name, fit in {
        f"Biases on `{task}`": biases,
        "The read-out": readout,
        "The same on 100,000 rows": large,
    }.items():
        row(name, f"{fit.seconds:.1f} s", f"{fit.seconds / biases.seconds:.2f}", size_label(fit.extra_bytes))
    require(readout.seconds <= MOST_TIME * biases.seconds, "the read-out takes over 1.5 times the biases' time")
    require(large.extra_bytes <= MOST_BYTES, "a read-out on 100,000 rows takes over 1 GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--task", default="mixed")
    run(**vars(parser.parse_args()))
