"""An experiment runs on the task that it was given, or is refused and left out."""

from dataclasses import replace

import pandas as pd
import pytest

from rasteer_core import Plan, RasteerError, Study
from rasteer_core.experiments.registry import EXPERIMENTS, REPORTED, unsuited
from rasteer_core.study import setup_of
from rasteer_core.tasks.registry import load_task
from tests.tiny import small_task

ROWS = [{"prompt": f"The {n} cat{'s' * (n % 2)}", "answer": "xy"[n % 2], "subtask": "xy"[n % 2]} for n in range(20)]
ONLY_BRACKETS = {"transfer", "fitted-transfer", "guard", "arithmetic"}


@pytest.mark.parametrize(
    ("task", "refused"),
    [
        ("parentheses", set()),
        ("ioi", ONLY_BRACKETS | {"metrics", "as-published"}),
        (ROWS, ONLY_BRACKETS | {"circuit", "circuit-by-position"}),
        ([row | {"split": "test"} for row in ROWS], set(EXPERIMENTS)),
    ],
)
def test_what_does_not_suit_a_task_is_refused_before_the_model_runs(tiny, task, refused):
    study = Study(tiny(), task)
    assert set(unsuited(setup_of(study).task)) == refused
    for name in refused:
        with pytest.raises(RasteerError, match=f"^{name} cannot run on "):
            study.experiment(name, quick=True)


def test_a_chat_task_is_not_tested_on_plain_templates():
    assert "transfer" in unsuited(load_task("parentheses", chat=True))


@pytest.mark.slow
def test_a_report_holds_only_what_ran_on_its_task(tiny, small_grids, tmp_path):
    study = Study(tiny(), ROWS)
    task = setup_of(study).task
    page = study.report(tmp_path / "report", quick=True).read_text()
    for name in REPORTED:
        is_refused = name in unsuited(task)
        assert (f'id="{name}"' in page) == (tmp_path / "report" / f"{name}.csv").exists() == (not is_refused), name
        assert (f"Left out: {EXPERIMENTS[name].title}." in page) == is_refused
        if not is_refused:
            assert set(pd.read_csv(tmp_path / "report" / f"{name}.csv")["subtask"]) <= {*task.subtasks, "prose"}


@pytest.mark.parametrize("name", ["mine.csv", "code"])
def test_on_the_task_means_on_the_task_that_was_given(tiny, small_grids, name):
    study = Study(tiny(), replace(small_task(2), name=name))
    plan = Plan(setup_of(study).name, {"L0H1": 2.5}, biases={"))": 50})
    found = study.experiment("transfer", plan, quick=True)
    own = found.table[found.table["template"] == name].query("series == 'steered'")
    assert own["accuracy"].tolist() == list(study.evaluate(plan).after.values()) == [0, 1, 0, 0]
    assert found.details["means"].query("where == 'On the task' and series == 'steered'")["accuracy"].item() == 0.25
    assert "parentheses" not in set(found.table["template"])


def test_a_forced_choice_is_not_said_of_the_other_templates(tiny, small_grids):
    task = small_task(1)
    study = Study(tiny(), replace(task, examples=tuple(replace(row, wrong=("x",)) for row in task.examples)))
    found = study.experiment("transfer", Plan(setup_of(study).name, {"L0H1": 2.5}), quick=True)
    assert found.measure == "Test accuracy (forced choice on the task, top-1 elsewhere)"
