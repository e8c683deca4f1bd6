"""The real server in a real browser. The model is a tiny one wherever GPT-2 would prove nothing more."""

import json
import re
import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from rasteer_core import Plan
from rasteer_core.components import Component
from scripts.browser import await_rows, current, drag, margin, settle, slider
from tests.dashboard.driving import (
    HEAR_SLOWLY,
    IDLE,
    PAUSABLE,
    SEND_LATE,
    answer,
    click_name,
    click_point,
    expect_margin,
    expect_query,
    expect_words,
    prompt,
    prompt_text,
    role,
)

pytestmark = pytest.mark.browser


@pytest.mark.real
@pytest.mark.reproduction
def test_a_slider_mends_gpt2s_answer(visit):
    page = visit("/steer?tool=save")
    expect(prompt(page)).to_have_value("#print the string 527\nprint(str(str(527")
    expect(answer(page)).to_have_text("))")
    drag(page, "Top-k", 5 / 60)
    expect(answer(page)).to_have_text(")))")
    expect_words(page, "a mistake only by the paper's rule")
    role(page, "link", name="Explain").click()
    expect_words(page, "With the plan, the model is right")
    page.goto(page.url.replace("k=5", "k=0"))
    for action in ("Try the rescue", "Halve"):
        role(page, "button", name=action).click()
        expect(current(page.locator(".answer.steered"))).to_contain_text("✓ right")
        role(page, "button", name="Remove the plan").click()
        expect(page.locator(".answer.steered")).to_have_count(0)


def test_controls_follow_a_slider_and_tabs_stay_apart(visit, expect_steered):
    page, other = visit("/steer?tool=hand"), visit("/steer?tool=hand", SEND_LATE)
    expect_steered(page, 0)
    drag(page, "Top-k", 5 / 60)
    expect_steered(page, 5)
    drag(other, "Scale", 1)
    expect(slider(other, "Scale")).to_have_value("2")
    for words in ("mean dev accuracy (top-1) went from", "5 random components", "Cost: surprise at prose"):
        expect_words(page, words)
    expect_steered(other, 0)
    expect_query(other, scale="2.0", tool="hand")

    role(page, "link", name="Explain").click()
    expect_words(page, "With the plan, the model")
    expect_query(page, k="5", tool="hand")
    expect_words(visit(page.url), "With the plan, the model")


def test_an_example_fills_the_prompt_and_typing_replaces_it(visit):
    page = visit("/steer?tool=save&prompt=g(2")
    expect(prompt(page)).to_have_value("g(2")
    role(page, "combobox", name="Examples").fill("f([g(1")
    role(page, "option", name="f([g(1").click()
    expect(prompt(page)).to_have_value("f([g(1")
    prompt(page).fill("g(2")
    page.keyboard.press("Control+Enter")
    expect_query(page, prompt="g(2", tool="save")


def test_the_keyboard_keeps_its_slider_and_a_pill_can_be_let_go(visit, expect_steered):
    page = visit("/steer?tool=save")
    expect_steered(page, 0)
    slider(page, "Scale").focus()
    for scale in ("1.55", "1.6", "1.65"):
        page.keyboard.press("ArrowRight")
        expect_query(page, scale=scale, tool="save")
    page = visit("/?group=mlps")
    role(page, "radio", name="MLPs", checked=True).click()
    expect_query(page)


def test_back_and_forward_undo_and_redo_a_setting(visit, expect_steered):
    page = visit("/steer?tool=save")
    expect_steered(page, 0)
    expect_query(page, tool="save")
    drag(page, "Top-k", 5 / 60)
    expect_query(page, k="5", tool="save")
    for move, top_k in ((page.go_back, 0), (page.go_forward, 5)):
        move()
        expect_steered(page, top_k)
        expect(slider(page, "Top-k")).to_have_value(str(top_k))
    role(page, "link", name="Learn").click()
    expect_words(page, "Step 1 of")
    expect_query(page, k="5", tool="save")
    for k in (5, 0):
        page.go_back()
        expect_steered(page, k)
        assert "/steer" in page.url
    page.go_back()
    assert page.url.endswith(("about:blank", IDLE))


