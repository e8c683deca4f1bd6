"""The table of every method."""

import weakref
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

from rasteer_core import Scoring, Study
from rasteer_core.analyses.steer import search
from rasteer_core.engine.models import loading
from rasteer_core.engine.models.placement import needed_bytes
from rasteer_core.errors import OutOfMemoryError
from rasteer_core.experiments.definitions import baselines, fixes
from rasteer_core.experiments.definitions.fixes import METHODS, UNCHANGED, Fix
from rasteer_core.experiments.passes import adapting
from rasteer_core.experiments.registry import run_experiment
from rasteer_core.experiments.series import plain_table
from rasteer_core.experiments.trial import Trial
from rasteer_core.method.recipe import Recipe
from rasteer_core.study import setup_of
from tests.experiments.checks import assert_sound
from tests.tiny import small_task

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def short_fits(small_grids, monkeypatch):
    """A random model knows no text, so any limit on its perplexity would be arbitrary."""
    monkeypatch.setattr(fixes, "Recipe", lambda **given: Recipe(2, max_cost=1, **given))


def test_every_method_is_tested_on_the_task_other_templates_and_code(tiny):
    study = Study(tiny(), small_task(4))
    assert study.estimate("baselines", quick=True) > 0
    found = study.experiment("baselines", quick=True)
    assert_sound(found)
    assert (
        run_experiment(Trial(setup_of(study), search.QUICK, Scoring()), "baselines").stored().table.equals(found.table)
    )
    table = found.details["methods"].set_index("series")
    assert list(table.index) == list(METHODS), found.notes
    assert {"small", "arguments", "code"} <= set(found.table["template"])
    assert table.drop(columns="setting").notna().all(axis=None)
    assert (table.loc[["unsteered", "few-shot"], ["prose_cost", "code_cost", "numbers"]] == 0).all(axis=None)
    # It was saved, merged into a model of its own, and judged as any other.
    assert table["task"]["LoRA"] > table["task"]["unsteered"] and table["prose_cost"]["LoRA"] != 0
    assert (table["code_candidates"] >= table["code"]).all() and table["code_candidates"].max() > table["code"].min()
    assert not found.table.duplicated(["series", "template", "subtask"]).any()
    assert table["numbers"]["read-out"] == 4 * 32 and "0 components" not in table["setting"]["read-out"]
    control = found.details["readout"]
    assert control[["network", "task"]].to_numpy().tolist() == [["trained", "counting"], ["random weights", "counting"]]
    assert f"on an untrained copy {control['accuracy'][1]:.1%}" in found.sentence
    means = found.details["means"].query("where == 'On real code'")
    assert means["low"].tolist() == pytest.approx(table["code_low"].tolist())
    assert list(found.charts()) == ["accuracy-against-cost", "accuracy", "means"] and found.plot().data


def test_what_does_not_apply_to_a_users_task_is_left_out(tiny, monkeypatch):
    monkeypatch.setattr(baselines, "METHODS", {name: METHODS[name] for name in ("unsteered", "steering vector")})
    rows = [{"prompt": f"k{n}", "answer": "xy"[n % 2]} for n in range(20)]
    found = Study(tiny(), rows).experiment("baselines", quick=True)
    assert not {"code", "unseen", "early_closes"} & set(found.details["methods"])
    assert any(note.startswith("Left out: steering vector. It needs counterfactuals") for note in found.notes)


def test_seeds_are_averaged_and_their_spread_is_given():
    def run(accuracy):
        table = pd.DataFrame({"group": "task", "subtask": list("abcd"), "accuracy": accuracy, "n": 100})
        return baselines.Tried(table, {"setting": "same", "numbers": 4})

    summary = baselines._summary([run([0.5] * 4), run([0.5, 0.5, 0.7, 0.7])])
    # Wilson's upper bounds lie 0.0962 above 50 of 100, and 0.0906 above 60 of 100.
    high = 0.55 + (2 * 0.0962**2 + 2 * 0.0906**2) ** 0.5 / 4
    assert [summary[name] for name in ("task", "task_spread", "task_high")] == pytest.approx(
        [0.55, 0.1, high], abs=1e-4
    )


