"""Every JSON field that the commands page names is there."""

import re
from collections import defaultdict
from pathlib import Path

import pytest

from rasteer_core.experiments.definitions import baselines
from rasteer_core.experiments.definitions.fixes import METHODS
from tests.small import shrink_tasks, shrink_warming
from tests.tiny import PROMPT

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "commands.md").read_text(encoding="utf-8")
TABLE = PAGE.split("| Command | Fields |\n|---|---|\n")[1].split("\n\n")[0]
ROWS = [row.split(" | ", 1) for row in TABLE.splitlines()]
# In that table, a field is in code type and a value is in quotes too.
FIELDS = defaultdict(set)
for names, fields in ROWS:
    for name in re.findall(r"`(\w+)`", names):
        FIELDS[name].update(re.findall(r"`([\w@]+)`", fields))
FORCED = ["--task", "choices.jsonl"]
RUNS = {
    "effects": [["--prompts", 4]],
    "steer": [["--top-k", 2, "--scale", 2]],
    "fit": [["--steps", 1, "--save", "fitted.json"]],
    "explain": [["--prompt", PROMPT]],
    "inspect": [["L1H1", "--prompt", PROMPT], ["L1H1", "--by", "subtask"]],
    "mechanism": [["--task", "counting"]],
    "probe": [["--task", "counting"]],
    "sweep": [["--top-k", 2, "--scale", 2, *FORCED]],
    "experiment": [["--quick"]],
    "report": [["--quick", "--out", "report"]],
    "demo": [["--out", "demo.html", "--prompt", "f(1"]],
}
WITHOUT_TASK = {
    "generate": ["--prompt", PROMPT, "--max-new-tokens", 1],
    "humaneval": ["--problems", "problems.jsonl", "--max-new-tokens", 1],
    "export": ["--plan", "plan.json", "--out", "baked"],
}


def keys_in(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys_in, value.values()))
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


def test_every_command_has_its_fields_on_the_page():
    commands = {path.stem for path in (DOCS.parent / "rasteer_core/cli/commands").glob("[a-z]*.py")}
    linked = re.findall(r"\[`(\w+)[\w ]*`\]\(\w+\.md", PAGE)
    assert commands - {*FIELDS, *linked} == {"app"}, "give it a row in the table of docs/commands.md"


def marks_of(command):
    return [pytest.mark.slow, *([pytest.mark.sandbox] if command == "humaneval" else [])]


@pytest.mark.parametrize("command", [pytest.param(name, marks=marks_of(name)) for name in FIELDS if name != "report"])
def test_a_command_has_the_fields_that_the_page_names(
    command, rasteer, tiny, task_file, problems, small_grids, monkeypatch
):
    monkeypatch.chdir(task_file.parent)
    shrink_tasks(monkeypatch)
    shrink_warming(monkeypatch)
    Path("choices.jsonl").write_text(task_file.read_text().replace('"answer"', '"wrong": "x", "answer"'))
    Path("plan.json").write_text(f'{{"format": 1, "model": "{tiny()}", "scales": {{"L0H0": 2}}}}')
    start = [command, *(["restricted"] if command == "experiment" else []), tiny()]
    runs = (
        [WITHOUT_TASK[command]]
        if command in WITHOUT_TASK
        else [["--task", task_file, *run] for run in RUNS.get(command, [[]])]
    )
    present = set().union(*(keys_in(rasteer(*start, *run)) for run in runs))
    assert set(FIELDS[command]) <= present


@pytest.mark.slow
def test_the_details_that_the_page_names_are_there(rasteer, tiny, task_file, small_grids, monkeypatch):
    monkeypatch.setattr(baselines, "METHODS", {name: METHODS[name] for name in ("unsteered", "token biases")})
    page = (DOCS / "experiments.md").read_text(encoding="utf-8")
    promised = re.findall(r"^\| `([\w-]+)` \|.*`details\.(\w+)`", page, re.MULTILINE)
    assert promised
    for name, detail in promised:
        assert rasteer("experiment", name, tiny(), "--task", task_file, "--quick", "--threshold", 0.2)["details"][
            detail
        ]