def test_the_address_follows_a_slider_that_moves_back_before_the_reply(visit, expect_steered):
    page = visit("/steer?tool=save", HEAR_SLOWLY)
    expect_steered(page, 0)
    settle(page)
    slider(page, "Scale").focus()
    page.evaluate("pause()")
    for key in ("ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
        page.wait_for_timeout(2000)
    page.evaluate("resume()")
    settle(page)
    expect_query(page, tool="save")


def test_a_cell_a_link_or_a_name_opens_a_component_each_time(visit, ranking):
    page = visit("/components")
    expect(current(page.locator(".lead"))).to_contain_text(f"the best, {ranking.of_kind('heads')[0].name}")
    click_point(page, "head-accuracy", 2 * 4 + 1)
    expect(role(page, "dialog")).to_contain_text("Head L2H1")
    expect_query(page, component="L2H1")
    expect(role(visit(page.url), "dialog")).to_contain_text("Total effect")
    role(page, "button", name="Close").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    for place in (1, 2, 2):
        settle(page)
        click_name(page, place)
        expect(role(page, "dialog")).to_contain_text(f"Head {ranking.of_kind('heads')[place].name}")
        role(page, "button", name="Close").click()
        expect(page.get_by_role("dialog")).to_have_count(0)
    settle(page)
    unscored = next(f"l0n{n}" for n in range(48) if Component(0, "neuron", n) not in ranking.places)
    current(page.get_by_label("Open a component", exact=True)).fill(unscored)
    page.keyboard.press("Enter")
    expect(role(page, "dialog")).to_contain_text("not scored")
    expect(role(page, "dialog")).to_contain_text("The candidates' logits by sub-task")


def test_a_plan_makes_the_round_trip(visit, ranking, tmp_path):
    page = visit("/steer?k=2&hand=L2N3x0.5&tool=save")
    with page.expect_download() as download:
        role(page, "button", name="Save the plan").click()
    shutil.copy(download.value.path(), tmp_path / "plan.json")
    assert json.loads((tmp_path / "plan.json").read_text())["scales"] == {**ranking.top(2).scales, "L2N3": 0.5}
    expect(margin(page)).to_contain_text(".")
    steered = float(margin(page).text_content())
    fresh = visit("/steer?tool=save")
    (tmp_path / "other.json").write_text('{"format": 1, "model": "other", "scales": {}}')
    current(fresh.locator("input[type=file]")).set_input_files(tmp_path / "other.json")
    expect_words(fresh, "The plan is for other")
    current(fresh.locator("input[type=file]")).set_input_files(tmp_path / "plan.json")
    expect_margin(fresh, steered)
    drag(fresh, "Top-k", 2 / 60)
    expect(fresh.locator(".board .status")).to_contain_text("2 of the top 2 keep a scale from the loaded plan")


@pytest.mark.real
@pytest.mark.reproduction
def test_bad_links_and_markup_stay_harmless(visit, tmp_path):
    text = "<b id=made>x</b> **y** [z](#made) :smile: f(1"
    bad = {"k": "<b id=made>[z](#made)", "model": str(tmp_path), "hand": "L99H0x2"}
    page = visit("/?" + urlencode({"prompt": text, "more": "sources", **bad}))
    for words in ("was ignored", "is not a whole model", "L99H0 does not exist"):
        expect(current(page.get_by_test_id("stAlert").filter(has_text=words))).to_be_visible()
    expect(page.locator(".tokens .chip")).to_contain_text(
        ["<", "b", "␣id", "=", "made", ">", "x", "</", "b", ">", "␣**"]
    )
    assert page.locator("#made, a[href='#made']").count() == 0
    expect_query(page, prompt=text, more="sources")


def test_an_uploaded_task_is_previewed_mended_and_scanned(visit, tmp_path):
    nouns = ["key", "dog", "car", "book", "tree", "door"]
    rows = [
        f"The {noun}{s};{verb};<i>{kind}</i>"
        for noun in nouns
        for s, verb, kind in (("", "is", "one"), ("s", "are", "many"))
    ]
    (tmp_path / "mine.csv").write_text("\r\n".join(["Prompt;Answer;Subtask", *rows]), encoding="utf-16")
    page = visit("/components")
    role(page, "button", name="Upload your own task").click()
    current(page.locator("input[type=file]")).set_input_files(tmp_path / "mine.csv")
    current(page.get_by_text("Put a space before")).click()
    expect(role(page, "dialog")).to_contain_text("A leading space was added")
    role(page, "button", name="Use this task").click()
    expect(current(page.locator(".annotation-text").filter(has_text="<i>many</i>"))).to_be_visible()
    page.wait_for_function("location.search.includes('task=upload-')")
    expect_words(visit(page.url.replace("/components", "/steer")), "Unsteered, the model says")


@pytest.mark.parametrize("title", ["Explain", "Components", "Steer", "Experiments", "Learn"])
def test_each_page_is_at_its_released_address(visit, title):
    page = visit("/" if title == "Explain" else f"/{title.lower()}")
    expect(role(page, "link", name=title)).to_have_attribute("aria-current", "page")
    expect(current(page.locator(".lead"))).to_be_visible()
    assert page.get_by_text("Page not found").count() == 0


def test_typing_in_one_box_is_not_lost_to_an_edit_in_another(visit):
    page = visit("/?prompt=f(1&expect=)", SEND_LATE)
    prompt(page).fill("f(g(1")
    role(page, "textbox", name="Expected").click()
    page.keyboard.press("Control+A")
    page.keyboard.type("))x", delay=500)
    page.keyboard.press("Enter")
    expect_query(page, prompt="f(g(1", expect="))x")


def test_a_pathway_opens_its_component_escape_closes_it_and_a_gallery_prompt_comes_into_view(visit):
    page = visit("/?component=L1H1")
    expect(role(page, "dialog")).to_contain_text(re.compile("Over the whole task.*On this prompt", re.DOTALL))
    click_point(page, "pathways", 0)
    expect(role(page, "dialog").get_by_role("heading").first).to_contain_text(re.compile("L0|MLP0"))
    settle(page)
    with page.expect_download():  # it takes the focus out of the dialog
        current(role(page, "dialog").get_by_role("button", name="CSV")).click()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    current(page.locator("[class*=st-key-mistake-1] button")).click()
    expect(current(page.locator(".lead"))).to_be_in_viewport()


def test_an_experiment_outlives_a_reload_and_its_notice_leads_to_the_result(visit):
    page = visit("/experiments?experiment=controls")
    role(page, "button", name="Run", exact=True).click()
    expect(current(page.get_by_test_id("stProgress"))).to_contain_text("Other heads")
    page.goto(page.url.replace("/experiments", "/components"))
    expect_words(page, "Other heads: done.")
    role(page, "button", name="See the result").click()
    expect(role(page, "link", name="Experiments")).to_have_attribute("aria-current", "page")
    expect(current(page.get_by_test_id("stPlotlyChart"))).to_be_visible()
    expect(page.get_by_text("Other heads: done.")).to_have_count(0)


@pytest.mark.real
@pytest.mark.reproduction
def test_dragging_the_prior_away_raises_accuracy_with_no_word_from_the_server(visit):
    page = visit("/mechanism", PAUSABLE)
    heaps = page.locator("[class*=st-key-chart-separation-and-prior]")
    expect(heaps).to_contain_text("77% right")
    settle(page)
    page.evaluate("pause()")
    rail = heaps.locator(".slider-rail-touch-rect").bounding_box()
    page.mouse.move(rail["x"] + 5, rail["y"] + 10)
    page.mouse.down()
    page.mouse.move(rail["x"] + rail["width"], rail["y"] + 10, steps=5)
    expect(heaps).to_contain_text("99% right")
    expect(heaps).to_contain_text("separation 0.99 · prior +0.00")


@pytest.mark.parametrize("asked", [{}, {"prompt": "f(g(1"}, {"prompt": "f(g(1", "against": ")"}])
def test_the_biases_follow_a_drag_with_no_word_from_the_server(visit, served, model, ranking, asked):
    biases = {")": 2.0, "))": 9.0, "))))": -3.0}
    page = visit(f"/steer?{urlencode({'k': 3, 'biases': json.dumps(biases), **asked})}", PAUSABLE)
    await_rows(page, 1)
    study = served(model)[0]
    halved = Plan(model, ranking.top(3, 1.5).scales, biases={text: bias / 2 for text, bias in biases.items()})
    true = study.explain(prompt_text(page), halved, against=asked.get("against"))
    page.evaluate("pause()")
    drag(page, "Token biases", 0.5, release=False)
    expect_margin(page, true.margin)
    expect(answer(page)).to_have_text(true.said)
    page.evaluate("resume()")
    page.mouse.up()
    page.wait_for_url("**bias=0.5**", wait_until="commit")
    expect_margin(page, true.margin)


def test_the_plan_is_named_on_every_page_and_can_be_removed_after_a_reload(visit):
    page = visit("/steer?k=2")
    for title in ("Explain", "Components", "Mechanism", "Circuit", "Experiments", "Learn"):
        role(page, "link", name=title).click()
        expect(role(page, "link", name=title)).to_have_attribute("aria-current", "page")
        expect_words(page, "Active plan: Top 2 heads × 1.5")
    expect_query(page, k="2")
    page.reload()
    role(page, "button", name="Remove the plan").click()
    expect_query(page)
    role(page, "link", name="Explain").click()
    expect_words(page, "No plan is active")


def test_explain_opens_on_one_figure_and_the_others_are_a_click_away(visit):
    page = visit("/")
    settle(page)
    expect(page.get_by_test_id("stPlotlyChart")).to_have_count(1)
    current(page.get_by_text("What else might it have said?")).click()
    expect(page.get_by_test_id("stPlotlyChart")).to_have_count(2)
    expect_query(page, more="tokens")


def test_a_code_box_copies_its_text(visit):
    page = visit("/steer?tool=save&bias=1&biases=" + json.dumps({")": 2.0}))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    box = current(page.get_by_test_id("stCode").filter(has_text="logit_bias"))
    settle(page)
    box.get_by_role("button", name="Copy", exact=True).click()
    expect(box).to_contain_text("Copied")
    assert list(json.loads(page.evaluate("navigator.clipboard.readText()"))["logit_bias"].values()) == [2.0]
