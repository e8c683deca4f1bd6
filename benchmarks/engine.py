"""The scan, evaluation and fit on GPT-2 Small, beside their baselines, with a check that they agree."""

import argparse
import itertools
from typing import Any

import numpy as np
import torch
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoModelForCausalLM

from benchmarks import baselines
from benchmarks.measuring import empty_cache, header, measure, require, row
from rasteer_core import Plan, Scoring, Study
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.steer.evaluation import outcomes, run_split
from rasteer_core.engine.models.model import Model
from rasteer_core.engine.scheduler import SCHEDULER
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.study import setup_of
from rasteer_core.tasks.encoding import EncodedTask
from rasteer_core.text.labels import size_label

SAMPLE = 40
REPEATS = 3
# After the unsteered run, a plan starts at its first layer: on GPT-2 that is 6, 4 and 1 for these three.
EVALUATIONS = [
    ("top 5, with nothing kept", 5, True),
    *((f"top {k}, after the unsteered run", k, False) for k in (5, 10, 20)),
]


def compare(name: str, ours: float, baseline: float) -> None:
    row(name, f"{ours:.1f} s", f"{baseline:.1f} s", f"{baseline / ours:.1f}× faster")


def time_evaluation(setup: Setup, plain: Any, plan: Plan, cold: bool) -> tuple[float, float]:
    tests = setup.encoded.split("test")
    if cold:
        setup.runner.residuals.kept.clear()
    else:
        run_split(setup, UNSTEERED, "test", None)
    ours = measure(lambda: outcomes(setup, Intervention(plan.changes), "test").compute())
    hooked = measure(lambda: baselines.hooked_greedy(plain, [item.prompt for item in tests], plan.changes))
    correct = hooked.value.cpu().numpy() == [item.right[0][0] for item in tests]
    require(bool((correct == ours.value.correct).all()), "the evaluations disagree")
    return ours.seconds, hooked.seconds


def run(with_fit: bool) -> None:
    study = Study()
    setup = setup_of(study)
    model = setup.runner.model
    task = setup.encoded
    # Everything runs on the scheduler's thread, so that neither side is slowed by the other's thread pool.
    SCHEDULER.run(lambda: side_by_side(study, model, task, with_fit))


def side_by_side(study: Study, model: Model, task: EncodedTask, with_fit: bool) -> None:
    setup = setup_of(study)
    scanned = measure(study.scan)
    record = scanned.value

    items = sorted(task.split("train"), key=lambda item: item.prompt)
    prompts = [item.prompt for item in items]
    answers = model.tensor([item.subtask for item in items])
    candidates = model.tensor(task.candidates)
    plain = AutoModelForCausalLM.from_pretrained(setup.name).to(model.device).eval()
    dense = measure(lambda: baselines.dense_scan(plain, prompts, candidates, answers))
    require(sorted(dense.value) == sorted(record.names), "the scans kept different neurons")
    right, promoted = (torch.stack([dense.value[name][i] for name in record.names], 1).cpu().numpy() for i in (0, 1))
    differing = int((right != record.gated).sum() + (promoted != (record.promotion >= baselines.TAU)).sum())
    # A logit within rounding of a threshold may fall on either side of it.
    require(differing <= 1e-5 * promoted.size, f"the scans differ in {differing} decisions")

    bridge = TransformerBridge.boot_transformers(setup.name, device=model.device)
    sample = slice(None, None, len(prompts) // SAMPLE)
    matrix = baselines.lens_matrix(plain).detach()
    runs = measure(lambda: baselines.cached_runs(bridge, matrix, prompts[sample], candidates, answers[sample]))
    heads = runs.value.cpu().numpy()
    require(int((heads != record.gated[sample, : heads.shape[1]]).sum()) <= 1, "run_with_cache gives other scores")

    header("GPT-2 Small, float32", "Ours", "Baseline", "Result")
    whole = runs.seconds * len(prompts) / len(heads)
    compare(f"Cold scan against `run_with_cache` (heads only, timed on {len(heads)} prompts)", scanned.seconds, whole)
    compare("Cold scan against batched forwards and a dense lens", scanned.seconds, dense.seconds)

    scales = itertools.count(1.5, 0.01)  # a new plan each time, so that no result comes from the cache
    for title, top_k, cold in EVALUATIONS:
        times = [time_evaluation(setup, plain, record.rank().top(top_k, next(scales)), cold) for _ in range(REPEATS)]
        fast, slow = np.median(times, 0)
        compare(f"One plan on the 600 test prompts: {title} (median of {REPEATS})", fast, slow)

    before = model.forwards
    study.scan().rank(Scoring("recall", 0.8, 0.7))
    study.evaluate()
    unsteered = model.forwards
    study.scan().rank(Scoring("precision", 0.6, 0.9, gate=False))
    study.evaluate(record.rank().top(5, 1.5))
    require(unsteered > before, "the forward counter does not count")
    row("A new threshold and metric, and a view seen before", f"{model.forwards - unsteered} forwards", "", "")
    sizes = (size_label(scanned.peak_bytes), size_label(scanned.start_bytes), f"{size_label(scanned.extra_bytes)} more")
    row("Peak memory of a scan, against the loaded model's process", *sizes)
    if with_fit:
        fitted = measure(study.fit)
        lowest = min(study.evaluate(fitted.value.plan).after.values())
        ratio = f"{fitted.seconds / dense.seconds:.2f} of the time, for {lowest:.1%} or more on every test sub-task"
        row(
            "Fitting a plan, against the dense scan",
            f"{fitted.seconds:.0f} s",
            f"{dense.seconds:.0f} s",
            ratio,
        )
    print(f"\nScans differ in {differing} of {right.size + promoted.size:,} decisions, on {model.device_label}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-fit", action="store_true")
    with empty_cache():
        run(not parser.parse_args().no_fit)
