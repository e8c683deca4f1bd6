"""The notebook for a 7B model runs in a real kernel with a tiny one in its place, and a laptop can read its file."""

import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from rasteer_core import Study
from rasteer_core.engine.store.bundle import import_bundle
from rasteer_core.engine.store.cache import open_store
from rasteer_core.study import setup_of


@pytest.mark.slow
def test_its_results_open_without_the_weights(tiny, tmp_path, task_file, monkeypatch):
    model = shutil.copytree(tiny("llama"), tmp_path / "model")
    notebook = nbformat.read(Path(__file__).parents[3] / "examples" / "warm-7b.ipynb", 4)
    assert "%pip install" in notebook.cells.pop(0).source
    for cell in notebook.cells:
        cell.source = cell.source.replace("codellama/CodeLlama-7b-hf", model.as_posix())
        cell.source = cell.source.replace('"parentheses"', repr(task_file.as_posix()))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    shutil.rmtree(model)
    monkeypatch.setenv("RASTEER_CACHE", str(tmp_path / "laptop"))
    name, _ = import_bundle(open_store(), tmp_path / "results.zip")
    study = Study(name, task_file)
    assert len(study.scan().rank().table) >= 12
    assert len(study.evaluate().before) == 4
    assert not setup_of(study).weights.loaded
