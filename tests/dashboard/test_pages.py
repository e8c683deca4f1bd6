"""Every page and panel draws, on tiny models, in an ordinary server and in a classroom."""

import re
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from streamlit.testing.v1 import AppTest

from rasteer_core import Study
from rasteer_core.analyses.scan import pace
from rasteer_core.analyses.scan.passes import pacing
from rasteer_core.analyses.steer import search
from rasteer_core.analyses.steer.evaluation import opening_example
from rasteer_core.dashboard.panels import sidebar
from rasteer_core.dashboard.state import job_pool, jobs, person
from rasteer_core.dashboard.state.uploads import keep_upload
from rasteer_core.dashboard.state.view import SHOWS, TOOLS
from rasteer_core.engine.progress import publish
from rasteer_core.engine.store.cache import open_store
from rasteer_core.errors import RasteerError
from rasteer_core.method.recipe import Recipe
from rasteer_core.study import setup_of
from rasteer_core.tasks import registry
from rasteer_core.tasks.task import Example, Task
from rasteer_core.teaching.warming import warm
from tests.caches import store_entries, stored_entries
from tests.small import shrink_searches, shrink_warming, with_few_held_out
from tests.tiny import count_like, given, small_task, write_model

RELEASE = Path(__file__).parents[1] / "release" / "f7c66a1"
PAGES = Path(__file__).parents[2] / "pages"

pytestmark = pytest.mark.slow


def script(path):
    import runpy

    from rasteer_core.dashboard.frame import run_page

    run_page(lambda: runpy.run_path(path), needs_weights=True)


@pytest.fixture(autouse=True)
def small_server(monkeypatch):
    task = Task("parentheses", small_task(4).examples, long_answers="refuse")
    monkeypatch.setattr(
        registry, "_built_in", lambda name, seed: task if name == "parentheses" else with_few_held_out(name, seed)
    )
    monkeypatch.setattr(job_pool, "_SETTLE_SECONDS", 0)
    monkeypatch.setattr("rasteer_core.engine.scheduler._DRAWING_SECONDS", 0)
    monkeypatch.setattr(search, "QUICK", search.Effort((0, 2), (1.5,), 2, 2, 1, 1))
    monkeypatch.setattr(person.runtime, "exists", lambda: False)
    shrink_searches(monkeypatch)
    shrink_warming(monkeypatch, circuit_tasks=("counting",))
    monkeypatch.setenv("RASTEER_MODE", "unrestricted")
    jobs._pool.cache_clear()
    yield
    for job in list(jobs._pool()._open.values()):  # they would go on behind later tests
        job.owners.clear()


def settled(app):
    for _ in range(600):
        if not app.run().get("progress"):
            assert not app.exception
            return app
        # Drawing the page again and again would take the processor from its jobs.
        for job in list(jobs._pool()._open.values()):
            job.done.wait(2)
    pytest.fail("the page never finished")


_warmed_entries = {}


@pytest.fixture
def warmed(tiny, small_server):
    """The cache as `warm` leaves it. That runs once, and later tests get its entries."""
    store_entries(_warmed_entries)
    if not _warmed_entries:
        warm(setup_of(Study(tiny())))
        _warmed_entries.update(stored_entries())


@pytest.fixture
def show(tiny):
    def open_page(page, **query):
        app = AppTest.from_function(script, args=(str(PAGES / f"{page}.py"),), default_timeout=300)
        app.query_params.update({"model": str(tiny()), **{name: str(value) for name, value in query.items()}})
        return settled(app)

    return open_page


def text_of(elements):
    return " ".join(element.value for element in elements).replace("\\", "").replace("\u2060", "")


def click(app, label):
    next(button for button in app.button if button.label.startswith(label)).click()
    return settled(app)


def enter(app, label, text):
    app.text_input(key=label).set_value(text)
    app.button(key=f"enter {label}").click()


def words_of(app):
    return re.sub("<[^>]*>", "", " ".join(element.proto.body for element in app.get("html")))


def move(app, **settings):
    app.session_state["visit"].url.change(**settings)
    return settled(app)


def slider(app, label):
    return next(found for found in app.slider if found.label.startswith(label))


