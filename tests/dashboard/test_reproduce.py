"""What is shown under Reproduce gives the view, and overwrites nothing."""

import shlex
from pathlib import Path

import pytest

from rasteer_core.analyses.scan.ranking import Scoring
from rasteer_core.dashboard.panels.reproduce import commands, python_code
from rasteer_core.dashboard.state.uploads import keep_upload
from rasteer_core.dashboard.state.view import View
from rasteer_core.study import Study, setup_of


@pytest.mark.slow
def test_an_upload_with_its_options_is_reproduced(tiny, tmp_path, rasteer, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [f"{noun}{ending},{verb}" for noun in "abcdefgh" for ending, verb in (("", "is"), ("s", "are"))]
    Path("mine.csv").write_text("\n".join(["noun,verb", *rows]))
    Path("plan.json").write_text("mine")
    options = {"add_space": True, "columns": {"answer": "verb"}, "template": "The {noun}", "shots": 1}
    study = Study(tiny(), "mine.csv", **options)
    setup, prompt = setup_of(study), setup_of(study).task.split("test")[0].prompt
    view = View(task=keep_upload(setup.task, options), k=3, rank="sensitivity")
    plan = study.effects().top(3, 1.5, by="sensitivity")

    words = shlex.split(commands(setup, view, Scoring(), prompt))
    steered = rasteer(*words[1 : words.index("rasteer", 1)])
    assert (steered["provenance"]["task_fingerprint"], steered["scales"]) == (setup.task.fingerprint, plan.scales)
    assert rasteer(*words[words.index("rasteer", 1) + 1 :])["margin"] == study.explain(prompt, plan).margin
    assert Path("plan.json").read_text() == "mine"

    exec(python_code(setup, view, Scoring(), prompt), {})
    assert study.evaluate(plan, split="dev").table.to_string() in capsys.readouterr().out
