"""Write a release's fixtures: `python -m tests.release.record FOLDER`, with that release on the path.

Never run it again for a folder that exists. What a release stored has to keep opening as it was written.
"""

import gzip
import json
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd
from huggingface_hub import constants

from benchmarks.every_analysis import telling_task
from rasteer_core import Plan
from tests.release import surface
from tests.tiny import small_task, write_model

PROBLEM = {
    "task_id": "own/1",
    "prompt": "def f():\n    return 1\n#",
    "entry_point": "f",
    "test": "def check(f):\n    assert f() == 1",
}


def write_inputs():
    rows = [(e.prompt, e.answer, e.subtask, e.split) for e in small_task(4).examples]
    pd.DataFrame(rows, columns=["prompt", "answer", "subtask", "split"]).to_csv("task.csv", index=False)
    verbs = [("key", " is", " are", "cat"), ("cat", " are", " is", "key")]
    choices = [
        (f"The {noun} {n}", right, wrong, f"The {other} {n}", ("even", "odd")[n % 2])
        for n in range(24)
        for noun, right, wrong, other in verbs
    ]
    columns = ["text", "answer", "wrong", "counterfactual", "subtask"]
    pd.DataFrame(choices, columns=columns).to_csv("choices.csv", index=False)
    pairs = [(e.prompt, e.answer, e.counterfactual[0], e.split) for e in telling_task(Path("model")).examples]
    pd.DataFrame(pairs, columns=["prompt", "answer", "counterfactual", "split"]).to_csv("pairs.csv", index=False)
    Plan(surface.MODEL, {"L1H2": 1.5}, biases={"))": 1.25, ")": -0.5}).save("biased.json")
    Path("prompt.txt").write_text("x = 1\nf(g(1")
    Path("problems.jsonl").write_text(json.dumps(PROBLEM) + "\n")
    surface.output_of(f"steer {surface.MODEL} --task task.csv --top-k 4 --scale 2 --no-controls --save top-k.json")
    surface.output_of(f"fit {surface.MODEL} --task task.csv --steps 3 --no-controls --save fitted.json")


def record(target, scratch):
    os.chdir(scratch)
    os.environ["RASTEER_CACHE"] = str(scratch / "cache")
    constants.HF_HUB_CACHE, constants.HF_HUB_OFFLINE = str(scratch / "hub"), True
    surface.install_model(write_model(scratch / "model", "gpt2"), scratch / "hub")
    write_inputs()
    shutil.copytree(scratch, target / "inputs", ignore=shutil.ignore_patterns("cache", "hub", "model"))
    seen = {
        "python": platform.python_version(),
        "signatures": surface.signatures(),
        "flags": {name: surface.flags_of(name) for name in surface.COMMAND_NAMES},
        "results": surface.as_json(surface.cached_results() | surface.second_results() | surface.third_results()),
        "commands": {
            command: surface.output_of(command)
            for command in surface.CACHED_COMMANDS + surface.SECOND_COMMANDS + surface.THIRD_COMMANDS
        },
        "statuses": {command: surface.run(command)[0] for command in surface.REFUSED_COMMANDS},
    }
    surface.output_of(f"warm {surface.MODEL} --task task.csv")
    surface.output_of(f"cache export {surface.MODEL} {target / 'bundle.zip'} --all")
    for name in ("cache", "model"):
        shutil.make_archive(str(target / name), "zip", scratch / name)
    seen["commands"] |= {command: surface.output_of(command) for command in surface.OTHER_COMMANDS}
    text = json.dumps(surface.as_json(seen)).replace(str(scratch), "")
    (target / "seen.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(sys.argv[1]).resolve(), Path(folder))