@pytest.mark.parametrize("task", ["parentheses", "varied"])
def test_every_view_draws(show, task):
    if task == "varied":
        examples = [Example(f"{n} + 1 =", f" {n + 1}", "all", ("train", "dev", "test")[n % 3]) for n in range(18)]
        task = keep_upload(Task("mine.csv", tuple(examples)))
    views = [
        ("explain", {}),
        ("explain", {"k": 3, "group": "mlps", "prompt": "no brackets", "component": "L1H1"}),
        ("explain", {"k": 3, "group": "rest", "component": "L1N1"}),
        *(("components", {"show": name}) for name in SHOWS),
        *(("steer", {"tool": name, "k": 2, "hand": "L0N1x0", "split": "test"}) for name in TOOLS),
    ]
    for page, query in views:
        app = show(page, task=task, **query)
        assert not app.error, (page, query, text_of(app.error))
        assert app.get("plotly_chart"), (page, query)


def test_the_sidebar_says_how_long_a_long_scan_should_take(tiny, monkeypatch):
    monkeypatch.setattr(pace, "_SHORT_SCAN", 0)
    monkeypatch.setattr(pacing, "seconds_to_scan", lambda *_: 600.0)
    seen = threading.Event()
    monkeypatch.setattr(sidebar, "publish", lambda notice: (publish(notice), seen.wait(60)))
    app = AppTest.from_function(script, args=(str(PAGES / "components.py"),), default_timeout=300)
    app.query_params["model"] = str(tiny())
    try:
        assert any("about 10 minutes on this device" in text_of(app.run().caption) for _ in range(600))
    finally:
        seen.set()
    assert "should take" not in text_of(settled(app).caption)


def test_mechanism_says_that_a_stand_in_counts_every_bracket(show, tiny, monkeypatch):
    count_like(monkeypatch, tiny(), lambda text: text.count("("))
    monkeypatch.setattr("rasteer_core.tasks.counting._SIZES", (2, 1, 1))
    assert "it counts every opening bracket, closed or not" in words_of(show("mechanism", task="counting"))


def test_mechanism_shows_a_plan_opens_an_mlp_and_is_quoted_by_explain(show):
    asked = {"prompt": "f(g(1", "expect": "))", "against": ")"}
    app = show("mechanism", k=3, pair=1, component="mlp1")
    assert not app.error and len(app.get("plotly_chart")) == 7
    assert any("A probe needs two answers" in caption.value for caption in app.caption)
    assert "Accuracy between the two goes from" in words_of(app)
    assert "MLP1 over the task" in words_of(app)
    assert "Over the whole task" in words_of(show("explain", **asked))
    assert "does" in show("components").dataframe[0].value


def test_mechanism_asks_for_two_of_many_answers(show):
    splits = ("train", "dev", "test")
    task = keep_upload(Task("t", tuple(Example(f"{n}=", chr(97 + n % 10), "all", splits[n % 3]) for n in range(60))))
    assert "Name two of its answers" in words_of(show("mechanism", task=task))
    assert len(show("mechanism", task=task, first="a", second="b").get("plotly_chart")) == 2


