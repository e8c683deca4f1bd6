"""The read-out's fit against the token biases', and its memory on 100,000 rows."""

import argparse
from statistics import median
from typing import Any

from benchmarks.measuring import Measured, empty_cache, header, measure, require, row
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
    rounds = [{learn: cold_fit(model, task, learn) for learn in ("biases", "readout")} for _ in range(ROUNDS)]
    shares = {learn: [fits[learn].seconds / fits["biases"].seconds for fits in rounds] for learn in rounds[0]}
    header(f"Fit (median of {ROUNDS})", "Time", "Against the biases", "Its range", "Peak above the loaded process")
    for learn, name in {"biases": f"Biases on `{task}`", "readout": "The read-out"}.items():
        seconds = median(fits[learn].seconds for fits in rounds)
        spread = f"{min(shares[learn]):.2f} to {max(shares[learn]):.2f}"
        peak = size_label(max(fits[learn].extra_bytes for fits in rounds))
        row(name, f"{seconds:.1f} s", f"{median(shares[learn]):.2f}", spread, peak)
    large = cold_fit(model, rows, "readout")
    row("The same on 100,000 rows, once", f"{large.seconds:.1f} s", "", "", size_label(large.extra_bytes))
    require(median(shares["readout"]) <= MOST_TIME, "the read-out takes over 1.5 times the biases' time")
    require(large.extra_bytes <= MOST_BYTES, "a read-out on 100,000 rows takes over 1 GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--task", default="mixed")
    run(**vars(parser.parse_args()))
