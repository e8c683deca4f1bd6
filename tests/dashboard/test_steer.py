"""The remedies and tools of Steer, without a browser."""

import shlex
from types import SimpleNamespace

import pytest

from rasteer_core import Plan, Study
from rasteer_core.analyses.fit.fit import BIASES_ALONE, READOUT, fit
from rasteer_core.dashboard.panels import by_hand
from rasteer_core.dashboard.panels.plan_strip import plan_name
from rasteer_core.dashboard.panels.reproduce import commands, plan_file, python_code
from rasteer_core.dashboard.state.uploads import keep_upload
from rasteer_core.dashboard.state.view import View, from_query, to_query
from rasteer_core.intervention import UNSTEERED
from rasteer_core.tasks.task import Example, Task
from tests.dashboard.test_pages import click, move, show, small_server, text_of, words_of  # noqa: F401
from tests.tiny import small_task

# ruff: noqa: F811
pytestmark = pytest.mark.slow
VECTOR = [place % 3 - 1 for place in range(32)]


@pytest.mark.parametrize("view", [View(readout=0.5), View(remedy="readout"), View(bias=1.0, remedy="biases")])
def test_a_link_keeps_the_open_remedy(view):
    assert from_query(to_query(view)) == (view, [])


def test_a_link_opens_on_the_remedy_that_it_turns_on():
    opened = [from_query({name: "1"})[0].remedy for name in ("k", "bias", "readout")]
    assert opened == ["top-k", "biases", "readout"]
    assert plan_name(View(readout=1.0), 12, ["readout"]) == "The read-out at 100% (off until the fit is done)"


@pytest.mark.parametrize(("field", "recipe"), [("bias", BIASES_ALONE), ("readout", READOUT)])
def test_a_link_to_a_remedy_that_was_never_fitted_fits_it_on_any_page(show, field, recipe):
    rows = [Example(f"f({n}", ")", "all", ("train", "dev", "test")[n % 3]) for n in range(18)]
    app = show("circuit", task=keep_upload(Task("mine.csv", tuple(rows))), between="heads", **{field: 1.0})
    visit = app.session_state["visit"]
    fitted = fit(visit.setup, recipe).stored().intervention
    assert visit.intervention == fitted
    assert getattr(visit.view, field) == bool(fitted)


def test_opening_the_biases_on_an_upload_fits_them(show):
    visit = show("steer", task=keep_upload(Task("mine.csv", small_task(3).examples)), remedy="biases").session_state[
        "visit"
    ]
    assert fit(visit.setup, BIASES_ALONE).stored() and not visit.view.has_plan


def test_a_readout_that_is_not_on_this_server_is_not_claimed(show):
    app = show("circuit", between="heads", readout=1.0, vectors="0" * 16)
    assert not app.session_state["visit"].view.has_plan
    assert "goes without the read-out: it is not on this server" in text_of(app.warning)


def test_a_readout_and_an_ablation_are_linked_and_reproduced(show, tiny, rasteer, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    app = show("steer", tool="ablate", prompt="f(1")
    loaded = Plan(str(tiny()), {"L0H0": 2}, readout={"))": VECTOR})
    app.session_state["visit"].adopt(loaded, "loaded")
    assert Plan.from_json(app.session_state["visit"].plan.to_json()) == loaded
    app = show("steer", **to_query(move(app, readout=0.5, ablate=("L1H1",)).session_state["visit"].view))
    visit = app.session_state["visit"]
    halved = Plan(str(tiny()), {"L0H0": 2}, readout={"))": [number / 2 for number in VECTOR]})
    assert visit.plan == halved
    sentence = Study(tiny()).ablate(["L1H1"], halved, split="dev").sentence
    assert sentence in words_of(app)

    settings = (visit.setup, visit.view, visit.scoring)
    visit.plan.save(plan_file(*settings))
    assert rasteer(*shlex.split(commands(*settings, "f(1").splitlines()[-1])[1:])["sentence"] == sentence
    exec(python_code(*settings, "f(1"), {})
    assert sentence in capsys.readouterr().out


def test_a_suggested_head_does_not_stop_on_a_tie(monkeypatch):
    monkeypatch.setattr(by_hand, "predict", lambda setup, ask, plan: SimpleNamespace(margin=0.5 - plan.scales["L0H0"]))
    visit = SimpleNamespace(setup=None, intervention=UNSTEERED, now=lambda found: found)
    assert by_hand._past_a_tie(visit, None, "L0H0", (0.5, 0.25, 0.0)) == 0.25
