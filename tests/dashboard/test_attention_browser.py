"""Clicks on attention maps, and Explain and Components on a phone."""

from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from scripts.browser import settle
from tests.dashboard.driving import click_point, expect_query, role

pytestmark = pytest.mark.browser
# With BOS, it has six tokens.
PROMPT = "f(g(1"
SCROLLING_SIDEWAYS = """[...document.querySelectorAll("div, section")].filter(
    box => box.clientWidth > 100 && box.scrollWidth > box.clientWidth + 2
        && /auto|scroll/.test(getComputedStyle(box).overflowX)).length"""


def test_a_small_map_opens_its_head_and_a_cell_asks_why(visit):
    page = visit(f"/?more=attention&prompt={quote(PROMPT)}")
    click_point(page, "every-head-attention", 2 * 4 + 1)
    expect(role(page, "dialog")).to_contain_text("Head L2H1")
    expect(role(page, "dialog")).to_contain_text("Token 5,")
    # Only the cells on and below the diagonal have points: the rows before the fifth have ten.
    click_point(page, "attention", 10 + 2)
    expect(role(page, "dialog")).to_contain_text("Token 4,")
    expect_query(page, more="attention", prompt=PROMPT, component="L2H1", query="4", key="2")


def test_nothing_scrolls_sideways_on_a_phone(visit):
    page = visit(f"/?more=attention_layers&prompt={quote(PROMPT * 4)}&component=L2H1")
    page.set_viewport_size({"width": 390, "height": 800})
    expect(role(page, "dialog")).to_contain_text("Who wrote the keys")
    settle(page)
    assert page.evaluate(SCROLLING_SIDEWAYS) == 0
