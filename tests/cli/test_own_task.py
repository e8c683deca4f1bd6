"""The commands on a file of contrasts."""

import json

import pandas as pd
import pytest

from rasteer_core.cli import main


@pytest.fixture
def own(tmp_path):
    rows = [{"x": n, "y": n + 1, "good": ")" * (1 + n % 2), "bad": "x", "kind": n % 2} for n in range(200, 216)]
    (tmp_path / "own.json").write_text(json.dumps({"rows": rows}))
    columns = "answer=good,wrong=bad,counterfactual=y,subtask=kind"
    return ["--task", tmp_path / "own.json", "--columns", columns, "--template", "f({x}", "--shots", 1]


@pytest.mark.slow
def test_effects(rasteer, tiny, own, tmp_path, capsys):
    found = rasteer("effects", tiny(), *own, "--csv", tmp_path / "effects.csv")
    first = found["components"][0]
    assert [each["name"] for each in found["components"]] == pd.read_csv(tmp_path / "effects.csv")["name"].tolist()
    assert {each["kind"] for each in found["components"]} == {"head", "neuron"}
    for effect in ("direct", "sensitivity", "patching"):
        assert first[effect] == pytest.approx(sum(first["by_subtask"][name][effect] for name in "01") / 2, abs=1e-4)
    assert main(["effects", *map(str, [tiny(), *own])]) == 0
    out, err = capsys.readouterr()
    assert "real patching" in out and '"good" is the answer' in err


@pytest.mark.slow
def test_steering_names_its_measure(rasteer, tiny, own, task_file, capsys):
    steer = ["steer", tiny(), "--top-k", 1, "--scale", 2, "--no-controls"]
    forced, plain = rasteer(*steer, *own, "--ranking", "patching"), rasteer(*steer, "--task", task_file)
    assert forced["measure"] == "forced choice" and forced["top1"]["before"] != forced["before"]
    assert plain["measure"] == "top-1" and plain["top1"] == {"before": plain["before"], "after": plain["after"]}
    heads = [each for each in rasteer("effects", tiny(), *own)["components"] if each["kind"] == "head"]
    assert list(forced["scales"]) == [max(heads, key=lambda each: each["patching"])["name"]]
    main(list(map(str, [*steer, *own])))
    assert "changes 1 component. " in capsys.readouterr().out


def test_unsettled_columns_are_listed(rasteer, tiny, own):
    assert all(
        part in rasteer("scan", tiny(), *own[:2], fails=True) for part in ('good (")")', "prompt=COLUMN,answer=COLUMN")
    )


def test_one_answer_is_evaluated_and_not_scanned(rasteer, tiny, tmp_path):
    (tmp_path / "one.json").write_text(json.dumps([{"prompt": f"f({n}", "label": ")"} for n in range(9)]))
    (tmp_path / "plan.json").write_text(json.dumps({"format": 1, "model": str(tiny()), "scales": {"L0H0": 2}}))
    task = ["--task", tmp_path / "one.json", "--columns", "answer=label"]
    assert "one answer throughout" in rasteer("scan", tiny(), *task, fails=True)
    assert list(rasteer("steer", tiny(), *task, "--plan", tmp_path / "plan.json", "--no-controls")["after"]) == ["all"]