def test_all_of_dev_decides_between_affordable_settings_that_tie_on_its_sample(monkeypatch):
    accuracy = {UNCHANGED: (0.5, 0.5), "dear": (1, 1), "first": (0.8, 0.7), "second": (0.8, 0.74), "behind": (0.7, 0.9)}
    monkeypatch.setattr(fixes, "_dev_accuracy", lambda _, fix, limit: accuracy[fix.setting][limit is None])
    monkeypatch.setattr(fixes, "dev_cost", lambda _, name: {"prose": 9 if name == "dear" else 0})
    trial = SimpleNamespace(setup=None, effort=search.QUICK)
    assert (
        fixes._best_within_cost(trial, [Fix(name, intervention=name) for name in list(accuracy)[1:]]).setting
        == "second"
    )


def test_the_full_setting_runs_three_seeds_of_what_is_drawn_at_random(tiny, monkeypatch):
    monkeypatch.setattr(baselines, "METHODS", {name: METHODS[name] for name in ("unsteered", "few-shot")})
    rows = [{"prompt": f"k{n}", "answer": "xy"[n % 2]} for n in range(20)]
    table = Study(tiny(), rows).experiment("baselines", quick=False).details["methods"]
    assert table["seeds"].tolist() == [1, 3]
    assert "spread of seeds on the task" in plain_table(table)


@pytest.fixture
def with_lora(tiny, monkeypatch):
    """Run the table with a LoRA alone, at two learning rates."""
    monkeypatch.setattr(baselines, "METHODS", {name: METHODS[name] for name in ("unsteered", "LoRA")})
    monkeypatch.setattr(fixes, "QUICK_GRID", fixes.Choices((), 0, (), (0.03, 0.01), 1))
    study = Study(tiny(), [{"prompt": f"k{n}", "answer": "xxxy"[n % 4]} for n in range(20)])
    setup_of(study).weights.load()
    return study


def test_the_lora_holds_one_further_copy_at_a_time(with_lora, monkeypatch):
    copies = []
    alive = []

    def watched(load):
        def watching(*arguments, **options):
            alive.append(sum(copy() is not None for copy in copies))
            loaded = load(*arguments, **options)
            copies.append(weakref.ref(loaded[0]))
            return loaded

        return watching

    monkeypatch.setattr(adapting, "load_plain", watched(adapting.load_plain))
    monkeypatch.setattr(loading, "load_model", watched(loading.load_model))
    assert with_lora.experiment("baselines", quick=True).details["methods"]["numbers"].iloc[-1] > 0
    assert alive == [0, 0]


@pytest.mark.parametrize("is_foreseen", [True, False])
def test_a_lora_that_does_not_fit_is_left_out_with_a_note(with_lora, monkeypatch, is_foreseen):
    loads = []

    def failing(*_, **__):
        loads.append(1)
        raise torch.OutOfMemoryError

    needed = needed_bytes(setup_of(with_lora).weights.source.sizes, "float32")
    monkeypatch.setattr(adapting, "load_plain", failing)
    monkeypatch.setattr(adapting, "free_memory", lambda _: needed - 1 if is_foreseen else needed)
    found = with_lora.experiment("baselines", quick=True)
    assert found.details["methods"]["series"].tolist() == ["unsteered"]
    assert any(note.startswith("Left out: LoRA.") and "second copy" in note for note in found.notes)
    assert len(loads) == (not is_foreseen)


def test_no_other_method_is_dropped_for_want_of_memory(study, monkeypatch):
    def failing(*_):
        raise OutOfMemoryError("No room.")

    monkeypatch.setattr(baselines, "METHODS", {"few-shot": failing})
    with pytest.raises(OutOfMemoryError):
        study.experiment("baselines", quick=True)
