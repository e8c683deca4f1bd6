"""What the tests share. `conftest.py` loads it."""

import json
import os
from copy import deepcopy
from functools import cache

import pytest
import torch
from hypothesis import settings

from rasteer_core import Study
from rasteer_core.analyses.steer import search
from rasteer_core.cli import main
from rasteer_core.dashboard.state.policy import server_policy
from rasteer_core.engine.models.source import find_source
from rasteer_core.engine.store.cache import Store
from rasteer_core.engine.weights import shared_weights
from rasteer_core.experiments import trial
from rasteer_core.experiments.definitions import fitted, fixes
from rasteer_core.humaneval.sandbox import sandbox_problem
from rasteer_core.method.recipe import Recipe
from rasteer_core.study import setup_of
from rasteer_core.tasks.registry import load_task
from rasteer_core.tasks.task import SPLITS, Task
from scripts.browser import chromium, find_chromium
from tests.reference import Reference
from tests.small import shrink_lines, shrink_searches
from tests.tiny import CONFIGS, REPRESENTATIVE, small_task, write_model

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
_reference_of = cache(Reference)


def pytest_generate_tests(metafunc):
    """`make test-fast` takes the first family alone."""
    if "family" in metafunc.fixturenames:
        every = metafunc.definition.get_closest_marker("every_family")
        first, *others = CONFIGS if every else REPRESENTATIVE
        slow = [pytest.param(name, marks=pytest.mark.slow) for name in others]
        metafunc.parametrize("family", [first, *slow], indirect=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    if item.get_closest_marker("sandbox") and (problem := sandbox_problem()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RASTEER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def own_server_policy():
    """A server chooses its policy once, and a classroom's must not outlive its test."""
    server_policy.cache_clear()


@pytest.fixture(autouse=True)
def float32_arithmetic(monkeypatch):
    """Some CPUs multiply in bfloat16, and a test must not depend on which one it gets."""
    monkeypatch.setattr("rasteer_core.engine.models.arithmetic.is_fast_in_bfloat16", lambda _: False)


@pytest.fixture(autouse=True)
def short_lines(request, monkeypatch):
    if not request.node.get_closest_marker("real"):
        shrink_lines(monkeypatch)


@pytest.fixture(scope="session", autouse=True)
def no_installed_components():
    """Each AppTest would search every installed package for components, at more cost than a page. Ours are inline."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("streamlit.components.v2.manifest_scanner.scan_component_manifests", list)
        yield


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """family -> a model folder. Its weights, once loaded, are kept for all the tests."""
    kept = []

    @cache
    def folder_of(family):
        folder = write_model(tmp_path_factory.mktemp(family), family)
        store = Store(tmp_path_factory.mktemp("store"))
        kept.extend(shared_weights(find_source(folder, store), device, "float32", store) for device in ("cpu", "auto"))
        return folder

    return lambda family="gpt2": folder_of(family)


@pytest.fixture
def family(request):
    """A few families. A test marked `every_family` runs on all."""
    return request.param


@pytest.fixture
def study(tiny):
    return Study(tiny(), small_task(), device="cpu")


@pytest.fixture
def setup(study):
    return setup_of(study)


@pytest.fixture
def pair(tiny, family):
    """Our study and the plain reference, on each family. A test may change its reference, so it gets a copy."""
    return Study(tiny(family), small_task(), device="cpu"), deepcopy(_reference_of(tiny(family)))


@pytest.fixture
def task_file(tmp_path):
    path = tmp_path / "small.jsonl"
    rows = [
        {name: getattr(e, name) for name in ("prompt", "answer", "subtask", "split")} for e in small_task().examples
    ]
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture
def rasteer(capsys):
    """Run a command that succeeds and parse its JSON, or with `fails`, one that is refused."""

    def run(*arguments, fails=False):
        capsys.readouterr()
        status = main([*map(str, arguments), "--json"])
        out, err = capsys.readouterr()
        assert status == (2 if fails else 0), err
        if fails:
            assert out == ""
            return err
        fields = json.loads(out)
        assert "provenance" in fields
        return fields

    return run


@pytest.fixture(scope="session")
def gpt2_cache(tmp_path_factory):
    """A cache in which GPT-2 Small has been scanned, shared by the tests that use the real model."""
    folder = tmp_path_factory.mktemp("gpt2-cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RASTEER_CACHE", str(folder))
        Study("openai-community/gpt2").scan()
    return folder


@pytest.fixture(scope="session")
def browser():
    if find_chromium() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed, so no browser test ran")
    # No page lives long enough to repay the slowest compiler.
    with chromium("--js-flags=--no-turbofan --min-semi-space-size=64 --no-flush-bytecode") as running:
        yield running


@pytest.fixture
def small_grids(monkeypatch):
    """A few prompts of every task, so that all the experiments run in seconds."""

    def few(name, seed):
        task = load_task(name, seed)
        short = [[e for e in task.split(split) if len(e.prompt) < 100][:8] for split in SPLITS]
        return Task(name, tuple(example for split in short for example in split))

    shrink_searches(monkeypatch)
    monkeypatch.setattr(search, "QUICK", search.Effort((0, 2, 5), (1.3, 2.0), 3, 4, draws=2, patched_prompts=2))
    monkeypatch.setattr(fixes, "QUICK_GRID", fixes.Choices((2,), 2, (0.5,), (0.03,), 1))
    monkeypatch.setattr(trial, "load_task", few)
    monkeypatch.setattr(fitted, "Recipe", lambda **options: Recipe(steps=2, **options))


@pytest.fixture
def problems(tmp_path):
    rows = [
        {
            "task_id": f"own/{n}",
            "prompt": "def f():\n    return 1\n#",
            "entry_point": "f",
            "test": f"def check(f):\n    assert f() == {n}",
        }
        for n in (1, 2)
    ]
    (tmp_path / "problems.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path / "problems.jsonl"
