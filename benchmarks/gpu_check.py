"""For the first run on a GPU: compare CUDA with the CPU on every family in two dtypes, and time a scan and a slider.

It prints tables to paste into a report. It fails if there is no GPU, or if anything disagrees or breaks.
"""

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks import baselines
from benchmarks.measuring import empty_cache, header, measure, require, row
from benchmarks.scale import random_config, write_random_model
from rasteer_core import Plan, RasteerError, Study
from rasteer_core.analyses.circuit.edge_scores import graph_of
from rasteer_core.analyses.circuit.passes.edges import cut_edges, score_edges
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.explain.prediction import predict
from rasteer_core.analyses.fit.fit import fit
from rasteer_core.analyses.trace.passes.mapping import patch_each_place
from rasteer_core.engine.models import placement
from rasteer_core.engine.models.catalog import DEFAULT_MODEL
from rasteer_core.engine.models.sizes import sizes_of
from rasteer_core.engine.pairing import pair_up
from rasteer_core.intervention import Intervention
from rasteer_core.method.recipe import Recipe
from rasteer_core.study import setup_of
from tests.tiny import CONFIGS, SCALES, small_task, write_model

# Longer than the tiny models' windows.
PROMPT = "print(str(str(42) is are the string(7"
DTYPES = ("float32", "int8")
ALLOWED = 2e-3
_LARGE = "random-7b"
_TIMED = (f"{DEFAULT_MODEL} float32", f"{DEFAULT_MODEL} int8", f"{_LARGE} bfloat16", f"{_LARGE} int8")
_MOVES = 20


def figures_of(study: Study) -> dict[str, np.ndarray]:
    """Some numbers from each kind of result, for a tiny model."""
    setup = setup_of(study)
    heads = len(setup.shape.all_heads())
    plan = Plan(setup.name, SCALES, biases={"))": 0.5})
    explanation = study.explain(PROMPT, plan)
    assert explanation.gradient is not None
    text = "".join(study.generate(PROMPT, plan, max_new_tokens=8).pieces)
    effects = study.effects().table.sort_values("name")
    fitted = fit(setup, Recipe(steps=2)).compute().plan.scales
    biases = fit(setup, Recipe(steps=2, learn="biases")).compute().plan.biases
    inspections = [study.inspect(name, PROMPT, plan) for name in ("L2H1", "L2N3", "MLP2")]
    return _circuit_figures(setup) | {
        "inspection": np.array([[each.direct_effect, each.total_effect] for each in inspections]),
        "ablation": study.ablate(["L1H1"]).table.select_dtypes("number").fillna(0).to_numpy(),
        "biases": np.array([biases.get(answer, 0.0) for answer in setup.task.answers]),
        # A share of a highest logit that is near 0 magnifies rounding, and only those from 0 to 1 are ever used.
        "scan": study.scan().promotion[:, :heads].clip(0, 1),
        "parts": np.hstack([explanation.heads, explanation.neurons]),
        "sensitivity": np.hstack([explanation.gradient.heads, explanation.gradient.neurons]),
        "effects": effects[["direct", "sensitivity"]].to_numpy(float),
        "mechanism": study.mechanism().parts[["separation", "prior", "carries"]].fillna(0).to_numpy(),
        "evaluation": study.evaluate(plan).prompts["margin_after"].to_numpy(),
        "fit": np.array([fitted.get(head.name, 1.0) for head in setup.shape.all_heads()]),
        "perplexity": np.log(study.perplexity(plan, passages=2)["after"].to_numpy()),
        "generation": np.frombuffer(text.encode().ljust(400)[:400], np.uint8).astype(int),
    }


