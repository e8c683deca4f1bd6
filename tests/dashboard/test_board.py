"""The steering board, on the page and in the demo's file, against real forwards of plain transformers."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.scan.ranking import Scoring
from rasteer_core.plan import Plan
from rasteer_core.study import setup_of
from rasteer_core.teaching.demo import demo_page
from rasteer_core.text.documents import asset
from scripts.browser import await_rows, current, drag, margin, settle, slider
from tests.dashboard.driving import HEAR_SLOWLY, IDLE, expect_margin, expect_query, expect_words, role
from tests.reference import Reference

pytestmark = pytest.mark.browser
TEXT = "</script><b id=made>f(g(1"


@pytest.fixture
def true_margin(tiny, ranking):
    reference = Reference(tiny())
    expected = reference.tokenizer.convert_tokens_to_ids("))")

    def margin_under(k, scale, **by_hand):
        logits = reference.logits(reference.encode(TEXT), {**ranking.top(k, scale).scales, **by_hand}).numpy()
        return float(logits[expected] - np.delete(logits, expected).max())

    return margin_under


def assert_follows_a_drag(page, true_margin):
    for k in (1, 7, 3):
        drag(page, "Top-k", k / 60, release=False)
        expect(slider(page, "Top-k")).to_have_value(str(k))
        expect_margin(page, true_margin(k, 1.5))
        expect(page.locator(".board .lead")).to_contain_text(f"Steering {k} head")
    assert page.locator(".heads button[title$='× 1.5']").count() == 3
    page.mouse.up()
    drag(page, "Scale", 0.85, release=False)
    expect_margin(page, true_margin(3, 1.85))
    page.mouse.up()
    assert page.locator("#made").count() == 0


def test_the_page_follows_a_drag_with_no_round_trip(visit, true_margin):
    page = visit(f"/steer?prompt={TEXT}", HEAR_SLOWLY)
    await_rows(page)
    page.evaluate("pause()")
    assert_follows_a_drag(page, true_margin)
    page.evaluate("resume()")
    expect_query(page, prompt=TEXT, k="3", scale="1.85")
    expect(slider(page, "Top-k")).to_have_value("3")


def test_the_demo_follows_a_drag_offline(browser, served, model, true_margin, tmp_path):
    path = tmp_path / "demo.html"
    path.write_text(
        demo_page(setup_of(served(model)[0]), Scoring(), [Ask(TEXT), Ask("f(1")]).compute(), encoding="utf-8"
    )
    assert path.stat().st_size < 2_000_000
    with browser.new_page(offline=True) as page:
        asked, errors = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(path.as_uri())
        expect(page.locator(".board .prompt")).to_have_text(TEXT)
        assert_follows_a_drag(page, true_margin)
        page.get_by_role("button", name="Use the fitted plan").click()
        expect(page.locator("#story")).to_contain_text("The fitted plan changes")
        page.get_by_role("button", name="The next prompt").click()
        expect(page.locator(".board .prompt")).to_have_text("f(1")
        assert (asked, errors) == ([path.as_uri()], [])


def test_a_board_is_not_shown_before_its_script_fills_it(browser):
    with browser.new_page() as page:
        page.set_content(f"<style>{asset('board.css')}</style>{asset('board.html')}")
        expect(page.locator(".board")).to_be_attached()
        assert not page.locator(".board").is_visible()


def test_a_small_probability_keeps_its_digits(visit, served, model):
    shares = [share for _, _, share in served(model)[0].explain(TEXT).candidates]
    assert any(1e-5 < share < 0.005 for share in shares)
    labels = visit(f"/steer?prompt={TEXT}").locator(".board .share")
    expect(labels.first).to_contain_text("%")
    for label, share in zip(labels.all_inner_texts(), shares, strict=True):
        if 1e-5 < share < 0.01:
            assert float(label.removesuffix("%")) == pytest.approx(100 * share, rel=0.06)


def test_a_point_that_is_not_there_is_pending_until_it_is_computed(visit, served, model, ranking):
    page = visit(f"/steer?prompt={'x ' * 40}f(1")
    expect_words(page, "This prompt is long")
    drag(page, "Top-k", 4 / 60, release=False)
    expect(margin(page)).to_have_text("pending")
    page.mouse.up()
    expect_margin(page, served(model)[0].explain(f"{'x ' * 40}f(1", ranking.top(4)).margin)


def test_keys_the_map_and_the_heads_steer_too(visit, true_margin):
    page = visit(f"/steer?prompt={TEXT}")
    expect_margin(page, true_margin(0, 1))
    slider(page, "Top-k").press("End")
    slider(page, "Scale").press("Home")
    expect(slider(page, "Top-k")).to_have_value("60")
    expect(slider(page, "Scale")).to_have_value("1")
    expect_query(page, prompt=TEXT, k="60", scale="1.0")
    await_rows(page)
    expect_words(page, "No top-k mends it")
    box = page.locator(".board .map").bounding_box()
    page.mouse.click(box["x"] + box["width"] * 2.5 / 61, box["y"] + box["height"] * 0.5 / 21)
    expect_query(page, prompt=TEXT, k="2", scale="2.0")
    page.get_by_role("button", name="L0H0 ").focus()
    page.keyboard.press("ArrowUp")
    for scale in (2, 0.5):
        page.keyboard.press("Enter")
        expect_margin(page, true_margin(2, 2, L1H0=scale))
    expect_query(page, prompt=TEXT, k="2", scale="2.0", hand="L1H0x0.5")


@pytest.fixture(scope="module")
def touch_tab(browser):
    with browser.new_page(has_touch=True) as page:
        yield page


@pytest.fixture
def touch_board(touch_tab, served, model):
    """Open Steer on a touch screen of some size."""

    def open_page(width, height):
        touch_tab.set_viewport_size({"width": width, "height": height})
        touch_tab.goto(f"{served(model)[1].url}/steer?model={model}")
        expect(slider(touch_tab, "Top-k")).to_be_enabled()
        return touch_tab

    yield open_page
    touch_tab.goto(served(model)[1].url + IDLE)


@pytest.mark.parametrize(("width", "height"), [(1366, 768), (390, 844)])
def test_the_board_fits_one_screen_and_takes_a_touch(touch_board, width, height):
    page = touch_board(width, height)
    box = page.locator(".board").bounding_box()
    assert box["x"] + box["width"] <= width and box["y"] + box["height"] <= height
    slider(page, "Top-k").tap()
    page.wait_for_url("**/*k=30*")
    expect_words(page, "Steering 12 heads")
    assert page.locator(".board").bounding_box()["y"] == pytest.approx(box["y"], abs=3)


def test_the_headline_follows_the_two_answers(browser):
    read = (
        """([view, point, steered]) => headline(view, point, steered).map(part => part.textContent ?? part).join('')"""
    )
    with browser.new_page() as page:
        page.add_script_tag(content=asset("board.js"))
        for was_right, is_right, said, steered in product((None, True, False), (True, False), "ab", ("", "It")):
            is_right = None if was_right is None else is_right
            view = {"unsteered": [0, "a", was_right], "answer": "c"}
            sentence = page.evaluate(read, [view, [0, said, is_right], steered])
            differs = bool(steered) and said != "a"
            assert ("fixes it" in sentence) == (differs and (was_right, is_right) == (False, True))
            assert ("breaks it" in sentence) == (differs and (was_right, is_right) == (True, False))
            assert ("which is right" in sentence) == (not differs and (is_right if steered else was_right) is True)


def test_the_prompt_the_sliders_and_tall_bars_share_a_small_screen(visit):
    page = visit("/steer?k=2")
    page.set_viewport_size({"width": 1280, "height": 720})
    expect_words(page, "Token biases alone")
    settle(page)
    for shown in (".board", ".st-key-accuracy [data-testid=stPlotlyChart]", ".st-key-steered-prompt textarea"):
        expect(current(page.locator(shown))).to_be_in_viewport(ratio=0.99)
    plot = current(page.locator(".st-key-accuracy .js-plotly-plot"))
    assert plot.evaluate("plot => plot._fullLayout._size.h / 1.04") >= 180
    assert plot.locator(".legend .scrollbar").evaluate("bar => bar.getBBox().height") == 0
    page.set_viewport_size({"width": 1024, "height": 720})
    expect(page.locator("header").get_by_role("link", name="Learn")).to_be_in_viewport(ratio=1)


def test_a_loaded_readout_follows_a_drag_is_in_the_maps_csv_and_goes_with_its_file(
    visit, served, model, ranking, tmp_path
):
    study = served(model)[0]
    vector = np.cos(np.arange(32))

    def true_margin(k, strength, bias):
        plan = Plan(model, ranking.top(k, 1.5).scales, biases={"))": bias}, readout={"))": strength * vector})
        return study.explain("f(g(1", plan).margin

    Plan(model, biases={"))": 2.0}, readout={"))": vector}).save(tmp_path / "mine.json")
    page = visit("/steer?tool=save&prompt=f(g(1")
    current(page.locator("input[type=file]")).set_input_files(tmp_path / "mine.json")
    expect_words(page, "of these 21 strengths")
    expect(slider(page, "Top-k")).to_be_hidden()
    drag(page, "Read-out", 0.5, release=False)  # the server hears of a move only on release
    assert abs(true_margin(0, 0.5, 2) - true_margin(0, 1, 2)) > 0.01
    expect_margin(page, true_margin(0, 0.5, 2))
    page.mouse.up()
    expect_words(page, "The loaded plan, with the read-out at 50%")

    role(page, "button", name="Top-k", exact=True).click()
    expect_words(page, "at all 1,281 settings")
    with page.expect_download() as saved:
        page.locator(".board .csv").click()
    table = pd.read_csv(saved.value.path())
    assert table.query("top_k == 3 and scale == 1.5")["margin"].item() == pytest.approx(
        true_margin(3, 0.5, 2), abs=1e-3
    )
    assert json.loads(table["provenance"][0])["settings"].keys() >= {"biases", "readout"}

    expect_words(page, "mine.json")
    role(page, "button", name="Remove the plan").click()
    expect(page.get_by_text("mine.json")).to_have_count(0)


def test_no_text_in_the_maps_csv_is_a_formula(browser):
    with browser.new_page() as page:
        page.add_script_tag(content=asset("board.js"))
        cells = page.evaluate("cells => cells.map(csvCell)", ["=1", " -x", 'a",', -1.5, None])
        assert cells == ['"\'=1"', '"\' -x"', '"a"","', -1.5, ""]


def test_heads_turned_down_differ_in_colour_from_heads_turned_up(visit):
    page = visit("/steer?hand=L0H0x2_L0H1x0.5")
    up, down = (role(page, "button", name=name) for name in ("L0H0 × 2", "L0H1 × 0.5"))
    colour = "cell => getComputedStyle(cell).backgroundColor"
    assert up.evaluate(colour) != down.evaluate(colour)


def test_a_swipe_over_the_map_scrolls_the_page_and_steers_nothing(touch_board):
    page = touch_board(390, 844)
    settle(page)
    box, touches = page.locator(".board .map").bounding_box(), page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 8]):
        finger = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2 - 20 * step}
        touches.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
    touches.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function("document.querySelector('[data-testid=stMain]').scrollTop > 50")
    expect(slider(page, "Top-k")).to_have_value("0")
