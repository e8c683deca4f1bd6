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

    page = visit("/circuit?task=agreement&between=heads")
    expect(page.get_by_text("has no counterfactuals")).to_be_visible()
    current(page.get_by_role("button", name="Open counting")).click()
    edges = page.locator("svg.graph .edge")
    expect(edges).to_have_count(len(circuit.live(32)))

    # The headline follows before the slider is released, and does not move it.
    track = slider(page, "Edges")
    before = track.bounding_box()
    track.evaluate("input => { input.stepUp(); input.dispatchEvent(new Event('input')) }")
    expect(page.locator(".lead")).to_have_text(circuit.sentence_at(52))
    assert track.bounding_box() == before
    track.dispatch_event("change")
    page.wait_for_url("**edges=52**")
    table = circuit.kept(52)
    expect(edges).to_have_count(len(table))
    with page.expect_download() as download:
        page.get_by_role("button", name="Download SVG").click()
    drawing = ElementTree.fromstring(Path(download.value.path()).read_bytes())
    assert len(drawing.findall("*[@class='edge']")) == len(table)

    node = page.locator("svg.graph .node[data-name=MLP1]")
    node.hover()
    touching = ((table["source"] == "MLP1") | (table["destination"] == "MLP1")).sum()
    expect(page.locator("svg.graph .edge:not(.faded)")).to_have_count(int(touching))

    listed = page.get_by_role("combobox", name="Edge to cut")
    expect(listed.locator("option")).to_have_count(1 + len(table))
    for rank, is_clicked in zip(table["rank"].tail(2), (True, False), strict=True):
        if is_clicked:
            page.locator(f"svg.graph .edge[data-rank='{rank}']").dispatch_event("click")
        else:
            listed.select_option(str(rank))
        lost = cut_edge(setup_of(study), int(circuit.order[rank - 1])).compute().lost
        change = f"{'lowers' if lost > 0 else 'raises'} the mean margin by {abs(lost):.3f}"
        expect(page.locator(".st-key-one-edge").get_by_text(change)).to_be_visible()
        expect(page.locator("svg.graph .edge.chosen")).to_have_attribute("data-rank", str(rank))
        expect(listed).to_have_value(str(rank))

    node.click()
    expect(page.get_by_role("dialog").get_by_text("MLP1 writes")).to_be_visible()
