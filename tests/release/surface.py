"""A user's program: everything that a release offers, called through its public names alone.

`record.py` runs it on a release and keeps what it saw. The tests run it on this tree and compare.
"""

import contextlib
import inspect
import io
import json
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from rasteer_core import Plan, Scoring, Study
from rasteer_core.cli import main

MODEL, REVISION = "someone/released", "f" * 40
PROMPT = "print(str(str(42"
_ON_TASK = f"{MODEL} --task task.csv"

# These need nothing but stored results, once they have been run.
CACHED_COMMANDS = [
    f"scan {_ON_TASK} --csv scan.csv",
    f"scan {_ON_TASK} --metric recall --threshold 0.5 --tau 0.6 --no-gate",
    f"scan {_ON_TASK} --no-bos --seed 1 --add-space --device cpu --dtype float32",
    f"steer {_ON_TASK} --top-k 3 --scale 1.5 --kind both --split dev --no-controls --save saved.json",
    f"steer {_ON_TASK} --plan top-k.json",
    f"explain {_ON_TASK} --prompt '{PROMPT}'",
    f"explain {_ON_TASK} --prompt-file prompt.txt --expect ')' --plan top-k.json",
    f"generate {MODEL} --prompt 'f(1' --plan top-k.json --max-new-tokens 3 --guard",
    f"sweep {_ON_TASK} --ranking recall --top-k 2,4 --scale 2 --kind heads --quick",
    f"experiment restricted {_ON_TASK} --plan top-k.json --quick",
    f"experiment mean-output {_ON_TASK} --quick",
    f"fit {_ON_TASK} --steps 2 --max-heads 3 --save refitted.json --no-controls",
    f"humaneval {MODEL} --problems problems.jsonl --limit 1 --max-new-tokens 1 --plan top-k.json",
]
_ON_CHOICES = f"{MODEL} --task choices.csv --columns prompt=text --template 'x {{text}}' --shots 1"
# What dddee43 added. The release before it has no record of these.
SECOND_COMMANDS = [
    f"effects {_ON_CHOICES} --prompts 6 --csv effects.csv",
    f"steer {_ON_CHOICES} --ranking patching --top-k 2 --scale 1.5",
    f"explain {_ON_TASK} --prompt '{PROMPT}' --expect '))' --against ')'",
    f"inspect {MODEL} L1H2 --task task.csv --prompt '{PROMPT}' --expect '))' --plan top-k.json",
    f"inspect {MODEL} L1N7 --task task.csv --prompt '{PROMPT}' --expect '))'",
    f"fit {_ON_TASK} --steps 2 --max-cost 2% --save cheap.json --no-controls",
    f"experiment verdicts {_ON_TASK} --quick",
    f"experiment as-published {_ON_TASK} --quick",
    f"experiment circuit {_ON_CHOICES} --quick",
    f"demo {_ON_TASK} --out demo.html --prompt '{PROMPT}'",
]
_ON_PAIRS = f"{MODEL} --task pairs.csv"
# What 8de2dd9 added.
THIRD_COMMANDS = [
    f"mechanism {_ON_TASK}",
    f"mechanism {_ON_PAIRS} --answers ')' '))' --plan biased.json",
    f"inspect {MODEL} L1H2 --task task.csv",
    f"inspect {MODEL} MLP1 --task task.csv --prompt '{PROMPT}'",
    f"circuit {_ON_PAIRS} --prompts 4 --steps 2",
    f"ablate {MODEL} L1H1 L2N3 --task pairs.csv",
    f"ablate {MODEL} L1H1 --task pairs.csv --with counterfactual --keep",
    f"steer {_ON_TASK} --plan biased.json --split all",
    f"explain {_ON_TASK} --prompt '{PROMPT}' --plan biased.json",
    f"fit {_ON_TASK} --steps 2 --learn both --save both.json --no-controls",
]
OTHER_COMMANDS = [
    f"export {MODEL} --plan top-k.json --out baked",
    f"warm {_ON_TASK}",
    "cache info",
    f"cache export {MODEL} again.zip",
    "cache import again.zip",
    f"cache clear {MODEL}",
]
REFUSED_COMMANDS = [
    f"scan {MODEL} --task absent.csv",
    f"scan {_ON_TASK} --tau 0.1",
    f"steer {_ON_TASK} --top-k 3",
    f"explain {MODEL}",
    "no-such-command",
]
COMMAND_NAMES = [
    *("app", "scan", "steer", "explain", "sweep", "experiment", "humaneval", "fit", "generate", "report", "export"),
    *("warm", "cache info", "cache clear", "cache export", "cache import", "effects", "inspect", "demo"),
    *("mechanism", "circuit", "ablate"),
]


