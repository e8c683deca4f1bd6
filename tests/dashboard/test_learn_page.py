"""The Learn page on a tiny model, in an ordinary server and in a classroom."""

from string import ascii_lowercase

import pytest

from rasteer_core import Study
from rasteer_core.analyses.scan.ranking import Scoring
from rasteer_core.dashboard.state import policy
from rasteer_core.errors import RasteerError
from rasteer_core.study import setup_of
from rasteer_core.teaching.demo import demo_page
from rasteer_core.teaching.lesson import LESSON, remedy, whole_lesson
from rasteer_core.teaching.warming import warm
from tests.dashboard import test_pages
from tests.dashboard.test_pages import click, move, text_of, words_of

pytestmark = pytest.mark.slow
show, small_server = test_pages.show, test_pages.small_server
ALL_REVEALED = "a" * len(LESSON)


def labels(app, kind):
    return [element.label for element in app.get(kind)]


def test_the_lesson_asks_before_it_tells_and_ends_with_its_conclusion(show):
    app = show("learn")
    visit = app.session_state["visit"]
    lesson = whole_lesson(visit.setup).compute()
    asked = [step for step in lesson.steps if step.question]
    for step in lesson.steps:
        assert not app.get("plotly_chart")
        if step.question:
            app.radio[0].set_value(step.options.index(step.answer)).run()
            assert len(click(app, "Reveal").get("plotly_chart")) == len(step.figures)
        click(app, "Next")
    assert f"You made {len(asked)} predictions, and {len(asked)} came true" in [each.label for each in app.expander]
    assert lesson.conclusion.sentences[0] in words_of(app)
    assert set(visit.view.guesses) <= {*ascii_lowercase, "-"}
    assert "Step 1 of 10" in words_of(click(app, "Start again")) and not visit.view.guesses


def test_the_lesson_takes_nothing_from_the_other_pages(show):
    own = show("learn", step=6, guesses=ALL_REVEALED)
    steered = {"task": "counting", "prompt": "", "expect": "x", "k": 9, "hand": "L0H0x3", "threshold": 0.1}
    other = show("learn", step=6, guesses=ALL_REVEALED, **steered)
    assert not other.error
    assert words_of(other) == words_of(own)
    assert other.session_state["visit"].view.k == 9


def test_a_link_to_an_earlier_lesson_opens_and_claims_no_prediction(show):
    app = show("learn", step=6, guesses="-----2")
    assert not app.warning and app.get("plotly_chart")
    assert "Steering" in words_of(app) and "You predicted" not in words_of(app)
    assert "Step 9 of 10" in words_of(move(app, step=9))


def test_an_error_in_a_step_leaves_the_way_onward(show, monkeypatch):
    def refuse(_):
        raise RasteerError("No plan today.")

    monkeypatch.setattr(remedy, "lesson_plan", refuse)
    monkeypatch.setattr(remedy, "evaluate", refuse)
    app = show("learn", step=6)
    assert "No plan today" in text_of(app.error)
    assert "Step 7 of" in words_of(click(app, "Next"))


def test_a_warmed_classroom_has_the_lesson_and_the_demo_but_not_the_key(show, tiny, monkeypatch):
    warm(setup := setup_of(Study(tiny())))
    assert demo_page(setup, Scoring()).stored()
    monkeypatch.setenv("RASTEER_MODE", "classroom")
    forwards = setup.runner.model.forwards
    app = show("learn", guesses=ALL_REVEALED)
    for step in range(1, len(LESSON) + 2):
        assert not [label for label in labels(move(app, step=step), "button") if label.startswith("Compute")]
    assert setup.runner.model.forwards == forwards

    def downloads():
        app = show("learn")
        app.session_state["printables"] = True
        return labels(app.run(), "download_button")

    assert downloads() == ["Download the worksheet"]
    monkeypatch.setenv(policy.ANSWER_KEY_VARIABLE, "1")
    policy.server_policy.cache_clear()
    assert downloads() == ["Download the worksheet", "Download the answer key"]
