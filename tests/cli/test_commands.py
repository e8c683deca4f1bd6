"""The command line's promised fields, and its refusals."""

import io
import shlex
import subprocess
import sys

import pytest

from rasteer_core import Plan, Scoring, Study
from rasteer_core.cli import main
from rasteer_core.cli.arguments import parse
from rasteer_core.dashboard.panels.reproduce import commands, python_code
from rasteer_core.dashboard.state.view import View
from rasteer_core.experiments.registry import EXPERIMENTS
from rasteer_core.study import setup_of
from tests.small import shrink_warming
from tests.tiny import edit_json, write_adapter

SUBTASKS = ["1-paren", "2-paren", "3-paren", "4-paren"]


def test_help_imports_nothing_heavy():
    code = "import sys\nfrom rasteer_core.cli import main\ntry: main(['--help'])\n"
    code += "finally: print({'torch', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("set()\n")


def test_help_names_every_experiment(capsys):
    with pytest.raises(SystemExit):
        main(["experiment", "--help"])
    text = "".join(capsys.readouterr().out.split())
    assert all(name in text for name in EXPERIMENTS)


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_text_that_the_terminal_cannot_encode_is_escaped(tiny, task_file, monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), encoding))
    assert main(["explain", str(tiny()), "--task", str(task_file), "--prompt", "f( g(1"]) == 0
    assert rb"\u2423" in written.getvalue()


def test_no_command_means_the_app():
    assert (parse([]).command, parse(["--port", "9"]).port) == ("app", 9)


@pytest.mark.slow
def test_a_plans_journey(rasteer, tiny, task_file, small_grids, tmp_path):
    model, plan = [tiny(), "--task", task_file], tmp_path / "plan.json"
    components = rasteer("scan", *model, "--csv", tmp_path / "scan.csv")["components"]
    assert set(components[0]) >= {"name", "kind", "generality", "accuracy", "precision", "recall", "f1"}
    assert len((tmp_path / "scan.csv").read_text().splitlines()) == len(components) + 1

    steered = rasteer("steer", *model, "--top-k", 3, "--scale", 2, "--kind", "both", "--save", plan)
    assert steered["scales"] == {each["name"]: 2 for each in components[:3]} == Plan.load(plan).scales
    assert list(steered["before"]) == list(steered["after"]) == list(steered["random"]) == SUBTASKS
    assert rasteer("steer", *model, "--plan", plan)["after"] == steered["after"]

    (row,) = rasteer("sweep", *model, "--top-k", "3", "--scale", 2, "--kind", "both")["rows"]
    assert (row["ranking"], row["top_k"], row["scale"], row["accuracy"]) == ("f1", 3, 2, steered["after"])
    assert len(rasteer("experiment", "restricted", *model, "--plan", plan)["rows"]) == 16

    (tmp_path / "prompt.txt").write_bytes(b"\xef\xbb\xbfx\r\nf(g(1")
    explained = rasteer("explain", *model, "--prompt-file", tmp_path / "prompt.txt", "--plan", plan)
    assert "".join(explained["tokens"]) == "<|endoftext|>x\r\nf(g(1"
    assert explained["expected"] == "))"
    assert sum(part["value"] for part in explained["parts"]) == pytest.approx(explained["margin"], abs=1e-3)

    text = rasteer("generate", tiny(), "--prompt", "f(1", "--plan", plan, "--max-new-tokens", 5)["text"]
    rasteer("export", tiny(), "--plan", plan, "--out", tmp_path / "baked")
    assert rasteer("generate", tmp_path / "baked", "--prompt", "f(1", "--max-new-tokens", 5)["text"] == text

    fitted = rasteer("fit", *model, "--steps", 3, "--save", plan, "--no-controls")
    # A fit that does not help on dev is given up, so on a random model its plan may be empty.
    assert fitted["scales"] == Plan.load(plan).scales != steered["scales"]
    assert Plan.load(plan).provenance["result"] == "fit"


@pytest.mark.slow
def test_a_tilde_means_home_in_every_path(rasteer, tiny, task_file, monkeypatch):
    monkeypatch.setenv("HOME", str(home := task_file.parent))
    model = [tiny(), f"--task=~/{task_file.name}"]
    rasteer("steer", *model, "--top-k=1", "--scale=2", "--no-controls", "--save=~/plan.json")
    (home / "prompt.txt").write_text("f(1")
    assert rasteer("explain", *model, "--plan=~/plan.json", "--prompt-file=~/prompt.txt")["expected"] == ")"
    assert rasteer("export", tiny(), "--plan=~/plan.json", "--out=~/baked")["path"] == str(home / "baked")
    exported = rasteer("cache", "export", tiny(), "~/results.zip")["entries"]
    assert rasteer("cache", "import", "~/results.zip")["entries"] == exported


@pytest.mark.slow
def test_every_command_also_prints_for_a_person(tiny, task_file, small_grids, capsys):
    model = [str(tiny()), "--task", str(task_file)]
    for arguments, words in (
        (["scan", *model], "scored heads"),
        (["steer", *model, "--top-k", "2", "--scale", "1.5"], "random components"),
        (["explain", *model, "--prompt", "[bold]f(1\x1b"], "b | o | l | d"),
        (["sweep", *model, "--ranking", "random", "--top-k", "2", "--scale", "2"], "95% interval"),
        (["cache", "info"], "of at most 8.0 GB"),
    ):
        assert main(arguments) == 0
        out = capsys.readouterr().out
        assert words in out
        assert "\x1b" not in out


