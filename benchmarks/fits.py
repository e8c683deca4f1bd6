"""Fits over several seeds: test accuracy, and the rise in perplexity on the built-in text and on files of any other."""

import argparse
import math
import random
import time
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.measuring import header, row
from rasteer_core import Study
from rasteer_core.analyses.fit.rivals import closings
from rasteer_core.analyses.steer.controls import WINDOW_TOKENS, WINDOWS
from rasteer_core.analyses.steer.evaluation import Outcomes, outcomes
from rasteer_core.engine.models.catalog import DEFAULT_MODEL
from rasteer_core.engine.predicting import mean_loss
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.study import setup_of
from rasteer_core.tasks.corpus import GENRES, cut_passages, passages, read_source
from rasteer_core.tasks.registry import DEFAULT_TASK


def _by_subtask(run: Outcomes) -> str:
    return " / ".join(f"{round(100 * share, 1):g}" for share in run.accuracy.values()) + f", mean {run.mean:.1%}"


def run(model: str, task: str, tests: list[str], seeds: list[int], files: list[Path], **recipe: Any) -> None:
    texts = {genre: list(passages(genre, "test")) for genre in GENRES}
    for file in files:
        texts[file.stem] = cut_passages(read_source(file))
        random.Random(0).shuffle(texts[file.stem])
    runner = setup_of(Study(model)).runner

    @cache
    def loss(name: str, plan: Intervention) -> float:
        windows = [runner.model.tokenizer.encode(text, bos=True)[:WINDOW_TOKENS] for text in texts[name][:WINDOWS]]
        return mean_loss(runner, windows, plan)

    tests = tests or [task]
    header("Seed", "Heads", "Rounds", "CPU time", *tests, *texts, "Early closes", "The fit's own report")
    for seed in seeds:
        study = Study(model, task, seed=seed)
        start = time.process_time()
        found = study.fit(**recipe)
        seconds = time.process_time() - start
        plan = found.intervention
        runs = [outcomes(setup_of(Study(model, name, seed=seed)), plan, "test").compute() for name in tests]
        accuracies = [f"{_by_subtask(run)} ({run.among_candidates().mean:.1%} among the candidates)" for run in runs]
        rises = [f"{math.expm1(loss(name, plan) - loss(name, UNSTEERED)):+.1%}" for name in texts]
        early = f"{closings(setup_of(Study(model)), plan).compute().closes.mean():.1%}"
        sizes = map(str, (seed, len(found.scales), len(found.curve)))
        row(*sizes, f"{seconds:.0f} s", *accuracies, *rises, early, f"{found.sentence} {found.biases or ''}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--task", default=DEFAULT_TASK)
    parser.add_argument("--tests", nargs="+", default=[], metavar="TASK", help="what to test on, if not the task")
    parser.add_argument("--learn", default="scales")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--max-heads", type=int)
    parser.add_argument("--max-cost", type=float, default=0.05)
    parser.add_argument("--texts", type=Path, nargs="+", default=[], dest="files", metavar="FILE")
    run(**vars(parser.parse_args()))
