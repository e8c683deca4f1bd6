"""The dashboard opens an adapter on a base that the visitor names."""

import shutil

import pytest

from rasteer_core import Study
from rasteer_core.dashboard.panels.reproduce import commands, python_code
from rasteer_core.dashboard.state.open_model import setup_query
from rasteer_core.dashboard.state.policy import classroom
from rasteer_core.dashboard.state.view import View
from rasteer_core.study import setup_of
from rasteer_core.teaching.warming import Warmed
from tests.dashboard.test_pages import click, enter, settled, show, small_server, text_of  # noqa: F401
from tests.tiny import edit_json, write_adapter

pytestmark = pytest.mark.filterwarnings("ignore::rasteer_core.engine.models.facts.ModelWarning")


@pytest.fixture
def adapter(tiny, tmp_path):
    """Its own base is quantized, as one trained with QLoRA names."""
    write_adapter(tmp_path / "adapter", own := shutil.copytree(tiny(), tmp_path / "own"))
    edit_json(own / "config.json", quantization_config={"bits": 4})
    return str(tmp_path / "adapter")


@pytest.mark.slow
def test_the_sidebar_takes_a_base_and_drops_it_with_the_adapter(show, adapter, tiny):  # noqa: F811
    app = show("components", model=adapter, base=tiny())
    visit = app.session_state["visit"]
    assert visit.setup.weights.source.other_base == str(tiny())
    assert f"--base={tiny()}" in commands(visit.setup, visit.view, visit.scoring, "f(1")
    assert f"base='{tiny()}'" in python_code(visit.setup, visit.view, visit.scoring, "f(1")

    enter(app, "Or any hub id or folder", str(tiny()))
    assert "base" not in settled(app).query_params
    app.text_input(key="adapter").set_value(adapter)
    assert "Its base" in text_of(click(app, "Open the adapter").warning)
    app.text_input(key="adapter").set_value(adapter)
    app.text_input(key="adapter's base").set_value(str(tiny()))
    assert click(app, "Open the adapter").session_state["visit"].setup.name == adapter


def test_a_classroom_takes_the_base_that_was_warmed_and_not_a_links(adapter, tiny):
    policy = classroom({adapter: Warmed(adapter, "float32", True, str(tiny()))})
    opened = setup_query(View(model=adapter, base=str(tiny("llama"))), policy).compute()
    assert opened.weights.source == setup_of(Study(adapter, base=tiny())).weights.source