def test_mechanism_has_three_figures_until_asked_and_offers_counting(show, tiny, monkeypatch):
    monkeypatch.setattr("rasteer_core.tasks.counting._SIZES", (1, 1, 1))
    rows = [replace(row, factors=(("odd", n // 4 % 2),)) for n, row in enumerate(small_task(8).examples) if n % 4 < 2]
    task = keep_upload(Task("t", tuple(rows)))
    app = show("mechanism", task=task, by="odd")
    assert len(app.get("plotly_chart")) == 3 and app.dataframe[0].value["level"].tolist() == ["0", "1"]
    assert len(show("mechanism", task=task, by="odd", across="subtask", curves=1).get("plotly_chart")) == 5
    next(button for button in app.button if "Counting brackets" in button.label).click().run()
    assert app.query_params["task"] in ("counting", ["counting"])


@pytest.mark.parametrize("kind", ["heads", "neurons"])
def test_the_first_sentence_names_the_best_of_the_kind_shown(show, tiny, kind):
    best = Study(tiny()).scan().rank().of_kind(kind)[0]
    page = " ".join(element.proto.body for element in show("components", show=kind).get("html"))
    assert f"the best, {best.name} " in page


def test_an_experiment_gives_an_estimate_then_a_figure(show):
    app = show("experiments", experiment="controls")
    assert "It should take about" in text_of(app.caption)
    assert not app.get("plotly_chart")
    assert click(app, "Run").get("plotly_chart")
    assert "never does" in text_of(show("experiments", experiment="humaneval").caption)


def test_the_best_setting_and_a_fitted_plan_become_the_plan(show, tiny, monkeypatch):
    monkeypatch.setattr("rasteer_core.dashboard.panels.steer_controls.best_setting", lambda *_: given((7, 1.2)))
    monkeypatch.setattr("rasteer_core.dashboard.state.view.Recipe", partial(Recipe, steps=4))
    app = click(show("steer", tool="fit"), "Set the best")
    assert (app.session_state["visit"].view.k, app.session_state["visit"].view.scale) == (7, 1.2)
    click(click(app, "Fit a plan"), "Use this plan")
    assert app.session_state["visit"].plan.scales == Study(tiny()).fit(steps=4).scales


@pytest.mark.parametrize(
    ("page", "before", "change"),
    [
        ("steer", {"prompt": "f(1"}, {"prompt": None}),
        ("steer", {"prompt": "f(1"}, {"prompt": "g((2", "expect": ")"}),
        ("steer", {}, {"k": 4, "scale": 1.2, "kind": "both", "tool": "save"}),
        ("steer", {"tool": "hand", "hand": "L0H0x2"}, {"hand": {"L0H0": 0.5}}),
        ("steer", {"tool": "fit", "heads": 2}, {"heads": None}),
        ("explain", {"group": "mlps"}, {"group": None}),
        ("components", {"metric": "recall"}, {"metric": "f1", "gate": False, "threshold": 0.5}),
    ],
)
def test_a_message_that_was_on_its_way_does_not_undo_a_change(show, warmed, page, before, change):
    app = show(page, **before)
    visit, late = app.session_state["visit"], app._tree.get_widget_states()
    visit.url.change(**change)
    wanted, current = visit.view, settled(app)._tree.get_widget_states()
    for message in (late, current):
        app._run(message)
        assert visit.view == wanted


def examples_box(app):
    return next(found for found in app.selectbox if found.label == "Examples")


def test_a_late_message_does_not_choose_an_example_again(show, warmed):
    app = show("steer", prompt="f(1")
    examples_box(app).set_value("f([g(1")
    visit, late = app.session_state["visit"], app._tree.get_widget_states()
    assert app._run(late).text_area[0].value == "f([g(1"
    visit.url.change(prompt="g(2")
    app._run(late)
    assert visit.view.prompt == "g(2"
    assert examples_box(settled(app)).value is None


def test_examples_that_end_alike_can_each_be_chosen(show):
    rows = [Example(f"Q: {n} + 1\nA:", f" {n + 1}", "all", ("train", "dev", "test")[n % 3]) for n in range(9)]
    app = show("steer", task=keep_upload(Task("mine.csv", tuple(rows))))
    for row in rows[2::3]:
        examples_box(app).set_value(row.prompt)
        assert settled(app).text_area[0].value == row.prompt


def test_what_is_expected_of_the_opening_prompt_goes_with_its_model(show, warmed, tiny):
    for query, kept in (({}, ""), ({"prompt": "f(1"}, "))")):
        app = move(show("explain", expect="))", **query), model=str(tiny("llama")))
        assert app.session_state["visit"].view.expect == kept


def test_a_missing_leading_space_is_added_in_one_click(show, warmed):
    app = click(show("explain", prompt="the United", expect="States"), "Add the space")
    assert app.session_state["visit"].view.expect == " States"


def test_an_upload_stays_in_the_list_under_its_name(show):
    task = keep_upload(Task("mine.csv", small_task(3).examples))
    app = move(show("components", task=task), task="parentheses")
    assert "mine.csv" in next(box for box in app.selectbox if box.label == "Task").options


def test_a_failed_download_can_be_tried_again(show, rasteer, tmp_path, monkeypatch):
    rasteer("cache", "import", RELEASE / "bundle.zip")

    def fail(*_):
        raise RasteerError("The network is down.")

    monkeypatch.setattr("rasteer_core.engine.weights.download", fail)
    app = click(show("components", model="someone/released"), "Download the weights")
    assert "network is down" in text_of(app.error)
    assert not click(app, "Try again").error
    assert "Download the weights" in [button.label for button in app.button]


@pytest.mark.parametrize("fault", ["no single token", "not a whole model"])
def test_a_model_that_fails_leaves_the_old_one_and_its_plan(show, warmed, tiny, tmp_path, fault):
    folder = write_model(tmp_path / "model", "gpt2", closers=2) if fault == "no single token" else tmp_path
    app = show("steer", hand="L0H0x2")
    enter(app, "Or any hub id or folder", str(folder))
    assert fault in text_of(settled(app).warning)
    visit = app.session_state["visit"]
    assert (visit.setup.name, visit.plan.scales) == (str(tiny()), {"L0H0": 2})


@pytest.mark.parametrize(("is_warmed", "costs"), [(True, (0, 0, 0)), (False, (1, 1, 0))])
def test_a_slider_costs_at_most_one_forward(show, warmed, tiny, monkeypatch, is_warmed, costs):
    # So long a prompt gets no grid, whose forwards would be counted too.
    prompt = opening_example(setup_of(Study(tiny()))).compute().prompt if is_warmed else "x " * 40
    study = Study(tiny())
    monkeypatch.setenv("RASTEER_MODE", "classroom")
    model, app = setup_of(study).runner.model, show("steer", prompt=prompt)
    for k, forwards in zip((7, 8, 7), costs, strict=True):
        before = model.forwards
        assert "nearest setting" in text_of(move(app, k=k).info)
        assert model.forwards - before == forwards


def test_a_classroom_holds_its_limits(show, warmed, tiny, monkeypatch):
    stored = set(open_store().disk.keys(""))
    monkeypatch.setenv("RASTEER_MODE", "classroom")
    app = show("steer", model=tiny("llama"), tool="save", dtype="bfloat16", k=9, prompt="g(2")
    assert "offers only" in text_of(app.warning)
    assert app.session_state["visit"].setup.weights.dtype == "float32"
    assert [box.label for box in app.text_input] == ["Expected", "Rival"]
    assert click(app, "Compute: Measuring dev accuracy").get("plotly_chart")
    for page in ("explain", "steer"):
        refused = show(page, prompt="x" * 301)
        assert "takes 300" in text_of(refused.error)
        assert refused.text_area[0].value == "x" * 301
    assert "too heavy" in text_of(show("steer", tool="fit", heads=3).info)
    assert "too heavy" in text_of(show("experiments", experiment="random-network").info)
    assert set(open_store().disk.keys("")) == stored


def test_a_view_that_needs_missing_weights_says_so(show, warmed, tiny, rasteer, tmp_path):
    rasteer("cache", "export", tiny(), tmp_path / "results.zip")
    folder = rasteer("cache", "import", tmp_path / "results.zip")["model"]
    for page in ("components", "explain", "steer", "learn"):
        app = show(page, model=folder, k=5, step=7, guesses="00000000")
        assert app.get("plotly_chart")
        assert not app.info
    assert "needs the weights" in text_of(show("explain", model=folder, prompt="new(1").info)


def test_switching_models_frees_the_old_one_unless_another_tab_has_it(show, tiny, tmp_path):
    folder = write_model(tmp_path / "model", "gpt2", seed=4)
    tabs = [show("steer", model=folder) for _ in range(2)]
    weights = tabs[0].session_state["visit"].setup.weights
    for tab, still_loaded in zip(tabs, (True, False), strict=True):
        enter(tab, "Or any hub id or folder", str(tiny()))
        assert settled(tab).session_state["visit"].setup.name == str(tiny())
        assert weights.loaded == still_loaded


def test_export_waits_for_its_button_and_writes_the_folder(show, warmed, tmp_path):
    app, folder = show("steer", tool="save", k=2), tmp_path / "new" / "steered"
    next(box for box in app.text_input if box.label.startswith("Export")).set_value(str(folder))
    assert not settled(app).error
    assert not folder.parent.exists()
    assert "Wrote" in text_of(click(app, "Export").caption)
    assert (folder / "model.safetensors").is_file()


def test_components_are_added_scaled_and_removed_by_hand(show, warmed):
    app = show("steer", tool="hand", component="L0H1", hand="L9H0x2")
    visit = app.session_state["visit"]
    assert (visit.view.component, visit.view.hand) == ("L0H1", {})
    app.slider(key="scale of L0H1").set_value(2.5)
    enter(click(app, "Set this scale"), "Add a component", "l1n3")
    slider(settled(app), "L1N3").set_value(0.0)
    assert settled(app).session_state["visit"].plan.scales == {"L0H1": 2.5, "L1N3": 0}
    app.button(key="remove L0H1").click()
    assert settled(app).session_state["visit"].plan.scales == {"L1N3": 0}


def test_an_experiment_that_cannot_run_says_so_and_offers_no_button(show):
    app = show(
        "experiments",
        experiment="circuit",
        task=keep_upload(
            Task("mine.csv", tuple(replace(each, counterfactual=None) for each in small_task(3).examples))
        ),
    )
    assert "no counterfactuals" in text_of(app.info)
    assert "Run" not in [button.label for button in app.button]


def test_the_sliders_can_take_from_an_effect_and_the_prompts_are_listed(show, tiny):
    app = show("steer", k=3, rank="sensitivity", tool="prompts")
    plan = Study(tiny()).effects().top(3, 1.5, by="sensitivity")
    assert app.session_state["visit"].plan == plan != Study(tiny()).scan().rank().top(3)
    assert len(app.dataframe[0].value) == len(Study(tiny()).evaluate(plan, split="dev").prompts)


def test_a_job_that_ends_while_the_page_is_drawn_gets_the_page_drawn_again(show, tmp_path):
    app = show("components")
    may_end = threading.Event()
    visit = app.session_state["visit"]
    visit.slow_job = visit.jobs.start("slow", "Slow", may_end.wait)
    visit.end_job = may_end.set
    page = tmp_path / "page.py"
    page.write_text(
        "from rasteer_core.dashboard.state.visit import current_visit\n"
        "current_visit().end_job()\n"
        "current_visit().slow_job.done.wait()\n"
    )
    app.args = (str(page),)
    assert app.run().get("progress")
    assert not app.run().get("progress")


@pytest.mark.parametrize("changed", ["model", "task"])
def test_another_model_or_task_removes_the_plan_and_says_so(show, warmed, tiny, changed):
    other = {"model": str(tiny("llama")), "task": keep_upload(Task("mine.csv", small_task(3).examples))}[changed]
    app = move(show("steer", k=2, hand="L0H0x2"), **{changed: other})
    assert not app.session_state["visit"].intervention
    assert f"made for another {changed}" in text_of(app.markdown)


def test_what_was_expected_of_another_prompt_is_marked_until_it_is_cleared(show, warmed):
    app = show("explain", prompt="f(g(1", expect="))")
    assert "another prompt" in text_of(move(app, prompt="f(1").warning)
    assert "another prompt" not in text_of(move(app, prompt="f(g(1").warning)
    click(move(app, prompt="f(1"), "Clear Expected")
    assert app.session_state["visit"].view.expect == ""


def test_trying_a_fitted_plan_runs_the_fit_and_makes_it_the_plan(show, tiny, monkeypatch):
    for module in ("state.view", "panels.steer_tools"):
        monkeypatch.setattr(f"rasteer_core.dashboard.{module}.Recipe", partial(Recipe, steps=4))
    monkeypatch.setattr("streamlit.switch_page", lambda page: None)
    app = click(show("explain"), "Try a fitted plan")
    steer = AppTest.from_function(script, args=(str(PAGES / "steer.py"),), default_timeout=60)
    for name in ("visit", "fit to try", "start the fit"):
        steer.session_state[name] = app.session_state[name]
    visit = settled(steer).session_state["visit"]
    assert (visit.view.tool, visit.view.origin) == ("fit", "fitted")
    assert visit.plan.scales == Study(tiny()).fit(steps=4).scales


def test_the_lessons_predictions_outlast_another_task_but_not_another_model(show, tiny):
    app = move(show("components", guesses="ab"), task=keep_upload(Task("mine.csv", small_task(3).examples)))
    assert app.session_state["visit"].view.guesses == "ab"
    assert move(app, model=str(tiny("llama"))).session_state["visit"].view.guesses == ""
