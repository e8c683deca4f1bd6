"""The notebook for a 7B model runs with a tiny one in its place, and a laptop can read its file."""

import shlex
import shutil
import sys
from pathlib import Path

import nbformat
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from rasteer_core import Study
from rasteer_core.cli import main
from rasteer_core.engine.store.bundle import import_bundle
from rasteer_core.engine.store.cache import open_store
from rasteer_core.study import setup_of
from tests.small import shrink_searches, shrink_warming


@pytest.mark.slow
def test_its_results_open_without_the_weights(tiny, tmp_path, task_file, monkeypatch):
    model = shutil.copytree(tiny("llama"), tmp_path / "model")
    notebook = nbformat.read(Path(__file__).parents[3] / "examples" / "warm-7b.ipynb", 4)
    assert "%pip install" in notebook.cells.pop(0).source

    def run_here(command):
        """A process of its own would import torch again for each command."""
        words = shlex.split(shell.var_expand(command))
        assert words[:3] == [sys.executable, "-m", "rasteer_core"]
        assert main(words[3:]) == 0

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    shrink_searches(monkeypatch)
    shrink_warming(monkeypatch)
    shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}))
    shell.system = run_here
    shell.user_ns["get_ipython"] = lambda: shell
    for cell in notebook.cells:
        source = cell.source.replace("codellama/CodeLlama-7b-hf", model.as_posix())
        if cell.cell_type == "code":
            shell.run_cell(source.replace('"parentheses"', repr(task_file.as_posix()))).raise_error()
    shutil.rmtree(model)
    monkeypatch.setenv("RASTEER_CACHE", str(tmp_path / "laptop"))
    name, _ = import_bundle(open_store(), tmp_path / "results.zip")
    study = Study(name, task_file)
    assert len(study.scan().rank().table) >= 12
    assert len(study.evaluate().before) == 4
    assert not setup_of(study).weights.loaded
