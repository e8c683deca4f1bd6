"""The Circuit page in a browser."""

from pathlib import Path
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from rasteer_core import Study
from rasteer_core.analyses.circuit.edge_scores import Contrast, cut_edge
from rasteer_core.study import setup_of
from scripts.browser import current, slider

pytestmark = pytest.mark.browser


def test_the_graph_slides_isolates_cuts_opens_and_downloads(visit, served, model, monkeypatch):
    # A random model follows no task's counterfactuals, so its circuit is stored without that check.
    monkeypatch.setenv("RASTEER_CACHE", str(setup_of(served(model)[0]).store.disk.folder.parent))
    monkeypatch.setattr(Contrast, "require_telling", lambda *_: None)
    study = Study(model, "counting")
    circuit = study.circuit()

    page = visit("/circuit?task=greater-than&prompt=f(g(1&counterfactual=f(1")
    expect(page.get_by_text("The counterfactual has 4 tokens")).to_be_visible()
    expect(page.get_by_role("textbox", name="Counterfactual")).to_have_value("f(1")
    expect(page.get_by_text("does not follow the counterfactuals")).to_be_visible()
    current(page.get_by_role("button", name="Open counting")).click()
    edges = page.locator("svg.graph .edge")
    expect(edges).to_have_count(32)
    expect(page.get_by_text("Each cell is a real")).to_be_visible()

    slider(page, "Edges").press("ArrowRight")
    expect(edges).to_have_count(52)
    page.wait_for_url("**edges=52**")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download SVG").click()
    assert len(ElementTree.fromstring(Path(download.value.path()).read_bytes()).findall("*[@class='edge']")) == 52

    table = circuit.largest(52)
    node = page.locator("svg.graph .node[data-name=MLP1]")
    node.hover()
    touching = ((table["source"] == "MLP1") | (table["destination"] == "MLP1")).sum()
    expect(page.locator("svg.graph .edge:not(.faded)")).to_have_count(int(touching))

    page.locator("svg.graph .edge[data-place='20']").dispatch_event("click")
    lost = cut_edge(setup_of(study), int(circuit.order[20])).compute().lost
    expect(page.get_by_text(f"{'lowers' if lost > 0 else 'raises'} the mean margin by {abs(lost):.3f}")).to_be_visible()

    node.click()
    expect(page.get_by_role("dialog").get_by_text("MLP1 writes")).to_be_visible()
