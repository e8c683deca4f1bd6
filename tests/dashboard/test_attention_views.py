"""Attention, types and examples on the pages, and the gallery under a plan."""

import pytest

from rasteer_core import Plan, Study
from rasteer_core.analyses.inspect import examples
from tests.dashboard.test_pages import click, move, settled, show, small_server, text_of, words_of  # noqa: F401
from tests.tiny import PROMPT

pytestmark = pytest.mark.slow


def test_a_link_names_a_cell_and_another_prompt_forgets_it(show, tiny, monkeypatch):  # noqa: F811
    monkeypatch.setattr(examples, "PASSAGES", 2)
    app = show("explain", prompt=PROMPT, component="L2H1", query=5, key=2, more="attention")
    expected = Study(tiny()).inspect("L2H1", PROMPT, query=5, key=2).attention_score
    words = words_of(app)
    assert f"by {abs(expected.lead):.2f}. In the query" in words and "Token 5," in words
    assert "on random tokens said twice" in words and "Where it is most active" in words
    assert "very little text" in text_of(app.caption)
    next(box for box in app.selectbox if box.label == "Query").select_index(3)
    assert "Token 3," in words_of(settled(app))
    assert "cannot see a token 4" in text_of(move(app, key=4).error)
    view = move(app, prompt="f(g(1").session_state["visit"].view
    assert (view.query, view.key) == (None, None) and not app.error


def test_components_colours_its_map_by_type(show):  # noqa: F811
    app = show("components", colour="type")
    assert "The model has" in words_of(app) and "induction" in app.get("plotly_chart")[0].proto.spec


def test_the_gallery_follows_the_plan(show, tiny):  # noqa: F811
    study = Study(tiny())
    rows = study.evaluate(Plan(str(tiny()), biases={"(": 20.0})).prompts
    assert (~rows["after"]).sum() != (~rows["before"]).sum()
    app = show("explain", bias=1, biases='{"(":20}')
    assert "gets wrong with the plan" in text_of(app.markdown)
    assert f"It gets {(~rows['after']).sum()} test prompts wrong" in text_of(app.caption)


def test_an_answer_outside_the_task_leads_to_one_that_has_it(show, monkeypatch):  # noqa: F811
    app = show("explain", prompt="a(b(c(d(e(1")
    monkeypatch.setattr("rasteer_core.dashboard.panels.sidebar.status", lambda visit: None)  # its scan is not wanted
    view = click(app, "Explain it on deep-parentheses").session_state["visit"].view
    assert (view.task, view.prompt) == ("deep-parentheses", "a(b(c(d(e(1")
