"""The Circuit page's first view: the routes between a prompt's tokens."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.trace.counterfactuals import Change
from rasteer_core.analyses.trace.scores import Route
from rasteer_core.analyses.trace.trace import answer, routes
from rasteer_core.dashboard.state import url
from rasteer_core.dashboard.state.view import View, from_query, to_query
from rasteer_core.study import setup_of
from scripts.browser import current, settle, slider
from tests.dashboard.driving import expect_query, expect_words, role

PROMPT = "f(g(1, 2"
FOR_ONE_PROMPT = {"counterfactual": "f(h(1, 2", "bracket": 4, "route": "4:8", "block": ("2", "4:8")}


@pytest.fixture
def state(monkeypatch):
    opened = View(prompt=PROMPT, routes=8, **FOR_ONE_PROMPT)
    monkeypatch.setattr(url.UrlState, "_view_in_url", lambda _: (opened, []))
    return url.UrlState("any")


@pytest.mark.parametrize(
    "change", [{"prompt": "h(1"}, {"model": "other"}, {"task": "ioi"}, {"bos": False}, {"chat": True}]
)
def test_what_was_chosen_for_one_prompt_goes_with_it(state, change):
    state.change(prompt=PROMPT, k=3)
    assert {name: getattr(state.view, name) for name in FOR_ONE_PROMPT} == FOR_ONE_PROMPT
    state.change(**change)
    assert not to_query(state.view).keys() & FOR_ONE_PROMPT.keys() and state.view.routes == 8


def test_another_counterfactual_keeps_the_blocks_and_drops_the_bracket_and_the_arc(state):
    state.change(counterfactual="f(g(1, 3")
    assert (state.view.bracket, state.view.route, state.view.block) == (None, None, ("2", "4:8"))


def test_the_view_is_a_link_and_a_link_to_an_edge_opens_the_heads():
    for view in (View(map=True, **FOR_ONE_PROMPT), View(edge=3), View(edge=3, between="heads"), View(between="heads")):
        assert from_query(to_query(view)) == (view, [])
    assert from_query({"edges": "65"})[0].between == "heads"
    view, notices = from_query({"block": "2_x", "route": "-1"})
    assert view == View() and len(notices) == 2


@pytest.mark.browser
def test_arcs_slide_are_chosen_and_blocked_and_another_bracket_is_changed(visit, served, model):
    setup = setup_of(served(model)[0])
    found = routes(setup, Ask(PROMPT), Change(bracket=2)).compute()
    page = visit("/circuit?prompt=f(g(1,+2&bracket=2&routes=4")
    arcs = page.locator("svg.arcs [data-route]:not([display=none])")
    expect(arcs).to_have_count(4)
    slider(page, "Routes").press("ArrowRight")
    expect(arcs).to_have_count(5)
    expect(page.locator(".routes output")).to_have_text(found.kept(5))
    asked = {"prompt": PROMPT, "bracket": "2", "routes": "5"}
    expect_query(page, **asked)

    third = found.largest()[2]
    arcs.nth(2).press("Enter")
    expect_query(page, **asked, route=str(third))
    settle(page)
    current(page.get_by_text("Block this route")).click()
    blocked = answer(setup, found, [third]).compute()
    expect(role(page, "status", name="Answer")).to_contain_text(f"{found.margin:+.2f} → {blocked.margin:+.2f}")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the routes as SVG").click()
    assert (
        ElementTree.fromstring(Path(download.value.path()).read_bytes())
        .find(f"*[@data-route='{third}']")
        .get("data-blocked")
    )

    role(page, "combobox", name="Hidden tokens").click()
    role(page, "option", name="2 «(»").click()
    page.keyboard.press("Escape")
    both = answer(setup, found, [third, Route(2)]).compute()
    expect(role(page, "status", name="Answer")).to_contain_text(f"→ {both.margin:+.2f}")

    page.locator("svg.arcs [data-bracket='4']").click()
    expect_query(page, **asked | {"bracket": "4", "block": f"{third}_2"})
    expect(page.get_by_role("textbox", name="Counterfactual")).to_have_attribute("placeholder", "f(g+1, 2")
    settle(page)
    other = routes(setup, Ask(PROMPT), Change(bracket=4)).compute()
    head = other.heads(*other.largest()[0])["name"][0]
    role(page, "button", name=head).click()
    expect(page.get_by_role("dialog").get_by_text(head).first).to_be_visible()
    expect(page).to_have_url(re.compile(r"query=\d+&key=\d+"))

    page = visit("/circuit?prompt=f(g(1&counterfactual=f(1")
    expect_words(page, "The counterfactual has 4 tokens")
    expect(page.get_by_role("textbox", name="Counterfactual")).to_have_value("f(1")