def install_model(folder, hub_cache):
    """Put a model folder where the hub's client keeps its downloads."""
    repository = Path(hub_cache) / f"models--{MODEL.replace('/', '--')}"
    shutil.copytree(folder, repository / "snapshots" / REVISION)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(REVISION)


def run(command):
    out = io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(io.StringIO()) as errors:
        try:
            status = main(shlex.split(command))
        except SystemExit as stop:
            status = stop.code
    return status, out.getvalue(), errors.getvalue()


def output_of(command):
    status, out, errors = run(f"{command} --json")
    assert status == 0, errors
    return json.loads(out)


def flags_of(name):
    return sorted(set(re.findall(r"--[a-z][a-z-]+", run(f"{name} --help")[1].split("\n\n")[0])))


def parameters_of(function):
    return [[p.name, p.kind.name, repr(p.default)] for p in inspect.signature(function).parameters.values()]


def public_names(value):
    return [name for name in dir(value) if not name.startswith("_")]


def signatures():
    ranked = Study(MODEL, "task.csv").scan()
    found = {kind.__name__: parameters_of(kind) for kind in (Study, Plan, Scoring)}
    owners = {"Study": Study, "Plan": Plan, "scan": ranked, "ranking": ranked.rank()}
    owners["effects"] = Study(MODEL, "task.csv").effects(prompts=4)
    for title, owner in owners.items():
        members = {name: getattr(owner, name) for name in public_names(owner)}
        found |= {f"{title}.{name}": parameters_of(each) for name, each in members.items() if inspect.isroutine(each)}
    return found


def cached_results():
    study, plan = Study(MODEL, "task.csv"), Plan.load("top-k.json")
    return {
        "plan": plan,
        "fitted plan": Plan.load("fitted.json"),
        "scoring": Scoring("recall", 0.5, 0.6, False),
        "scan": study.scan(),
        "ranking": study.scan().rank(),
        "top": study.scan().rank(Scoring(gate=False)).top(4, 1.2, "both"),
        "evaluate": study.evaluate(plan, split="dev"),
        "random_control": study.random_control(plan, split="dev", draws=2),
        "perplexity": study.perplexity(plan, passages=2),
        "explain": study.explain(PROMPT, plan, expect="))", scoring=Scoring()),
        "best_plan": study.best_plan(kind="heads", quick=True),
        "fit": study.fit(steps=2, max_heads=3),
        "generate": study.generate(PROMPT, plan, max_new_tokens=3, guard=False, on_step=lambda _: None),
        "sweep": study.sweep("bottom", top_k=[3], scale=1.5, kind="heads", quick=True),
        "experiment": study.experiment("threshold", quick=True),
        "humaneval": study.humaneval(plan, problems="problems.jsonl", limit=1, max_new_tokens=1),
    }


def _choices():
    return Study(MODEL, "choices.csv", columns={"prompt": "text"})


def second_results():
    """What dddee43 added."""
    study, plan = Study(MODEL, "task.csv"), Plan.load("top-k.json")
    choices = _choices()
    return {
        "effects": choices.effects(),
        "top by effect": choices.effects().top(2, 1.5, "heads", "direct"),
        "forced choice": choices.evaluate(plan),
        "explain a row": choices.explain("The key 1"),
        "inspect": study.inspect("L2H1", PROMPT, plan, expect="))", against=")"),
    }


def third_results():
    """What 8de2dd9 added, as far as its docs name it."""
    study = Study(MODEL, "pairs.csv")
    plan = Plan.load("biased.json")
    shown = {
        "mechanism": study.mechanism(plan, answers=[")", "))"]),
        "tuning": study.inspect("L2H1"),
        "circuit": study.circuit(prompts=4, steps=2),
        "ablate": study.ablate(["L1H1"], replacement="zero"),
        "token_biases": study.token_biases(),
    }
    results = {name: {"sentence": result.sentence, "table": result.table} for name, result in shown.items()}
    return results | {"plan with biases": plan, "early_closes": study.early_closes(plan)}


def as_json(value, like=...):
    """An object as its public attributes, all the way down. With `like`, only those that it has too."""

    def inner(item, name):
        return as_json(item, like if like is ... else like.get(name) if isinstance(like, dict) else None)

    if isinstance(value, pd.DataFrame):
        return {str(name): as_json(column.tolist()) for name, column in value.items()}
    if isinstance(value, np.ndarray) and value.size > 200:
        return {"shape": list(value.shape), "mean": float(value.mean()), "spread": float(value.std())}
    if isinstance(value, np.ndarray | np.generic):
        return as_json(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): inner(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item, like[0] if isinstance(like, list) and like else like) for item in value]
    if isinstance(value, float):
        return round(value, 6) if np.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    members = {name: getattr(value, name) for name in public_names(value) if like is ... or name in (like or ())}
    return {name: "a method" if callable(each) else inner(each, name) for name, each in members.items()}