def _circuit_figures(setup: Setup) -> dict[str, np.ndarray]:
    """From the passes themselves, since `circuit` refuses a random model, which follows no counterfactual."""
    try:
        graph = graph_of(setup)
    except RasteerError:  # this family has no circuit of edges
        return {}
    rows = setup.encoded.split("train")
    pairs, _ = pair_up(setup.runner, [replace(row, counterfactual=(*row.prompt[:-2], 7, 9)) for row in rows])
    return {
        "edges": score_edges(setup.runner, graph, pairs, 2),
        "cut edges": cut_edges(setup.runner, graph, pairs, [graph.cutting(range(0, graph.size, 2))]),
        "patching map": patch_each_place(setup.runner, pairs[0]),
    }


def results_on(folder: Path, device: str, dtype: str) -> dict[str, np.ndarray]:
    """A result's key has no device in it, so each device gets an empty cache."""
    with empty_cache():
        return figures_of(Study(folder, small_task(2), device=device, dtype=dtype))


def compare(family: str, folder: Path, device: str) -> list[str]:
    """For each dtype, the largest difference from the CPU, and the result that has it."""
    write_model(folder / family, family)
    cells, agrees = [], True
    for dtype in DTYPES:
        expected, found = (results_on(folder / family, where, dtype) for where in ("cpu", device))
        errors = {name: np.nan_to_num(np.abs(found[name] - expected[name]).max(), nan=np.inf) for name in expected}
        worst = max(errors, key=errors.__getitem__)
        cells.append(f"{errors[worst]:.0e} in {worst}")
        agrees &= errors[worst] <= ALLOWED
    return [*cells, "ok" if agrees else "FAILED"]


def time_model(case: str, folder: Path, device: str) -> list[str]:
    name, dtype = case.split()
    if name == _LARGE:
        try:
            placement.place(name, sizes_of(random_config(name).to_dict()), device, dtype)
        except RasteerError as error:
            return ["", "", "", "", f"skipped: {error}"]
        if not (folder / name).exists():
            write_random_model(name, folder)
    with empty_cache():
        study = Study(folder / name if name == _LARGE else name, device=device, dtype=dtype)
        setup = setup_of(study)
        ask = Ask(setup.task.split("test")[-1].prompt)
        predict(setup, ask).compute()
        scanned = measure(study.scan)
        plans = [scanned.value.rank().top(20, 1.05 + move / _MOVES).changes for move in range(_MOVES)]
        slider = median(measure(predict(setup, ask, Intervention(scales)).compute).seconds for scales in plans)
        dense = f"{_dense_seconds(setup):.1f} s" if dtype == "float32" else ""
        where = f"{setup.weights.arithmetic} arithmetic, {setup.runner.model.device_label}"
        setup.weights.release()
        return [where, f"{scanned.seconds:.1f} s", dense, f"{1000 * slider:.0f} ms", "ok"]


def _dense_seconds(setup: Setup) -> float:
    """Our scan prunes the vocabulary to spare a CPU. This shows whether that still pays."""
    model, task = setup.runner.model, setup.encoded
    plain, items = AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL).to(model.device), task.split("train")
    prompts, answers = [item.prompt for item in items], [task.candidates.index(item.right[0][0]) for item in items]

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


def run(device: str, families: Iterable[str] = CONFIGS, timed: Iterable[str] = _TIMED) -> None:
    print(", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "transformer-lens", "accelerate")))
    with tempfile.TemporaryDirectory() as scratch:
        on: dict[str, Any] = {"folder": Path(scratch), "device": device}
        failed = table(["Largest difference from the CPU", *DTYPES], families, partial(compare, **on))
        failed += table(["Time", "On", "Scan", "Dense scan", "Slider, median"], timed, partial(time_model, **on))
    require(not failed, f"see the rows of {', '.join(failed)}")


def main() -> None:
    try:
        gpus = placement.usable_devices("cuda")
    except RasteerError:
        raise SystemExit(f"Nothing was checked. {placement.why_not_gpu() or 'This machine has no GPU.'}") from None
    print(f"CUDA {torch.version.cuda} on {', '.join(map(torch.cuda.get_device_name, gpus))}")
    run("cuda")


if __name__ == "__main__":
    main()
