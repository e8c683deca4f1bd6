"""A user's own file in the browser: its columns, its preview, its effects and its tables."""

import html
import json
import re
import shutil
import time
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect
from streamlit.testing.v1 import AppTest

from rasteer_core.dashboard.state import uploads
from rasteer_core.engine.store.cache import open_store
from rasteer_core.tasks.registry import load_task
from scripts.browser import current, settle
from tests.dashboard.driving import click_name, click_point, expect_words, role
from tests.reference import Reference
from tests.tasks import DATA

ROWS = [{"clean": f"f({n}", "corrupt": f"g({n}", "label": [")" * (1 + n % 2), ":"], "bad": "x"} for n in range(20)]


def test_an_upload_is_kept_whole_with_what_reproduces_it():
    options = {"columns": {"answer": "label", "wrong": "bad"}, "shots": 1}
    task = load_task(ROWS, **options)
    name = uploads.keep_upload(task, options)
    uploads._latest.clear(), open_store().forget()
    found = uploads.find_task(name)
    assert (found.examples, found.patching_settings) == (task.examples, task.patching_settings)
    assert uploads.upload_source(name) == (task.name, options)


def test_an_upload_keeps_its_factors_and_its_chat():
    rows = [{"prompt": f"f({n}", "answer": f"{n % 2}", "depth": n % 3} for n in range(20)]
    task = load_task(rows, chat=True, shots=1)
    name = uploads.keep_upload(task, {"shots": 1})
    assert name != uploads.keep_upload(
        load_task([row | {"depth": 7 - row["depth"]} for row in rows], chat=True, shots=1)
    )
    uploads._latest.clear(), open_store().forget()
    kept = uploads.find_task(name)
    assert kept.examples[2].factors == (("depth", 2),)
    assert (kept.fingerprint, kept.examples, kept.description) == (task.fingerprint, task.examples, task.description)


def upload(page, path):
    role(page, "button", name="Upload your own task").click()
    current(page.locator("input[type=file]")).set_input_files(path)


def choose(page, label, column):
    box = role(page, "dialog").get_by_test_id("stSelectbox").filter(has=page.get_by_text(label, exact=True))
    current(box.get_by_role("combobox")).click()
    role(page, "option", name=column, exact=True).click()


@pytest.mark.browser
def test_from_columns_to_effects(visit, tmp_path):
    (tmp_path / "mine.json").write_text(json.dumps({"prompts": ROWS}))
    page = visit("/components?show=effects")
    upload(page, tmp_path / "mine.json")
    expect_words(page, "Choose the column that holds the answer")
    choose(page, "Answer", "label")
    expect_words(page, "Accuracy is top-1")
    choose(page, "Wrong answer", "bad")
    expect_words(page, "Accuracy is forced choice")
    role(page, "button", name="Use this task").click()
    expect_words(page, "so patching says little here. By sensitivity,")
    role(page, "radio", name="Patching effect").click()
    expect_words(page, "By real patching")
    expect_words(page, "Do the reliable heads matter?")
    click_point(page, "patching-of-heads", 5)
    expect(role(page, "dialog")).to_contain_text("L1H1")


@pytest.mark.browser
def test_jobs_that_end_leave_a_dialog_and_its_half_typed_text_alone(visit, served, model, tmp_path):
    (tmp_path / "mine.json").write_text(json.dumps(ROWS))
    folder = shutil.copytree(model, tmp_path / "model")
    hold = tmp_path / "model.held"
    hold.touch()
    page = visit(f"/components?model={folder}")
    expect(page.get_by_test_id("stSidebar")).to_contain_text("Loading the model")
    upload(page, tmp_path / "mine.json")
    expect_words(page, "Choose the column that holds the answer")
    choose(page, "Answer", "label")
    expect(use := role(page, "button", name="Use this task")).to_be_disabled()
    template = role(page, "textbox", name="Template")
    template.press_sequentially("half {ty")
    dialog = role(page, "dialog").element_handle()

    hold.unlink()
    expect(use).to_be_enabled()
    page.wait_for_timeout(2500)  # the sidebar's job has polled by now
    assert dialog.evaluate("node => node.isConnected")
    expect(template).to_be_focused()
    expect(template).to_have_value("half {ty")

    role(page, "dialog").get_by_label("Close").click()
    expect_words(page, "Scanned: every head")
    assert "Traceback" not in served(model)[1].log.read_text()


@pytest.fixture
def unrestricted(monkeypatch):
    monkeypatch.setenv("RASTEER_MODE", "unrestricted")


def empty_page():
    from rasteer_core.dashboard.frame import run_page

    run_page(lambda: None, needs_weights=True)


