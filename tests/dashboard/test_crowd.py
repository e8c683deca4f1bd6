"""A classroom with more visitors than it can draw whole pages for."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from rasteer_core.dashboard.state.crowd import Crowd
from rasteer_core.study import Study, setup_of
from rasteer_core.teaching import warming
from scripts.browser import drag, serving
from tests.dashboard.driving import expect_margin, expect_query, expect_words
from tests.small import shrink_warming
from tests.tiny import given

# The real server, which is crowded for as long as a file exists.
CROWDED_BY_A_FILE = """
import os, sys, pytest
from rasteer_core.cli import main
from rasteer_core.dashboard.panels import moves
from rasteer_core.dashboard.state.crowd import Crowd
from tests.small import shrink_as_served
shrink_as_served(pytest.MonkeyPatch())
Crowd.is_large = property(lambda _: os.path.exists(sys.orig_argv[3]))
moves._READING_AFTER_SECONDS = 600
main(sys.argv[2:])
"""
# Its board never fills, so every move takes a forward.
LONG = f"{'x ' * 40}f(1"


@pytest.mark.parametrize(("visitors", "is_large"), [(3, False), (4, True)])
def test_a_crowd_is_four_at_once_and_outlasts_its_queue_a_little(visitors, is_large, monkeypatch):
    crowd, all_in, now = Crowd(), threading.Barrier(visitors), time.monotonic()
    monkeypatch.setattr("rasteer_core.dashboard.state.crowd.time", SimpleNamespace(monotonic=lambda: now))

    def visit(_):
        with crowd.joined():
            all_in.wait(30)
            return crowd.is_large

    with ThreadPoolExecutor(visitors) as threads:
        assert list(threads.map(visit, range(visitors))) == [is_large] * visitors
    assert crowd.is_large == is_large
    now += 3
    assert not crowd.is_large


@pytest.mark.browser
def test_in_a_crowd_the_board_answers_alone_and_the_page_follows_in_a_calm(browser, model, tmp_path, monkeypatch):
    shrink_warming(monkeypatch)
    monkeypatch.setattr(warming, "is_lessons_task", lambda _: False)
    for unseen in ("demo_page", "probe", "mechanism", "broken_prompts"):
        monkeypatch.setattr(warming, unseen, lambda *_: given([]))
    warming.warm(setup_of(study := Study(model)))
    crowded, ranking = tmp_path / "crowded", study.scan().rank()
    command = (sys.executable, "-c", CROWDED_BY_A_FILE, str(crowded), "--no-browser", "--port")
    with serving("--classroom", command=command) as server, browser.new_page() as page:
        page.goto(f"{server.url}/steer?prompt={LONG}")
        page.model, busy = setup_of(study).name, page.get_by_text("Many people are steering")
        drag(page, "Top-k", 3 / 60)
        expect_words(page, "Below is the nearest setting that was computed ahead, top 2 heads ×")
        expect(busy).to_have_count(0)

        crowded.touch()
        for k in (9, 6):
            drag(page, "Top-k", k / 60)
            expect_margin(page, study.explain(LONG, ranking.top(k)).margin)
            expect_words(page, f"Steering {k} heads")
            expect_query(page, prompt=LONG, k=str(k))
        expect(busy).to_be_visible()
        expect_words(page, "computed ahead, top 2 heads ×")
        expect(page.locator(".st-key-accuracy")).to_have_css("opacity", "0.35")

        crowded.unlink()
        expect_words(page, "computed ahead, top 5 heads ×")
        expect(busy).to_have_count(0)
        assert "Traceback" not in server.log.read_text()
