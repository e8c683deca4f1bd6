"""An exported file holds nothing of the user's that was not asked for, and all that a class needs."""

import io
import json
import shutil
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from benchmarks.every_analysis import ANALYSES, PROMPT, contents_of, differences, telling_task
from rasteer_core import Plan, Study
from rasteer_core.analyses.common.setup import Result
from rasteer_core.cli import main
from rasteer_core.engine.store.cache import open_store
from rasteer_core.study import setup_of
from rasteer_core.tasks import registry
from rasteer_core.teaching import sharing, warming
from rasteer_core.teaching.lesson import whole_lesson
from tests.small import shrink_warming
from tests.tiny import edit_json, write_adapter

SECRET = "zebra"


def bytes_in(bundle):
    """Each entry is itself a compressed zip."""
    with zipfile.ZipFile(bundle) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return b"".join(bytes_in(io.BytesIO(data)) if name.endswith(".npz") else data for name, data in members.items())


@pytest.fixture
def folder(tiny, tmp_path):
    folder = shutil.copytree(tiny(), tmp_path / f"{SECRET}-home" / "model")
    edit_json(folder / "config.json", _name_or_path=f"/{SECRET}-runs/first")
    (folder / "chat_template.jinja").write_text(f"You work for {SECRET}. {{{{ messages }}}}")
    return folder


@pytest.fixture
def built_in(tiny, monkeypatch):
    """Every built-in task is the small one, on which every analysis runs."""
    task = telling_task(tiny())
    monkeypatch.setattr(registry, "_built_in", lambda name, seed: replace(task, name=name))
    return task


@pytest.fixture
def on_a_laptop(rasteer, tmp_path, monkeypatch):
    def imported(*options):
        monkeypatch.setenv("RASTEER_CACHE", str(tmp_path / "laptop"))
        return rasteer("cache", "import", tmp_path / "out.zip", *options)["model"]

    return imported


@dataclass(frozen=True)
class Future(Result):
    text: str


@pytest.mark.slow
def test_no_planted_secret_is_written_unless_asked_for(folder, built_in, rasteer, tmp_path):
    study = Study(folder)
    study.scan()
    study.explain(built_in.examples[0].prompt)
    study.explain(f"f({SECRET}")
    study.explain("f([g(1", expect=SECRET)
    study.explain("f([g(1", against=SECRET)
    study.inspect("L1H1", f"f({SECRET}")
    study.generate(f"f({SECRET}", max_new_tokens=1)
    study.evaluate(Plan(str(folder), biases={"Z": 1.0}), split="dev")
    study.evaluate(Plan(str(folder), readout={"Z": [0.1] * 32}), split="dev")
    for settings in ({"text": SECRET}, {"rows": [{SECRET: 1}]}, {"file": "0123456789abcdef"}):
        setup_of(study).query("future", settings, Future, lambda: Future(SECRET)).compute()
    rows = [{"x": f"{SECRET}({n}", "answer": "ab"[n % 2], "size": f"{SECRET}{n % 3}"} for n in range(24)]
    own = tmp_path / "own.jsonl"
    own.write_text("\n".join(map(json.dumps, rows)))
    twin = replace(built_in, name="parentheses")
    relabelled = replace(twin, examples=tuple(replace(e, factors=((SECRET, len(e.answer)),)) for e in twin.examples))
    renamed = replace(twin, examples=tuple(replace(e, prompt=SECRET + e.prompt) for e in twin.examples))
    for other in (Study(folder, own, template="{x}"), Study(folder, relabelled), Study(folder, renamed)):
        other.mechanism()
        other.explain("f([g(1")

    def export(*options):
        return rasteer("cache", "export", folder, tmp_path / "out.zip", *options), bytes_in(tmp_path / "out.zip")

    listed, written = export()
    for private in (SECRET, "own.jsonl", '"Z"', str(tmp_path), str(Path.home()) + "/"):
        assert private.encode() not in written
    assert listed["model"] == "folder:model"
    assert listed["prompts"] == sorted([built_in.examples[0].prompt, "f([g(1"])
    assert [(row["written"] > 0, row["left_out"] > 0) for row in listed["tasks"]] == [(True, True), (False, True)]

    listed, written = export("--task", own, "--template", "{x}")
    assert f"{SECRET}1".encode() in written and listed["tasks"][1]["written"] > 0
    assert f"f({SECRET}".encode() not in written and str(tmp_path).encode() not in written

    listed, written = export("--all")
    assert f"f({SECRET}" in listed["prompts"] and str(folder).encode() in written
    assert not any(row["left_out"] for row in listed["tasks"])


