"""What the browser tests share."""

import re
import sys
from contextlib import suppress
from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect

from scripts.browser import current, margin, settle

GPT2 = "openai-community/gpt2"
STREAMLIT_RUN = (sys.executable, "-m", "streamlit", "run", "app.py", "--server.headless=true", "--server.port")
SMALL_SERVER = (sys.executable, "-m", "tests.dashboard.server", *STREAMLIT_RUN[3:])
# Where a tab waits between tests.
IDLE = "/_stcore/health"
# A spinner would keep a core busy for as long as a test waits, and an opening expander moves what a test aims at.
NO_ANIMATION = """addEventListener('DOMContentLoaded', () => document.head.insertAdjacentHTML('beforeend',
    '<style>*, ::before, ::after { animation-duration: 0s !important; transition-duration: 0s !important }</style>'));
    { const animate = Element.prototype.animate;
    Element.prototype.animate = function (frames) { return animate.call(this, frames, 0) } }"""
SEND_LATE = """{ const send = WebSocket.prototype.send;
    WebSocket.prototype.send = function (data) { setTimeout(send.bind(this, data.slice()), 700) } }"""
_HEARING = """{ const listen = WebSocket.prototype.addEventListener; let line = Promise.resolve();
    const after = step => { line = line.then(step) };
    window.pause = () => { const paused = new Promise(go => { window.resume = go }); after(() => paused) };
    WebSocket.prototype.addEventListener = function (type, hear) {
        const slowly = event => { after(() => %s); after(() => hear(event)) };
        listen.call(this, type, type === 'message' ? slowly : hear) } }"""
# `pause` holds the server's messages back, until `resume`.
PAUSABLE = _HEARING % "null"
# They also arrive one by one, so the browser shows every half-drawn page.
HEAR_SLOWLY = _HEARING % "new Promise(go => setTimeout(go, 20))"


def role(page, name, /, **options):
    return current(page.get_by_role(name, **options))


def expect_words(page, words):
    expect(current(page.get_by_text(words))).to_be_visible()


def answer(page):
    return page.locator(".board .said")


def prompt(page):
    return role(page, "textbox", name="Prompt", exact=True)


def prompt_text(page):
    """The box is on the page a moment before its text."""
    expect(prompt(page)).not_to_be_empty()
    return prompt(page).input_value()


def expect_query(page, **wanted):
    """The address changes after the page has drawn, so wait for it."""
    wanted = {"model": page.model, **wanted}
    with suppress(PlaywrightTimeout):
        page.wait_for_url(lambda url: query_of(url) == wanted, wait_until="commit")
    assert query_of(page.url) == wanted


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query, keep_blank_values=True))


def click_point(page, chart, index):
    """Click one of the points that lie over a heatmap's cells, once no late result can move it."""
    settle(page)
    point = page.locator(f"[class*=st-key-chart-{chart}] .scatterlayer .point").nth(index)
    expect(point).to_be_attached()
    point.hover(force=True)
    page.wait_for_timeout(200)
    page.mouse.down()
    page.mouse.up()


def click_name(page, row):
    """The ranking is drawn on a canvas, so a name is found by its place. Row -1 is the column's header."""
    table, place = current(page.get_by_test_id("stDataFrame")), {"x": 76, "y": 53 + 35 * row}
    table.hover(position=place)
    page.wait_for_timeout(200)
    table.click(delay=100, position=place)


def expect_margin(page, true):
    """It is shown to three decimals, and a batch may round the last the other way."""
    near = "|".join({re.escape(f"{true + error:+.3f}") for error in (-2e-4, 0, 2e-4)})
    expect(margin(page)).to_have_text(re.compile(f"^({near})$"))
