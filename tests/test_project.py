"""The layers of the package, and the wheel."""

import ast
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "rasteer_core"
LAYERS = [
    *("errors", "display", "saving", "decoding", "documents", "components", "plan", "progress", "store", "tasks"),
    *("backend", "encoding", "workbench", "analysis", "steering", "humaneval", "experiments", "figures", "report"),
    *("teaching", "warming", "study", "dashboard", "cli", "__init__", "__main__"),
]
OWNERS = {"transformer_lens": "backend", "diskcache": "store", "streamlit": "dashboard"}
SOURCES = sorted(PACKAGE.rglob("*.py"))


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


def test_a_module_imports_only_the_layers_before_it():
    assert len(SOURCES) > len(LAYERS)
    for path in SOURCES:
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for top, *rest in imports_of(path):
            assert OWNERS.get(top, layer) == layer, f"{path} imports {top}"
            assert top != "rasteer_core" or LAYERS.index(rest[0]) <= LAYERS.index(layer), f"{path} imports {rest[0]}"


def test_tensors_reach_the_host_through_one_function():
    """`.numpy()` works on a CPU and fails on a GPU, so no test here would otherwise catch it."""
    assert [path.name for path in SOURCES if ".numpy()" in path.read_text() or "from_numpy" in path.read_text()] == [
        "model.py"
    ]


def test_the_web_server_cannot_run_generated_code():
    for path in [*(PACKAGE / "dashboard").glob("*.py"), *(ROOT / "pages").glob("*.py")]:
        assert all(name[2] == "results" for name in imports_of(path) if name[1:2] == ["humaneval"])


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_app_inside_the_package(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"rasteer_core"}
    shipped = ["_app/app.py", "_app/pages/steer.py", "_app/.streamlit/config.toml", "tasks/examples/agreement.csv"]
    assert all(f"rasteer_core/{name}" in names for name in shipped)


@pytest.mark.browser
def test_the_installed_app_runs_from_any_folder(wheel, browser, tiny, tmp_path):
    from playwright.sync_api import expect

    from scripts.browser import current, serving

    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    with serving(folder=tmp_path, environment={"PYTHONPATH": str(tmp_path / "site")}) as server:
        page = browser.new_page()
        page.goto(f"{server.url}/steer?model={tiny()}&prompt=f(1")
        expect(current(page.locator(".answer.steered"))).to_be_visible()
