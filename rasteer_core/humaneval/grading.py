"""Grades completions against HumanEval's checks."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import fmean

from rasteer_core.errors import RasteerError
from rasteer_core.humaneval.problems import Problem, Sample
from rasteer_core.humaneval.sandbox import run_sandboxed, sandbox_problem

# Each begins a new top-level statement, so the function's body has ended.
STOP_SEQUENCES = ("\nclass", "\ndef", "\n#", "\nif", "\nprint")
MAX_WORKERS = 4


@dataclass(frozen=True)
class Grade:
    task_id: str
    passed: bool
    reason: str


def trim_completion(text: str) -> str:
    """Cut generated text at its earliest stop sequence."""
    return text[: min((text.index(stop) for stop in STOP_SEQUENCES if stop in text), default=len(text))]


def grade(
    problems: Iterable[Problem],
    samples: Iterable[Sample],
    *,
    on_progress: Callable[[int, int], None] | None = None,
) -> list[Grade]:
    """One grade for each sample, in order. `on_progress(done, total)` runs in the caller's thread."""
    by_id = {problem.task_id: problem for problem in problems}
    samples = list(samples)
    for sample in samples:
        if sample.task_id not in by_id:
            raise RasteerError(
                f"A sample has the task_id {sample.task_id!r}, which is not among the {len(by_id)} problems. "
                "Correct it, or pass the problems that the samples were made for with --problems FILE."
            )
    if reason := sandbox_problem():
        raise RasteerError(
            f"{reason} Generated code is never run unprotected: "
            "score it with --samples FILE on a machine where bubblewrap works."
        )

    def run(sample: Sample) -> Grade:
        problem = by_id[sample.task_id]
        source = f"{problem.prompt}{sample.completion}\n{problem.test}\ncheck({problem.entry_point})\n"
        outcome = run_sandboxed(source)
        return Grade(sample.task_id, outcome.finished, "passed" if outcome.finished else outcome.reason)

    # The time limit is by the clock, so programs must not compete for a core.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    pool = ThreadPoolExecutor(min(MAX_WORKERS, cores))
    grades = []
    try:
        for result in pool.map(run, samples):
            grades.append(result)
            if on_progress:
                on_progress(len(grades), len(samples))
    finally:
        pool.shutdown(cancel_futures=True)  # An interrupt must not wait for the whole queue.
    return grades


def pass_at_1(grades: Iterable[Grade]) -> float:
    """The mean over problems of the share of that problem's samples that pass."""
    passes: defaultdict[str, list[bool]] = defaultdict(list)
    for result in grades:
        passes[result.task_id].append(result.passed)
    if not passes:
        raise RasteerError("There are no grades to average. Give at least one sample.")
    return fmean(map(fmean, passes.values()))
