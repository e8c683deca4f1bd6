"""For the first run on a GPU: compare every analysis with the CPU's, and time a scan and a slider.

It needs no network. It prints tables to paste into a report, and fails if there is no GPU, or if anything disagrees.
"""

import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks import baselines
from benchmarks.every_analysis import ANALYSES, contents_of, gaps, numbers_of, telling_task
from benchmarks.measuring import empty_cache, header, measure, require, row
from benchmarks.scale import write_random_model
from rasteer_core import RasteerError, Scoring, Study
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.explain.prediction import predict
from rasteer_core.analyses.steer.search import effort_of
from rasteer_core.engine.models import hub, placement
from rasteer_core.engine.models.catalog import DEFAULT_MODEL
from rasteer_core.engine.models.facts import ModelWarning
from rasteer_core.experiments.definitions.fixes import METHODS
from rasteer_core.experiments.trial import Trial
from rasteer_core.intervention import Intervention
from rasteer_core.study import setup_of
from rasteer_core.tasks.task import Task
from tests.tiny import CONFIGS, REPRESENTATIVE, make_tokenizer, write_model

Calls = dict[str, Callable[[Study], Any]]


def _chosen_by(method: str, study: Study) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        fix = METHODS[method](Trial(setup_of(study), effort_of(quick=True), Scoring()), Path(scratch))
    return {"numbers": fix.numbers, "intervention": fix.intervention}


ALLOWED = 2e-3
# Those that differ by family: between them they read, change and differentiate every kind of activation.
BY_FAMILY: Calls = {
    name: call
    for name, call in ANALYSES.items()
    if name.startswith(("scan", "explain", "circuit", "trace", "generate"))
}
# Those with passes of their own. Of `baselines`, which is long, only the two methods that have any.
EXPERIMENT_NAMES = ("circuit", "circuit-by-position", "as-published", "mean-output", "random-network")
EXPERIMENTS: Calls = {
    **{name: partial(Study.experiment, name=name, quick=True) for name in EXPERIMENT_NAMES},
    **{name: partial(_chosen_by, name) for name in ("steering vector", "LoRA")},
}
_LARGE = "random-1.5b"
_TIMED = (f"{DEFAULT_MODEL} float32", f"{_LARGE} bfloat16", f"{_LARGE} int8")
# No timing starts after this, so that the whole check ends within eight minutes.
_LAST_START_SECONDS = 330
_MOVES = 20


class Case(NamedTuple):
    family: str
    dtype: str
    calls: Calls


CASES = {
    **{f"{family} float32, every analysis": Case(family, "float32", ANALYSES) for family in REPRESENTATIVE},
    "llama int8, every analysis": Case("llama", "int8", ANALYSES),
    "gpt2 float32, experiments": Case("gpt2", "float32", EXPERIMENTS),
    **{f"{family} int8": Case(family, "int8", BY_FAMILY) for family in CONFIGS if family != "llama"},
}


def results_on(folder: Path, task: Task, device: str, dtype: str, calls: Calls) -> dict[str, np.ndarray]:
    """Every number by its analysis and path. A result's key has no device in it, so each run gets an empty cache."""
    found: dict[str, np.ndarray] = {}
    with empty_cache(), warnings.catch_warnings(action="ignore", category=ModelWarning):
        study = Study(folder, task, device=device, dtype=dtype)  # type: ignore[arg-type]
        assert setup_of(study).runner.model.device.type == device
        for name, call in calls.items():
            try:
                result = call(study)
            except RasteerError as refusal:  # some families have no circuit of edges, on any device
                result = {"refused": str(refusal)}
            except Exception as error:
                raise RuntimeError(f"{name} raised {type(error).__name__}: {error}") from error
            found |= {name + path: values for path, values in (numbers_of(result) or contents_of(result)).items()}
    return found


