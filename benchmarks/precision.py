"""What int8 weights save and cost: peak memory, agreement with float32, and time.

Each run has a process of its own, so that its peak is its own. It fails if a target is missed.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measuring import empty_cache, header, require, row
from benchmarks.scale import write_random_model
from rasteer_core import Study
from rasteer_core.analyses.scan.pace import scan_pace
from rasteer_core.study import setup_of
from rasteer_core.tasks.parentheses import paper_template
from rasteer_core.text.labels import size_label

COMPARED = {"gpt2-medium": "openai-community/gpt2-medium", "smollm2-360m": "HuggingFaceTB/SmolLM2-360M"}
CASES = ("gpt2-large", *COMPARED, "random-7b")
_PROMPT = paper_template(3, 123)
_FEW_PROMPTS = 40
# A cell for each column after the case, and whether the target is met.
Row = tuple[str, str, str, str, bool]


def run_here(work: str, model: str, dtype: str) -> dict[str, Any]:
    study = Study(model, device="cpu", dtype=dtype)
    setup = setup_of(study)
    figures: dict[str, Any] = {}
    if work == "explain":
        require(study.explain(_PROMPT).sensitivity is not None, "the explanation has no sensitivity")
    elif work == "explain-and-scan":
        train = setup.task.split("train")
        setup.task = replace(setup.task, examples=tuple(train[:: len(train) // _FEW_PROMPTS][:_FEW_PROMPTS]))
        require(study.explain(_PROMPT).sensitivity is not None, "the explanation has no sensitivity")
        require(len(study.scan().subtask_of) == _FEW_PROMPTS, f"the scan did not have {_FEW_PROMPTS} prompts")
    else:
        figures["estimate"] = scan_pace(setup).compute().seconds
        start = time.perf_counter()
        processor_start = time.process_time()
        scan = study.scan()
        figures["seconds"] = time.perf_counter() - start
        figures["processor_seconds"] = time.process_time() - processor_start
        figures["heads"] = [head.name for head in scan.rank().of_kind("heads")[:10]]
        figures["accuracy"] = float(np.mean(list(study.evaluate().before.values())))
    # macOS counts bytes, and Linux kilobytes.
    figures["peak"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return figures


def run_apart(work: str, model: str, dtype: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.precision", "--run", work, model, dtype]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def rows_of(case: str) -> list[Row]:
    if case == "random-7b":
        with tempfile.TemporaryDirectory() as scratch:
            peak = run_apart("explain-and-scan", str(write_random_model(case, Path(scratch))), "int8")["peak"]
        return [(f"Peak of explain and a scan of {_FEW_PROMPTS}", "", size_label(peak), "Under 11 GB", peak < 11e9)]
    if case == "gpt2-large":
        whole, small = (run_apart("explain", case, dtype)["peak"] for dtype in ("float32", "int8"))
        share = small / whole
        return [("Peak of explain", size_label(whole), f"{size_label(small)}, {share:.0%}", "65%", share <= 0.65)]
    exact, rounded = (run_apart("scan", COMPARED[case], dtype) for dtype in ("float32", "int8"))
    shared = len(set(exact["heads"]) & set(rounded["heads"]))
    is_close = abs(exact["accuracy"] - rounded["accuracy"]) <= 0.05
    ratio = rounded["processor_seconds"] / exact["processor_seconds"]
    times = [f"{run['seconds']:.0f} s, estimated at {run['estimate']:.0f}" for run in (exact, rounded)]
    return [
        ("Top 10 heads in common", "", str(shared), "8", shared >= 8),
        ("Mean accuracy on test", f"{exact['accuracy']:.1%}", f"{rounded['accuracy']:.1%}", "5 points", is_close),
        (
            "A scan's processor time",
            f"{exact['processor_seconds']:.0f} s",
            f"{rounded['processor_seconds']:.0f} s, {ratio:.2f} times",
            "1.5 times",
            ratio <= 1.5,
        ),
        ("A scan's time", times[0], times[1], "", True),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="all of them, by default")
    parser.add_argument("--run", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        with empty_cache():
            print(json.dumps(run_here(*arguments.run)))
        return
    header("Model", "Figure", "float32", "int8", "Target")
    missed = []
    for case in arguments.case or CASES:
        for figure, exact, rounded, target, is_met in rows_of(case):
            row(case, figure, exact, rounded, target)
            if not is_met:
                missed.append(f"{case}, {figure.lower()}")
    require(not missed, f"targets missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
