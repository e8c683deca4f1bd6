"""How a scan's time and memory grow with a task's rows, sub-tasks and distinct answers: each at ten times the usual."""

import argparse
import subprocess
import sys
import time

from transformers import AutoTokenizer

from benchmarks.measuring import empty_cache, header, measure, row
from rasteer_core import Study
from rasteer_core.engine.models.catalog import DEFAULT_MODEL
from rasteer_core.study import setup_of
from rasteer_core.text.labels import size_label

# Rows, sub-tasks and distinct answers. Where the last two are equal, each sub-task has one answer.
CASES = {"usual": (400, 4, 40), "rows": (4000, 4, 40), "sub-tasks": (400, 40, 40), "answers": (400, 4, 400)}


def run_case(case: str) -> None:
    rows, subtasks, answers = CASES[case]
    tokenizer = AutoTokenizer.from_pretrained(DEFAULT_MODEL)
    words = [word for token in range(2000, 9000) if (word := tokenizer.decode(token))[0] == " " and word[1:].isalpha()]
    task = [{"prompt": f"Say{words[n]}", "answer": words[n % answers], "subtask": n % subtasks} for n in range(rows)]
    study = Study(DEFAULT_MODEL, task)
    setup_of(study).weights.load()
    start = time.process_time()
    ranked = measure(lambda: study.scan().rank())
    sizes = (f"{count:,}" for count in (rows, subtasks, answers, len(ranked.value.components)))
    row(*sizes, f"{time.process_time() - start:.0f} s", size_label(ranked.extra_bytes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", choices=list(CASES))
    if case := parser.parse_args().case:
        with empty_cache():
            run_case(case)
    else:
        header("Rows", "Sub-tasks", "Answers", "Components scored", "CPU time", "Peak above the loaded process")
        for each in CASES:
            subprocess.run([sys.executable, "-m", "benchmarks.task_size", each], check=True)
