"""The real server in a real browser, on GPT-2 Small."""

import json
import shutil
import sys
from contextlib import suppress
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect

from scripts.browser import click_slider, serving, settle, slider

pytestmark = [pytest.mark.browser, pytest.mark.real]
STREAMLIT_RUN = (sys.executable, "-m", "streamlit", "run", "app.py", "--server.headless=true", "--server.port")
SEND_LATE = """{ const send = WebSocket.prototype.send;
    WebSocket.prototype.send = function (data) { setTimeout(send.bind(this, data.slice()), 700) } }"""


@pytest.fixture(scope="module")
def server(browser, gpt2_cache):
    with serving(command=STREAMLIT_RUN, environment={"RASTEER_CACHE": str(gpt2_cache)}) as running:
        yield running
        assert "Traceback" not in running.log.read_text()


@pytest.fixture
def visit(browser, server):
    """Open an address in a browser profile of its own."""
    pages = []

    def open_page(address, slow_network=False):
        pages.append(page := browser.new_page(viewport={"width": 1366, "height": 1400}))
        if slow_network:
            page.add_init_script(SEND_LATE)
        page.set_default_timeout(120_000)
        page.goto(address if address.startswith("http") else server.url + address)
        return page

    yield open_page
    for page in pages:
        page.close()


def answer(page, side="steered"):
    return page.locator(f".answer.{side} b").first


def prompt(page):
    return page.get_by_role("textbox", name="Prompt", exact=True)


def expect_query(page, **wanted):
    """The address changes after the page has drawn, so wait for it."""
    wanted = {"model": "openai-community/gpt2", **wanted}
    with suppress(PlaywrightTimeout):
        page.wait_for_url(lambda url: query_of(url) == wanted, wait_until="commit")
    assert query_of(page.url) == wanted


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query, keep_blank_values=True))


def click_point(page, chart, index):
    """Click one of the points that lie over a heatmap's cells."""
    point = page.locator(f"[class*=st-key-chart-{chart}] .scatterlayer .point").nth(index)
    expect(point).to_be_attached()
    page.wait_for_timeout(500)
    point.hover(force=True)
    page.wait_for_timeout(200)
    page.mouse.down()
    page.mouse.up()


def test_sliders_mend_the_answer_and_tabs_stay_apart(visit):
    page, other = visit("/steer?tool=hand"), visit("/steer?tool=hand", slow_network=True)
    expect(prompt(page)).to_have_value("#print the string 527\nprint(str(str(527")
    expect(answer(page)).to_have_text(")) ×2")
    click_slider(page, "Top-k", 5 / 60)
    expect(answer(page)).to_have_text("))) ×3")
    expect(answer(page, "unsteered")).to_have_text(")) ×2")
    click_slider(other, "Scale", 1)
    expect(slider(other, "Scale")).to_contain_text("2.00")
    expect(page.get_by_text("Steering helped: mean dev accuracy")).to_be_visible()
    expect(page.get_by_text("5 random components")).to_be_visible()
    expect(page.get_by_text("Perplexity, prose")).to_be_visible()
    expect(answer(other)).to_have_text(")) ×2")
    expect_query(other, scale="2.0", tool="hand")

    page.get_by_role("link", name="Explain").click()
    expect(page.get_by_text("Steered (5 components): The model is right")).to_be_visible()
    expect_query(page, k="5", tool="hand")
    expect(visit(page.url).get_by_text("Steered (5 components): The model is right")).to_be_visible()


def test_a_click_on_the_map_sets_the_sliders(visit):
    page = visit("/steer")
    expect(page.get_by_text("The answer wins")).to_be_visible()
    settle(page)
    click_point(page, "margin-map", 13 * 2 + 4)
    expect(answer(page)).to_have_text("))) ×3")
    expect_query(page, k="5", scale="1.3")


def test_an_example_fills_the_prompt_and_typing_replaces_it(visit):
    page = visit("/steer?tool=save&prompt=g(2")
    expect(prompt(page)).to_have_value("g(2")
    page.get_by_role("combobox", name="Examples").fill("f([g(1")
    page.get_by_role("option", name="f([g(1").click()
    expect(prompt(page)).to_have_value("f([g(1")
    prompt(page).fill("g(2")
    page.keyboard.press("Control+Enter")
    expect_query(page, prompt="g(2", tool="save")


def test_the_keyboard_keeps_its_slider_and_a_pill_can_be_let_go(visit):
    page = visit("/steer?tool=save")
    expect(answer(page)).to_have_text(")) ×2")
    slider(page, "Scale").get_by_role("slider").focus()
    for scale in ("1.55", "1.6", "1.65"):
        page.keyboard.press("ArrowRight")
        expect_query(page, scale=scale, tool="save")
    page = visit("/?group=mlps")
    page.get_by_role("radio", name="MLPs", checked=True).click()
    expect_query(page)