@pytest.mark.slow
def test_every_analysis_and_the_lesson_open_from_the_file_with_no_weights(
    folder, built_in, small_grids, rasteer, on_a_laptop, tmp_path, monkeypatch
):
    monkeypatch.setattr(sharing, "EXAMPLE_PROMPTS", (PROMPT,))
    shrink_warming(monkeypatch)
    stored = {name: call for name, call in ANALYSES.items() if name not in ("export", "activations")}
    study = Study(folder)
    study.warm()
    expected = {name: contents_of(call(study)) for name, call in stored.items()}
    listed = rasteer("cache", "export", folder, tmp_path / "out.zip")
    assert not any(row["left_out"] for row in listed["tasks"]), "a setting holds a text that sharing.py does not know"
    assert SECRET.encode() not in bytes_in(tmp_path / "out.zip")

    browsed = Study(on_a_laptop())
    assert whole_lesson(setup_of(browsed)).stored() is not None
    assert list(warming.warmed_models(open_store())) == ["folder:model"]
    for name, call in stored.items():
        changed = differences(contents_of(call(browsed)), expected[name], 0)
        assert [path for path in changed if not path.endswith("model")] == [], name
    assert not setup_of(browsed).weights.available


@pytest.mark.slow
def test_a_copy_of_the_folder_takes_the_results_and_another_model_does_not(
    folder, built_in, tiny, rasteer, on_a_laptop, tmp_path
):
    write_adapter(folder.with_name("adapter"), folder)
    expected = Study(folder.with_name("adapter")).mechanism().sentence
    rasteer("cache", "export", folder.with_name("adapter"), tmp_path / "out.zip")
    assert SECRET.encode() not in bytes_in(tmp_path / "out.zip")
    assert Study(on_a_laptop()).mechanism().sentence == expected
    assert "does not hold" in rasteer("cache", "import", tmp_path / "out.zip", "--folder", tiny(), fails=True)

    copy = shutil.copytree(folder.with_name("adapter"), tmp_path / "copy")
    study = Study(on_a_laptop("--folder", copy))
    assert study.mechanism().sentence == expected
    assert not setup_of(study).weights.loaded
    assert not [each for each in rasteer("cache", "info")["models"] if each["model"].startswith("folder:")]


@pytest.mark.slow
def test_it_lists_what_it_wrote_and_what_it_left_out(folder, built_in, tmp_path, capsys):
    study = Study(folder)
    study.scan()
    study.generate("f([g(1", max_new_tokens=1)
    study.generate(SECRET, max_new_tokens=1)
    assert main(["cache", "export", str(folder), str(tmp_path / "out.zip")]) == 0
    out = capsys.readouterr().out
    assert "f([g(1" in out and "parentheses" in out and "Those left out hold text of your own" in out


def test_a_built_in_task_goes_with_its_own_shots_and_probed_by_subtask(folder, built_in, rasteer, tmp_path):
    Study(folder, shots=1, own_shots=True).evaluate(split="dev")
    Study(folder).probe(by="subtask")
    (listed,) = rasteer("cache", "export", folder, tmp_path / "out.zip")["tasks"]
    assert listed["written"] and not listed["left_out"]


@pytest.mark.parametrize("chat", [False, True])
def test_a_file_that_is_asked_for_goes_whole_with_or_without_a_scan(folder, rasteer, tmp_path, chat):
    own = tmp_path / "own.csv"
    own.write_text("prompt,answer\n" + "".join(f"x{n} is,{'ab'[n % 2]}\n" for n in range(12)))
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}:")
    Study(folder, own, chat=chat).evaluate()
    listed = rasteer("cache", "export", folder, tmp_path / "out.zip", "--task", own, *["--chat"] * chat)
    assert all(row["written"] and not row["left_out"] for row in listed["tasks"]) and listed["tasks"]
