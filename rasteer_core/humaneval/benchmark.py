"""HumanEval pass@1 before and after steering. Only the command line and `Study` get here; the web never does."""

from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.steer.generation import MAX_NEW_TOKENS, complete_all
from rasteer_core.engine.progress import stage
from rasteer_core.engine.store.cache import digest
from rasteer_core.errors import RasteerError, require_count
from rasteer_core.humaneval.grading import STOP_SEQUENCES, grade, pass_at_1, trim_completion
from rasteer_core.humaneval.problems import Problem, Sample, load_problems, write_samples
from rasteer_core.humaneval.results import RESULT, HumanEval
from rasteer_core.humaneval.sandbox import sandbox_problem
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.intervals import wilson


@dataclass(frozen=True)
class Completions(Result):
    texts: list[str]


def first_problems(path: str | Path | None, limit: int | None) -> list[Problem]:
    if limit is not None:
        require_count("The limit", limit, 1, 10**6)
    return load_problems(path)[:limit]


def score_samples(problems: list[Problem], runs: dict[str, list[Sample]]) -> HumanEval:
    summary = []
    grades = []
    for run, samples in runs.items():
        with stage(f"Running the {run} samples in the sandbox", len(samples)) as running:
            graded = grade(problems, samples, on_progress=lambda done, _: setattr(running, "done", done))
        share = pass_at_1(graded)
        count = len({each.task_id for each in graded})
        summary.append((run, share, *wilson(share, count), count))
        grades += [{"run": run, **asdict(each)} for each in graded]
    return HumanEval(pd.DataFrame(summary, columns=["run", "pass@1", "low", "high", "problems"]), pd.DataFrame(grades))


def run_humaneval(
    setup: Setup,
    problems: list[Problem],
    intervention: Intervention,
    max_new_tokens: int,
    samples_folder: str | Path | None,
) -> HumanEval:
    require_count("The number of new tokens", max_new_tokens, 1, MAX_NEW_TOKENS)
    settings = {"problems": digest([asdict(problem) for problem in problems]), "max_new_tokens": max_new_tokens}

    def samples(side: Intervention) -> list[Sample]:
        def run() -> Completions:
            prompts = [problem.prompt for problem in problems]
            return Completions(complete_all(setup, prompts, side, max_new_tokens, _has_ended))

        texts = setup.query("completions", settings | side.settings, Completions, run).compute().texts
        return [Sample(problem.task_id, trim_completion(text)) for problem, text in zip(problems, texts, strict=True)]

    runs = {"unsteered": samples(UNSTEERED)} | ({"steered": samples(intervention)} if intervention else {})
    scored = setup.query(RESULT, settings | intervention.settings, HumanEval, lambda: score_samples(problems, runs))
    obstacle = None if scored.stored() else sandbox_problem()
    if samples_folder is not None or obstacle:
        paths = [_write(Path(samples_folder or "."), run, each) for run, each in runs.items()]
        if obstacle:
            raise RasteerError(
                f"{obstacle} Generated code is never run unprotected, so the samples were written to "
                f"{' and '.join(map(str, paths))}. Score each with `rasteer humaneval --samples FILE` on a Linux "
                "machine that has bubblewrap."
            )
    return scored.compute()


def _has_ended(_: str, text: str) -> bool:
    return any(stop in text for stop in STOP_SEQUENCES)


def _write(folder: Path, run: str, samples: list[Sample]) -> Path:
    """The name holds a hash of the contents, so that no other run's samples are overwritten."""
    path = folder / f"humaneval-{run}-{digest([asdict(sample) for sample in samples])[:8]}.jsonl"
    write_samples(path, samples)
    return path
