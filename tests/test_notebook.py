"""The example notebook runs from top to bottom, with a tiny model in GPT-2's place."""

import sys
from pathlib import Path

import nbformat
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from rasteer_core.analyses.inspect import examples
from rasteer_core.drawing import publishing
from rasteer_core.engine.models.catalog import DEFAULT_MODEL

NOTEBOOK = Path(__file__).parents[1] / "examples" / "own-task.ipynb"
SMALLER = {'"] * 5': '"] * 2', '"] * 3': '"]', '"] * 8': '"]', "[1, 4, 8]": "[1, 2]", "steps=6": "steps=1"}


@pytest.mark.slow
def test_the_example_notebook(tiny, tmp_path, monkeypatch, capsys):
    notebook = nbformat.read(NOTEBOOK, 4)
    nbformat.validate(notebook)
    install, *cells = (cell for cell in notebook.cells if cell.cell_type == "code")
    assert "%pip install" in install.source and not any(cell.outputs for cell in cells)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    monkeypatch.setattr(examples, "PASSAGES", 6)
    # Chrome takes seconds to start for each figure, and has its own tests.
    monkeypatch.setattr(publishing, "_rendered", lambda figure, options: figure.to_json().encode())
    # A kernel of its own would import torch again.
    shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}))
    shell.display_formatter.active_types = ["text/plain"]
    pages = []
    for cell in cells:
        source = cell.source
        for full, small in {DEFAULT_MODEL: tiny().as_posix(), **SMALLER}.items():
            source = source.replace(full, small)
        ran = shell.run_cell(source)
        ran.raise_error()
        if hasattr(ran.result, "_repr_html_") and not hasattr(ran.result, "layout"):
            pages.append(ran.result._repr_html_())
    shown = " ".join(pages)
    for words in ("(forced choice)", "by distractor", "real_patching", "fires most", "Random sets", "token biases"):
        assert words in shown
    assert capsys.readouterr().out.count("It was computed with") == 7
    assert len(list(tmp_path.glob("bracket-study/*.pdf"))) == 6
