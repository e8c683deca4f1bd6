"""What only a browser can tell of the lesson, the worksheet and the demo."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from rasteer_core import Study
from rasteer_core.analyses.mechanism.survey import survey
from rasteer_core.analyses.scan.ranking import Scoring
from rasteer_core.study import setup_of
from rasteer_core.teaching.demo import demo_page
from rasteer_core.teaching.lesson import LESSON, whole_lesson
from rasteer_core.teaching.printables import worksheet
from scripts.browser import current, drag, margin, settle, slider
from tests.dashboard.driving import expect_query, expect_words, role
from tests.teaching.small import shrink_the_lesson

pytestmark = pytest.mark.browser
PHONE = {"width": 390, "height": 844}


@pytest.fixture
def lesson(served, model):
    """Stored for the server too."""
    return whole_lesson(setup_of(served(model)[0])).compute()


def test_each_question_is_on_a_small_screen_and_each_answer_fits_a_phone(visit, lesson):
    page = visit("/learn")
    for number, step in enumerate(lesson.steps, 1):
        expect_words(page, f"Step {number} of")
        if step.question:
            page.set_viewport_size({"width": 1280, "height": 720})
            page.get_by_test_id("stSidebar").evaluate("sidebar => sidebar.style.display = ''")
            settle(page)
            expect(reveal := role(page, "button", name="Reveal the result")).to_be_in_viewport(ratio=1)
            current(page.get_by_test_id("stRadio").get_by_test_id("stMarkdownContainer").last).click()
            page.set_viewport_size(PHONE)
            page.get_by_test_id("stSidebar").evaluate("sidebar => sidebar.style.display = 'none'")
            reveal.click()
            plots = page.locator(".js-plotly-plot")
            expect(plots).to_have_count(len(step.figures))
            assert all(
                plot.bounding_box()["width"] <= PHONE["width"] for plot in page.get_by_test_id("stPlotlyChart").all()
            )
        role(page, "button", name="Next").click()
    expect_words(page, f"Step {len(LESSON) + 1} of")


def test_the_lessons_board_opens_unsteered_and_leaves_the_plan_alone(visit, lesson):
    page = visit("/learn?step=6&k=9")
    current(page.get_by_text("No clear change")).click()
    role(page, "button", name="Reveal the result").click()
    expect_query(page, k="9", step="6", guesses="-----q")
    page.reload()
    expect_words(page, re.compile("You predicted( it)?: No clear change"))
    current(page.get_by_text("Steer one prompt yourself")).click()
    expect(slider(page, "Top-k")).to_have_value("0")
    expect(slider(page, "Token biases")).to_have_count(0)
    unsteered = margin(page).inner_text()
    drag(page, "Top-k", 5 / 60)
    expect(margin(page)).not_to_have_text(unsteered)
    role(page, "button", name="Next").click()
    expect_query(page, k="9", step="7", guesses="-----q")


def test_a_link_shows_the_lessons_numbers_and_leads_back_to_the_readers_own_task(visit, lesson):
    page = visit("/learn?step=10&k=9&task=decoys")
    role(page, "button", name="Try to mend it").click()
    expect(slider(page, "Top-k")).to_have_value("5")
    page.wait_for_url(re.compile("split=test"), wait_until="commit")
    slider(page, "Top-k").press("ArrowRight")
    page.wait_for_url(re.compile("k=6"), wait_until="commit")
    role(page, "button", name="Back to step 10").click()
    expect_words(page, "The conclusion")
    expect_query(page, k="9", step="10", task="decoys")


def test_an_edited_line_changes_the_arcs(visit, lesson):
    page = visit("/learn?step=9&guesses=--------p")
    expect(page.locator(".arcs")).to_contain_text("5")
    role(page, "textbox", name="Now edit the line").fill('f("a(b", Q')
    page.keyboard.press("Control+Enter")
    expect(current(page.locator(".arcs"))).to_contain_text("Q")
    expect_query(page, step="9", guesses="--------p", line='f("a(b", Q')


def test_the_worksheet_prints_on_four_pages_and_the_demo_tells_the_story(browser, tiny, monkeypatch):
    shrink_the_lesson(monkeypatch)
    study = Study(tiny())
    setup = setup_of(study)
    lesson = whole_lesson(setup).compute()
    # An untrained model's steps may ask nothing, and would take less room.
    asking = [replace(step, question=step.question or 3 * step.result) for step in lesson.steps]
    with browser.new_page(offline=True, viewport=PHONE) as page:
        page.set_content(worksheet(setup, replace(lesson, steps=asking)))
        for paper in ("A4", "Letter"):
            assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format=paper, print_background=False))) == 4
        page.set_content(demo_page(setup, Scoring()).compute())
        expect(page.locator("h1")).to_have_text(lesson.conclusion.headline)
        expect(page.locator(".finding").first).to_contain_text(lesson.steps[1].result.partition(",")[0])
        expect(page.locator(".arcs:visible")).to_have_count(sum(bool(step.routes) for step in lesson.steps))
        expect(page.get_by_role("row", name="New read-out")).to_be_visible()
        page.locator("#pairs button").nth(1).click()
        pair = survey(setup).compute().pairs[1]
        expect(page.locator("#pairs [aria-pressed=true]")).to_have_text("))) or ))")
        for share, accuracy in (("0", pair.accuracy), ("1", pair.accuracy_without_prior)):
            slider(page, "Drag the prior away").fill(share)
            shown = page.locator("#balance").inner_text()
            assert float(shown.partition("%")[0]) == pytest.approx(100 * accuracy, abs=1)
        assert shown.endswith("prior +0.00")
        for heatmap in page.locator(".maps figure").all():
            assert heatmap.locator(".up-ticks span").all_inner_texts() == [*map(str, range(setup.shape.layers))]
            expect(heatmap.locator(".colour-scale")).to_contain_text(re.compile(r"\d"))
        costs = page.get_by_role("row", name="Top 5 heads").locator(".cost").all_inner_texts()
        assert costs == [f"{change:+.1%}" for change in study.perplexity(study.scan().rank().top(5))["change"]]
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
