"""The example notebook runs from top to bottom, in a real kernel, with a tiny model in GPT-2's place."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from rasteer_core.engine.models.catalog import DEFAULT_MODEL

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_example_notebook(tiny):
    notebook = nbformat.read(ROOT / "examples" / "own-task.ipynb", 4)
    assert "%pip install" in notebook.cells.pop(0).source
    for cell in notebook.cells:
        # The tiny tokenizer spells words letter by letter, so only those of equal length make a counterfactual.
        cell.source = cell.source.replace(DEFAULT_MODEL, tiny().as_posix()).replace('"girl", "boy"', '"gal", "boy"')
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": ROOT}}).execute()
    shown = [output.data for cell in notebook.cells for output in cell.get("outputs", ()) if "data" in output]
    assert sum("application/vnd.plotly.v1+json" in each for each in shown) == 2
    pages = " ".join(each.get("text/html", "") for each in shown)
    assert all(words in pages for words in ("By real patching", "(forced choice)", "margin_after", "highest_draw"))
