"""The Learn page on a tiny model, in an ordinary server and in a classroom."""

import pytest

from rasteer_core import Study
from rasteer_core.analyses.scan.ranking import Scoring
from rasteer_core.dashboard.state import policy
from rasteer_core.errors import RasteerError
from rasteer_core.study import setup_of
from rasteer_core.teaching import warming
from rasteer_core.teaching.demo import demo_page
from rasteer_core.teaching.lesson import LESSON, remedy, whole_lesson
from rasteer_core.teaching.warming import warm
from tests.dashboard import test_pages
from tests.dashboard.test_pages import click, move, text_of, words_of
from tests.teaching.small import shrink_the_lesson
from tests.tiny import count_like, given

pytestmark = pytest.mark.slow
show = test_pages.show
small_server = test_pages.small_server
ALL_REVEALED = "p" * len(LESSON)


@pytest.fixture(autouse=True)
def small_lesson(small_server, monkeypatch):
    shrink_the_lesson(monkeypatch)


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
    assert lesson.conclusion.headline in words_of(app)
    assert "Step 1 of 10" in words_of(click(app, "Start again")) and not visit.view.guesses


def test_the_lesson_takes_nothing_from_the_other_pages(show):
    own = show("learn", step=6, guesses=ALL_REVEALED)
    steered = {"task": "counting", "prompt": "", "expect": "x", "k": 9, "hand": "L0H0x3", "threshold": 0.1}
    other = show("learn", step=6, guesses=ALL_REVEALED, **steered)
    assert not other.error
    assert words_of(other) == words_of(own)
    assert other.session_state["visit"].view.k == 9


@pytest.mark.parametrize("mark", ["2", "b"])
def test_a_link_to_an_earlier_lesson_opens_and_claims_no_prediction(show, mark):
    app = show("learn", step=2, guesses=f"-{mark}")
    assert not app.warning and app.get("plotly_chart")
    assert "You predicted" not in words_of(app)


def test_next_reveals_a_result_before_it_moves_on(show):
    app = click(show("learn"), "Next")
    assert "Step 1 of" in words_of(app) and app.get("plotly_chart") and "You predicted" not in words_of(app)
    click(app, "Next").radio[0].set_value(0)
    assert "You predicted" in words_of(click(app, "Next")) and "Step 2 of" in words_of(app)


def test_a_typed_line_is_marked_by_the_model_and_stays_done(show, tiny, monkeypatch):
    count_like(monkeypatch, tiny(), lambda prompt: 5 * (prompt.count("(") > 1))
    monkeypatch.setattr("rasteer_core.dashboard.panels.challenges._arcs", lambda *_: None)
    monkeypatch.setattr("rasteer_core.teaching.lesson.breaking.line_routes", lambda *_: given("No arcs."))
    app = show("learn", step=9, guesses=ALL_REVEALED)
    assert "can be fooled" in words_of(app) and "Done" not in words_of(app)
    app.text_area[0].set_value("# f(<b>\ng(1").run()
    assert "closes 3 too many" in words_of(app) and words_of(app).count("Done") == 1
    assert "which is right" in words_of(move(app, line="g(1")) and words_of(app).count("Done") == 1


def test_an_error_in_a_step_leaves_the_way_onward(show, monkeypatch):
    def refuse(_):
        raise RasteerError("No plan today.")

    monkeypatch.setattr(remedy, "lesson_plan", refuse)
    monkeypatch.setattr(remedy, "evaluate", refuse)
    app = show("learn", step=6)
    assert "No plan today" in text_of(app.error)
    assert "Step 7 of" in words_of(click(app, "Next"))


def test_a_warmed_classroom_has_the_lesson_and_the_demo_but_not_the_key(show, tiny, monkeypatch):
    monkeypatch.setattr(warming, "GRID_TOP_KS", (2,))
    monkeypatch.setattr(warming, "GRID_SCALES", (1.5,))
    monkeypatch.setattr(warming, "CIRCUIT_TASKS", ())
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