@pytest.mark.slow
def test_warm_export_clear_and_import(rasteer, tiny, task_file, tmp_path, small_grids, monkeypatch):
    shrink_warming(monkeypatch)
    rasteer("warm", tiny(), "--task", task_file)
    (held,) = rasteer("cache", "info")["models"]
    assert held["warmed"]
    exported = rasteer("cache", "export", tiny(), tmp_path / "results.zip", "--task", task_file)["entries"]
    assert rasteer("cache", "clear")["freed_bytes"] > 0
    assert rasteer("cache", "info")["models"] == []
    assert rasteer("cache", "import", tmp_path / "results.zip", "--folder", tiny())["entries"] == exported > 20
    assert rasteer("cache", "info")["models"][0]["warmed"]
    rasteer("cache", "clear", tiny())
    assert rasteer("cache", "info")["models"] == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("steer MODEL --top-k 3", "either --top-k"),
        ("steer MODEL --top-k -1 --scale 2", "--top-k must be"),
        ("steer MODEL --top-k 1 --scale nan", "--scale must be"),
        ("steer MODEL --plan absent.json", "absent.json"),
        ("steer MODEL --top-k 1 --scale 2 --save no/such/folder.json", "Cannot write"),
        ("scan MODEL --tau 0.2", "between 0.4 and 0.9"),
        ("scan MODEL --task nothing", "neither a task nor a file"),
        ("scan MODEL --device tpu", "auto, cpu, cuda"),
        ("scan MODEL --device cuda:99", "not present"),
        ("scan MODEL --dtype int4", "float32"),
        ("scan MODEL --seed -1", "seed"),
        ("explain MODEL --prompt ''", "empty"),
        ("generate MODEL --prompt x --max-new-tokens 500", "context length"),
        ("generate MODEL --prompt x --guard", "needs a plan"),
        ("experiment nothing MODEL", "must be one of"),
        ("sweep MODEL --ranking circuit --kind both", "heads alone"),
        ("humaneval", "either MODEL"),
        ("scan MODEL --task ~no-such-user.csv", "neither a task nor a file"),
        (f"scan MODEL --task {'x' * 300}", "neither a task nor a file"),
        ("steer MODEL --top-k 1 --scale 2 --save ~no-such-user/plan.json", "Cannot write"),
        (f"steer MODEL --top-k 1 --scale 2 --save {'x' * 300}/plan.json", "Cannot write"),
    ],
)
def test_bad_input_is_refused_by_cause(rasteer, tiny, arguments, words):
    assert words in rasteer(*[tiny() if word == "MODEL" else word for word in shlex.split(arguments)], fails=True)


def test_a_classroom_needs_a_warmed_model(capsys, monkeypatch):
    monkeypatch.setenv("RASTEER_MODE", "")
    assert main(["--classroom", "--no-browser"]) == 2
    assert "rasteer warm" in capsys.readouterr().err


@pytest.mark.slow
def test_the_snippets_that_the_dashboard_shows_run(tiny, task_file, rasteer, monkeypatch, capsys):
    monkeypatch.chdir(task_file.parent)
    setup, prompt = setup_of(Study(tiny(), task_file.name)), "-x '$(touch made)' \"\nf(1"
    view, scoring = View(k=3, scale=2.0), Scoring("recall", 0.5, 0.6, gate=False)
    words = shlex.split(commands(setup, view, scoring, prompt))
    second = words.index("rasteer", 1)
    rasteer(*words[1:second])
    explained = rasteer(*words[second + 1 :])
    assert explained["provenance"]["settings"]["prompt"] == prompt
    exec(python_code(setup, view, scoring, prompt), {})
    assert explained["sentence"] in capsys.readouterr().out


@pytest.mark.slow
def test_explain_and_inspect_give_their_fields(rasteer, tiny, capsys):
    asked = ["--prompt", "f(g(1", "--against", "("]
    found, head, neuron = (
        rasteer(*words, *asked)
        for words in (["explain", tiny()], ["inspect", tiny(), "l1h2"], ["inspect", tiny(), "L1N2"])
    )
    assert len(found["token_ids"]) == len(found["sources"]) == len(head["attention"]) == len(head["attention"][0]) == 6
    assert (found["rival"], set(found["line"])) == ("(", {"text", "balanced"})
    assert {"name": "L1H2", "value": head["sensitivity"]} in found["sensitivity"]
    assert {"name": "L1H2", "value": head["part"]} in found["parts"]
    assert all(neuron[name] for name in ("total_effect", "promotes", "suppresses", "through", "fed_by"))
    assert "does not exist" in rasteer("inspect", tiny(), "L9H0", *asked, fails=True)
    assert main(["inspect", str(tiny()), "L1H2", *asked]) == 0
    assert "It promotes" in capsys.readouterr().out


@pytest.mark.slow
def test_int8_and_another_base_are_told_with_the_result(rasteer, tiny, tmp_path):
    write_adapter(tmp_path / "adapter", tiny("llama"))
    edit_json(tmp_path / "adapter" / "adapter_config.json", base_model_name_or_path="/gone")
    found = rasteer("explain", tmp_path / "adapter", "--base", tiny("llama"), "--dtype", "int8", "--prompt", "f(1")
    other_base, rounded = found["warnings"]
    assert "not onto the base that it names" in other_base and "rounded to int8" in rounded
    assert (found["provenance"]["dtype"], found["provenance"]["arithmetic"]) == ("int8", "float32")