def dialog_with(model, name, data):
    app = AppTest.from_function(empty_page, default_timeout=120)
    app.query_params["model"] = model
    app.session_state["uploading"] = True
    awaited(app, lambda: app.file_uploader).set_value((name, data, "text/plain")).run()
    return app


def box(app, label):
    return next(each for each in app.selectbox if each.label == label)


def awaited(app, find):
    """The first that is found, once the jobs before it have ended."""
    for _ in range(600):
        assert not app.run().error and not app.exception
        if found := list(find()):
            return found[0]
        time.sleep(0.1)
    raise AssertionError("it was never shown")


def first_rows(app):
    table = awaited(app, lambda: (each for each in app.get("html") if "as the model gets them" in each.proto.body))
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", table.proto.body)).split())


def test_token_ids_are_shown_decoded(unrestricted, model, tiny):
    ids = Reference(tiny()).encode("))")[-1], Reference(tiny()).encode("x")[-1]
    rows = [f"f({n},{ids[0]},{ids[1]}" for n in range(9)]
    app = dialog_with(model, "ids.csv", "\n".join(["clean,correct_idx,incorrect_idx", *rows]).encode())
    assert "f ( 0 Answer )) Wrong x" in first_rows(app)
    assert any(f'{ids[0]} is "))" and {ids[1]} is "x"' in each.value.replace("\\", "") for each in app.warning)


@pytest.mark.slow
def test_a_nested_file_s_first_rows_are_shown_as_the_model_gets_them(unrestricted, model):
    app = dialog_with(model, "names.jsonl", (DATA / "nested-names.jsonl").read_bytes())
    assert ["metadata.indirect_object", "Ann"] in app.dataframe[-1].value.to_numpy().tolist()
    box(app, "Answer").select("metadata.indirect_object")
    box(app, "Counterfactual").select("s2_io_flip_counterfactual.prompt").run()
    shown = first_rows(app)
    assert "Prompt <|endoftext|> A f t e r" in shown and "t o Answer ␣ A n n Counterfactual" in shown
    assert shown.count("Counterfactual") == 3


@pytest.mark.browser
def test_a_figure_downloads_as_svg_png_and_csv_named_for_its_model_and_task(visit, model):
    page = visit("/components")
    settle(page)
    figure = current(page.locator("[class*=st-key-figure-chart-head-accuracy]"))
    saved = {}
    for ending, button in (("svg", ".save-svg"), ("png", ".save-png"), ("csv", "[class*=st-key-csv-of] button")):
        figure.hover()
        with page.expect_download() as download:
            figure.locator(button).first.click()
        assert download.value.suggested_filename == f"{Path(model).name}-parentheses-head-accuracy.{ending}"
        saved[ending] = download.value.path().read_bytes()
    assert f"Head accuracy · {Path(model).name} · parentheses" in saved["svg"].decode()
    assert b"<image" not in saved["svg"] and b'class="cells"' in saved["svg"]
    assert not figure.locator(".modebar-btn").is_visible()
    assert saved["png"].startswith(b"\x89PNG")


@pytest.mark.browser
def test_a_prompt_that_is_too_long_is_refused_by_its_row(visit, tmp_path):
    rows = [f"{'x ' * 1200 * (row == 17)}f({row},{')' * (1 + row % 2)}" for row in range(2, 30)]
    (tmp_path / "mine.csv").write_text("\n".join(["prompt,answer", *rows]))
    page = visit("/components")
    upload(page, tmp_path / "mine.csv")
    expect(role(page, "dialog")).to_contain_text("row 17: The prompt has")
    expect(page.get_by_role("button", name="Use this task")).to_have_count(0)


@pytest.mark.browser
def test_the_ranked_table_keeps_its_sort_and_downloads_its_own_rows(visit, ranking):
    page = visit("/components")
    settle(page)
    with page.expect_download() as download:
        current(page.locator(".st-key-csv-ranking button")).click()
    heads = [head.name for head in ranking.of_kind("heads")]
    saved = pd.read_csv(download.value.path())
    assert (saved["name"].tolist(), saved["rank"].tolist()) == (heads, list(range(1, len(heads) + 1)))

    page.set_default_timeout(30_000)
    grid = current(page.get_by_test_id("stDataFrame"))
    first = grid.get_by_test_id("glide-cell-1-0")
    expect(first).to_have_text(heads[0])
    assert heads[0] != min(heads)
    click_name(page, -1)
    expect(first).to_have_text(min(heads))
    click_name(page, 0)
    expect(role(page, "dialog")).to_contain_text(min(heads))
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    settle(page)
    expect(first).to_have_text(min(heads))