def test_back_and_forward_undo_and_redo_a_setting(visit):
    page = visit("/steer?tool=save")
    expect(answer(page)).to_have_text(")) ×2")
    expect_query(page, tool="save")
    click_slider(page, "Top-k", 5 / 60)
    expect_query(page, k="5", tool="save")
    for move, said, top_k in ((page.go_back, ")) ×2", "0"), (page.go_forward, "))) ×3", "5")):
        move()
        expect(answer(page)).to_have_text(said)
        expect(slider(page, "Top-k").get_by_test_id("stSliderThumbValue")).to_have_text(top_k)
    page.get_by_role("link", name="Learn").click()
    expect(page.get_by_text("Step 1 of")).to_be_visible()
    expect_query(page, k="5", tool="save")
    page.go_back()
    expect_query(page, k="5", tool="save")


def test_a_cell_or_a_name_opens_a_component_and_its_link_reopens_it(visit):
    page = visit("/components")
    expect(page.locator(".lead")).to_contain_text("2 sound heads and 12 specialists")
    click_point(page, "head-accuracy", 9 * 12 + 10)
    expect(page.get_by_role("dialog")).to_contain_text("Head L9H10")
    expect_query(page, component="L9H10")
    expect(visit(page.url).get_by_role("dialog")).to_contain_text("Total effect")
    page.get_by_role("button", name="Close").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    settle(page)
    page.get_by_test_id("stDataFrame").hover(position={"x": 150, "y": 88})
    page.get_by_test_id("stDataFrame").click(delay=100, position={"x": 150, "y": 88})
    expect(page.get_by_role("dialog")).to_contain_text("Head L10H5")
    page.get_by_role("button", name="Close").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    settle(page)
    page.get_by_label("Open a component", exact=True).fill("l0n1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("not scored")
    expect(page.get_by_role("dialog")).to_contain_text("The candidates' logits by sub-task")


def test_a_plan_makes_the_round_trip(visit, tmp_path):
    page = visit("/steer?k=2&hand=L3H3x0.5&tool=save")
    with page.expect_download() as download:
        page.get_by_role("button", name="Save the plan").click()
    shutil.copy(download.value.path(), tmp_path / "plan.json")
    assert json.loads((tmp_path / "plan.json").read_text())["scales"] == {"L9H10": 1.5, "L10H5": 1.5, "L3H3": 0.5}
    steered = page.locator(".answer.steered").text_content()
    page.close()
    fresh = visit("/steer?tool=save")
    (tmp_path / "other.json").write_text('{"format": 1, "model": "other", "scales": {}}')
    fresh.locator("input[type=file]").set_input_files(tmp_path / "other.json")
    expect(fresh.get_by_text("The plan is for other")).to_be_visible()
    fresh.locator("input[type=file]").set_input_files(tmp_path / "plan.json")
    expect(fresh.locator(".answer.steered")).to_have_text(steered)


def test_bad_links_and_markup_stay_harmless(visit, tmp_path):
    text = "<b id=made>x</b> **y** [z](#made) :smile: f(1"
    page = visit(
        "/?" + urlencode({"prompt": text, "k": "<b id=made>[z](#made)", "model": str(tmp_path), "hand": "L99H0x2"})
    )
    for words in ("was ignored", "is not a whole model", "L99H0 does not exist"):
        expect(page.get_by_test_id("stAlert").filter(has_text=words)).to_be_visible()
    expect(page.locator(".tokens")).to_contain_text("<b␣id=made>x</b>␣**y**")
    assert page.locator("#made, a[href='#made']").count() == 0
    expect_query(page, prompt=text)


def test_an_uploaded_task_is_previewed_mended_and_scanned(visit, tmp_path):
    nouns = ["key", "dog", "car", "book", "tree", "door"]
    rows = [
        f"The {noun}{s};{verb};<i>{kind}</i>"
        for noun in nouns
        for s, verb, kind in (("", "is", "one"), ("s", "are", "many"))
    ]
    (tmp_path / "mine.csv").write_text("\r\n".join(["Prompt;Answer;Subtask", *rows]), encoding="utf-16")
    page = visit("/components")
    page.get_by_role("button", name="Upload your own task").click()
    page.locator("input[type=file]").set_input_files(tmp_path / "mine.csv")
    page.get_by_text("Put a space before").click()
    expect(page.get_by_role("dialog")).to_contain_text("A leading space was added")
    page.get_by_role("button", name="Use this task").click()
    expect(page.locator(".annotation-text").filter(has_text="<i>many</i>")).to_be_visible()
    page.wait_for_function("location.search.includes('task=upload-')")
    expect(visit(page.url.replace("/components", "/steer")).locator(".lead").first).to_contain_text("the model says")
