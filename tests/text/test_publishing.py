"""Figures and paragraphs that are fit for a paper."""

import re
import shutil
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rasteer_core import Plan
from rasteer_core.analyses.effects.figures import against_reliability
from rasteer_core.analyses.explain.figures import sources
from rasteer_core.analyses.inspect.figures import attention
from rasteer_core.analyses.mechanism.figures import carriers_and_writers, tuning_curves
from rasteer_core.analyses.scan.figures import head_accuracy
from rasteer_core.drawing.adapting import stacked
from rasteer_core.drawing.publishing import save_figure, standalone
from rasteer_core.drawing.style import signed_head_maps
from rasteer_core.errors import RasteerError
from rasteer_core.method.ranking import TAGS
from rasteer_core.text.documents import render
from rasteer_core.text.folding import fold_label, token_runs
from rasteer_core.text.tables import readable
from rasteer_core.version import VERSION
from tests.tiny import plan_for


def crowded_map(panels=1):
    values = np.zeros((12, 12))
    values[9, 6:10], values[10, 7] = [2, -3, 4, 5], -6
    return signed_head_maps("m", {f"map {n}": values for n in range(panels)}, "Effect")


def crowded_scatter():
    names = [f"L10H{n}" for n in range(12)]
    table = pd.DataFrame({"name": names, "direct": [1, 0.99, 0.98, 0.97, 0.96, *[0] * 7], "direct_error": 0.0})
    return against_reliability(table, table[["name"]].assign(kind="head", tag=TAGS[0], f1=0.5), "direct", "f1")


def test_each_of_three_stacked_panels_keeps_its_title():
    curve = pd.DataFrame({"level": ["a"], "token": "x", "logit": 1.0, "low": 0.0, "high": 2.0})
    titles = stacked(tuning_curves(dict.fromkeys("ABC", curve), {}, "level").figure).layout.annotations
    assert [title.yref for title in titles] == ["y domain", "y2 domain", "y3 domain"]


def test_a_star_has_a_key():
    parts = pd.DataFrame({"name": ["L0H0"], "real_carries": 1.0, "separation": 1.0, "prior": 1.0})
    for is_top in (True, False):
        shown = parts.assign(top_five=is_top)
        keys = [trace.name for trace in carriers_and_writers(shown, shown, "ab").figure.data]
        assert ("In the scan's top five" in keys) == is_top


def test_a_plot_is_on_white_with_its_caption_and_its_largest_heads_named():
    layout = standalone(crowded_map(), {"model": "me/model", "task": "mine.csv"}).layout
    assert layout.template.layout.plot_bgcolor == layout.template.layout.paper_bgcolor == "white"
    assert layout.template.data.heatmap[0].textfont.color == layout.template.layout.font.color
    assert layout.title.text == "M · model · mine.csv"
    assert [(note.text, note.x, note.y) for note in layout.annotations[1:3]] == [("L10H7", 7, 10), ("L9H9", 9, 9)]
    assert len(signed_head_maps("m", {"flat": np.ones((3, 3))}, "Effect").figure.layout.annotations) == 1


def test_a_heads_name_stands_clear_of_its_reliable_dot(study, setup):
    chart = head_accuracy(study.scan().rank().table, setup.shape, threshold=0.0)
    lifts = [label.ay for label in chart.figure.layout.annotations if re.fullmatch(r"L\dH\d", label.text)]
    assert lifts and all(lifts)


@pytest.mark.browser
def test_labels_do_not_overprint(browser):
    page = browser.new_page(viewport={"width": 720, "height": 800})
    charts = [crowded_map(), crowded_map(4), crowded_scatter()]
    pages = [standalone(chart, {}).to_html(include_plotlyjs=chart is charts[0], full_html=False) for chart in charts]
    page.set_content("".join(pages))
    page.wait_for_function("document.querySelectorAll('.gtitle').length == 3")
    boxes = page.locator(".annotation-text").evaluate_all("all => all.map(text => text.getBoundingClientRect())")
    assert len(boxes) > 20
    for a, b in combinations(boxes, 2):
        assert a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]


@pytest.mark.browser
def test_a_result_saves_its_figure_at_the_size_asked_for(browser, study, tmp_path):
    svg = study.evaluate(plan_for(study)).save_figure(tmp_path / "a.svg", width=5, height=2).read_text()
    assert " · small<" in svg
    assert [float(size) for size in re.search(r'width="([\d.]+)" height="([\d.]+)"', svg).groups()] == [5 * 96, 2 * 96]


