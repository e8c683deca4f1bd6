"""The table of methods, from Run to its table."""

import pytest
from playwright.sync_api import expect

from rasteer_core.dashboard.state.uploads import keep_upload
from rasteer_core.experiments.definitions.fixes import METHODS
from rasteer_core.study import setup_of
from rasteer_core.tasks.registry import load_task
from scripts.browser import current
from tests.dashboard.driving import role


@pytest.mark.browser
def test_the_table_of_methods_grows_row_by_row_and_ends_under_its_answer(visit, served, model, monkeypatch):
    monkeypatch.setenv("RASTEER_CACHE", str(setup_of(served(model)[0]).store.disk.folder.parent))
    rows = [{"prompt": f"k{n}", "answer": "xy"[n % 2], "counterfactual": f"j{n}"} for n in range(20)]
    page = visit(f"/experiments?experiment=baselines&task={keep_upload(load_task(rows))}")
    role(page, "button", name="Run").click()
    shown = current(page.get_by_test_id("stDataFrame")).locator("tbody tr")
    expect(shown.first).to_contain_text("unsteered")
    expect(page.get_by_test_id("stProgress")).to_be_visible()
    assert shown.count() < len(METHODS)
    expect(page.get_by_text("The lead over")).to_be_visible(timeout=400_000)
    expect(shown).to_have_count(len(METHODS))
    expect(shown.last).to_contain_text("LoRA")
