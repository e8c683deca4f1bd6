"""Rules for the whole package that import-linter cannot state, and the wheel."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "rasteer_core"
SOURCES = sorted(PACKAGE.rglob("*.py"))


def test_tensors_reach_the_host_through_one_function():
    """`.numpy()` works on a CPU and fails on a GPU, so no test here would otherwise catch it."""
    assert [path.name for path in SOURCES if ".numpy()" in path.read_text() or "from_numpy" in path.read_text()] == [
        "model.py"
    ]


def test_an_analysis_keeps_its_passes_to_itself():
    """Any other reaches it through its result, which may be stored."""
    for path in SOURCES:
        owners = re.findall(r"analyses\.(\w+)(?:\.passes| import .*\bpasses\b)", path.read_text())
        assert all(PACKAGE / "analyses" / owner in path.parents for owner in owners), path


def test_only_the_engine_calls_the_model():
    outside = [path for path in SOURCES if PACKAGE / "engine" not in path.parents]
    assert not [path for path in outside if re.search(r"model\.forward\(|\._bridge\b", path.read_text())]


def test_no_style_watches_a_large_part_of_the_page():
    """Plotly measures each label apart, and such a rule restyles all that it watches every time."""
    styles = [*PACKAGE.rglob("*.css"), PACKAGE / "dashboard" / "stylesheet.py"]
    assert not [path for path in styles if re.search(r"(body|html|:root|Block):has\(", path.read_text())]


def test_no_page_can_run_generated_code():
    """import-linter holds the package to this, and does not see the pages."""
    assert not [
        path
        for path in (ROOT / "pages").glob("*.py")
        if re.search(r"core\.(humaneval|study)|import Study", path.read_text())
    ]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_app_inside_the_package(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"rasteer_core"}
    shipped = [
        "_app/app.py",
        "_app/pages/steer.py",
        "_app/.streamlit/config.toml",
        "tasks/examples/agreement.csv",
        "text/templates/page.html",
    ]
    assert all(f"rasteer_core/{name}" in names for name in shipped)


@pytest.mark.browser
def test_the_installed_app_runs_from_any_folder(wheel, browser, tiny, tmp_path):
    from playwright.sync_api import expect

    from scripts.browser import margin, serving

    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    with serving(folder=tmp_path, environment={"PYTHONPATH": str(tmp_path / "site")}) as server:
        page = browser.new_page()
        page.goto(f"{server.url}/steer?model={tiny()}&prompt=f(1")
        expect(margin(page)).to_contain_text(".")