@pytest.mark.browser
def test_a_saved_heatmap_is_shapes_in_a_column_with_its_whole_caption(browser, tmp_path):
    figure = standalone(crowded_map(4), {"model": "a-long-name " * 9, "task": "<b>mine</b>.csv"})
    svg = save_figure(figure, tmp_path / "a.svg").read_text()
    assert "<image" not in svg and "&lt;b&gt;mine" in svg.replace("&#60;", "&lt;").replace("&#62;", "&gt;")
    page = browser.new_page(viewport={"width": 400, "height": 900})
    page.set_content(f"<body style='margin: 0'>{svg}")
    cells = page.locator(".cells").first.locator("rect")
    assert page.locator(".cells rect").count() == 4 * 144
    # L10H7 is at the scale's end, L9H9 is five sixths of the way to the other, and L0H0 is nothing.
    assert [cells.nth(place).get_attribute("fill") for place in (127, 117)] == ["rgb(213,94,0)", "rgb(31,131,195)"]
    assert float(cells.nth(117).get_attribute("fill-opacity")) == pytest.approx(5 / 6, abs=0.01)
    assert cells.nth(127).bounding_box()["y"] < cells.nth(0).bounding_box()["y"]
    whole, caption = (page.locator(part).first.bounding_box() for part in ("svg", ".gtitle"))
    assert whole["width"] == pytest.approx(3.3 * 96, abs=1)
    assert caption["x"] > 0 and caption["y"] + caption["height"] <= whole["height"]
    for axis in page.locator("[class^=x][class$=title]").all():
        assert axis.bounding_box()["y"] + axis.bounding_box()["height"] <= caption["y"]


@pytest.mark.browser
def test_a_pdf_holds_no_bitmap_and_is_not_cut_by_margins(browser, tmp_path):
    pdf = save_figure(standalone(crowded_map(), {"model": "gpt2"}), tmp_path / "a.pdf").read_bytes()
    assert b"/Subtype /Image" not in pdf
    width, height = map(float, re.search(rb"/MediaBox \[0 0 ([\d.]+) ([\d.]+)\]", pdf).groups())
    assert width == pytest.approx(3.3 * 72, abs=1)
    if not shutil.which("pdftotext"):
        pytest.skip("poppler is not installed, so the caption's place was not checked")
    words = subprocess.run(["pdftotext", "-bbox", tmp_path / "a.pdf", "-"], capture_output=True, text=True).stdout
    right, bottom = map(float, re.search(r'xMax="([\d.]+)" yMax="([\d.]+)">gpt2<', words).groups())
    assert right < width and bottom <= height


def test_a_chrome_that_cannot_start_gets_a_message(tmp_path, monkeypatch):
    (chrome := tmp_path / "chrome").write_text("#!/bin/sh\nexit 1\n")
    chrome.chmod(0o755)
    monkeypatch.setenv("BROWSER_PATH", str(chrome))
    with pytest.raises(RasteerError, match="found but did not start"):
        save_figure(standalone(crowded_map(), {}), tmp_path / "a.pdf")


def test_saving_names_its_extra_and_its_formats(study, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "kaleido", None)
    for name, message in (("a.svg", r"rasteer-explorer\[figures\]"), ("a.doc", r"one of \.svg, \.pdf")):
        with pytest.raises(RasteerError, match=message):
            study.evaluate().save_figure(tmp_path / name)


def test_the_citation_has_this_version():
    assert f"\nversion: {VERSION}\n" in (Path(__file__).parents[2] / "CITATION.cff").read_text()


def test_token_views_fold_the_template_and_keep_its_share():
    tokens, folded = ["<s>", "user", "Hi", "!", "</s>", "\n"], [True, True, False, False, True, True]
    assert sources(tokens, [1, 2, 3, 4, 5, 6], folded).data["value"].tolist() == [3, 3, 4, 11]
    pattern = np.tril(np.ones((6, 6))) / np.arange(1, 7)[:, None]
    chart = attention(tokens, pattern[2:], folded)
    assert chart.figure.layout.xaxis.ticktext[0] == "0: ⋯ 2 template tokens"
    assert chart.data.query("position == 5")["attention"].tolist() == pytest.approx([2 / 6, 1 / 6, 1 / 6, 2 / 6])
    strip = render("tokens", tokens=tokens, runs=token_runs(6, folded), values=[], fold_label=fold_label)
    assert strip.count("2 template tokens") == 2 and "&lt;s&gt;" in strip


def test_a_change_in_logits_is_not_printed_as_a_percentage(study):
    through = study.inspect("L1H1", "f(g(1").through
    assert readable(through)["change"].tolist() == [f"{change:.4g}" for change in through["change"]]
    assert readable(study.perplexity(Plan(study.scan().provenance["model"]), passages=1))["change"][0] == "+0.0%"