def compare(case: Case, folder: Path) -> list[str]:
    """The largest difference from the CPU, and where it is."""
    model = write_model(folder / case.family, case.family)
    task = telling_task(model)
    expected = results_on(model, task, "cpu", case.dtype, case.calls)
    apart = gaps(results_on(model, task, "cuda", case.dtype, case.calls), expected)
    worst = max(apart, key=apart.__getitem__)
    return [f"{apart[worst]:.0e} in {worst}", "ok" if apart[worst] <= ALLOWED else "FAILED"]


def time_model(case: str, folder: Path, last_start: float) -> list[str]:
    name, dtype = case.split()
    if time.monotonic() > last_start:
        return ["", "", "", "", "skipped: no time is left"]
    if name == _LARGE and not (folder / name).exists():
        write_random_model(name, folder, make_tokenizer())
    if name != _LARGE and not hub.is_complete(hub.downloaded_folder(name) or folder):
        return ["", "", "", "", "skipped: it is not on this machine"]
    with empty_cache():
        study = Study(folder / name if name == _LARGE else name, device="cuda", dtype=dtype)
        setup = setup_of(study)
        ask = Ask(setup.task.split("test")[-1].prompt)
        predict(setup, ask).compute()
        scanned = measure(study.scan)
        plans = [scanned.value.rank().top(20, 1.05 + move / _MOVES).changes for move in range(_MOVES)]
        slider = median(measure(predict(setup, ask, Intervention(scales)).compute).seconds for scales in plans)
        dense = f"{_dense_seconds(setup):.1f} s" if name == DEFAULT_MODEL else ""
        where = f"{setup.weights.arithmetic} arithmetic, {setup.runner.model.device_label}"
        setup.weights.release()
        return [where, f"{scanned.seconds:.1f} s", dense, f"{1000 * slider:.0f} ms", "ok"]


def _dense_seconds(setup: Setup) -> float:
    """Our scan prunes the vocabulary to spare a CPU. This shows whether that still pays."""
    model = setup.runner.model
    task = setup.encoded
    plain = AutoModelForCausalLM.from_pretrained(setup.weights.folder()).to(model.device)
    prompts = [item.prompt for item in task.split("train")]
    answers = [task.candidates.index(item.right[0][0]) for item in task.split("train")]

    def run() -> None:
        found = baselines.dense_scan(plain, prompts, model.tensor(task.candidates), model.tensor(answers))
        list(found.values())[-1][0].cpu()  # waits for the GPU

    return measure(run).seconds


def table(columns: Iterable[str], names: Iterable[str], cells_of: Callable[[str], list[str]]) -> list[str]:
    """Print a row for each name, going on past any that breaks, and return those that failed."""
    header(*(columns := [*columns, "Result"]))
    failed = []
    for name in names:
        try:
            cells = cells_of(name)
        except Exception as error:  # what broke is the report
            cells = [*[""] * (len(columns) - 2), f"FAILED: {type(error).__name__}: {' '.join(str(error).split())}"]
        row(name, *cells)
        failed += [name] * cells[-1].startswith("FAILED")
    return failed


def run(cases: Iterable[str] = CASES, timed: Iterable[str] = _TIMED) -> None:
    last_start = time.monotonic() + _LAST_START_SECONDS
    print(", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "transformer-lens", "accelerate")))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        failed = table(["Case", "Largest difference from the CPU"], cases, lambda name: compare(CASES[name], folder))
        columns = ["Time", "On", "Scan", "Dense scan", "Slider, median"]
        failed += table(columns, timed, lambda name: time_model(name, folder, last_start))
    require(not failed, f"see the rows of {'; '.join(failed)}")


def main() -> None:
    try:
        gpus = placement.usable_devices("cuda")
    except RasteerError:
        raise SystemExit(f"Nothing was checked. {placement.why_not_gpu() or 'This machine has no GPU.'}") from None
    print(f"CUDA {torch.version.cuda} on {', '.join(map(torch.cuda.get_device_name, gpus))}")
    run()


if __name__ == "__main__":
    main()
