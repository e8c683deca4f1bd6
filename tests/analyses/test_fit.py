"""A fit keeps to its limits, and says truly what it reached."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest

from rasteer_core import Plan, RasteerError, Study
from rasteer_core.analyses.fit import search as fit_search
from rasteer_core.analyses.fit.fit import Fit, fit
from rasteer_core.analyses.fit.passes import fitting
from rasteer_core.analyses.steer.controls import text_windows
from rasteer_core.intervention import Intervention
from rasteer_core.method.recipe import Recipe
from rasteer_core.study import setup_of
from rasteer_core.tasks.task import Task
from tests.forwards import next_logits
from tests.reference import Reference
from tests.tiny import small_task


@pytest.fixture(autouse=True)
def little_text(monkeypatch):
    monkeypatch.setattr("rasteer_core.analyses.fit.cost._DEV_WINDOWS", 2)


@pytest.fixture
def reference(tiny):
    return Reference(tiny())


def choices(reference, subtasks):
    """A forced choice on one prompt for each sub-task, whose unsteered margin is the nearest to the one given."""
    example = small_task().examples[0]
    logits = reference.logits(reference.encode(example.prompt))
    letters = {text: float(logits[reference.encode(text, bos=False)[0]]) for text in "abcdefghijklmnopqrstuvwxyz"}
    rows = []
    for name, margin in subtasks.items():
        pairs = [(a, b) for a in letters for b in letters if a != b]
        right, wrong = min(pairs, key=lambda pair: abs(letters[pair[0]] - letters[pair[1]] - margin))
        row = replace(example, answer=right, wrong=(wrong,), subtask=name, counterfactual=None)
        rows += [replace(row, split=split) for split in ("train", "dev", "test")]
    return Task("choices", tuple(rows))


@pytest.fixture
def study(tiny, reference):
    """Any plan does as well here as none, so the fit has no reason to give its own up."""
    return Study(tiny(), choices(reference, {"far": -4, "further": -99}), device="cpu")


@pytest.mark.slow
def test_a_plan_that_does_harm_is_given_up_for_none(tiny):
    seen, study = [], Study(tiny(), small_task(), device="cpu")
    setup, scales = setup_of(study), {head.name: 0.0 for head in setup_of(study).shape.all_heads()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting.Fitter, "intervention", Intervention(scales))
        patch.setattr(fit_search, "dev_cost", lambda *_: {"prose": 0.0})
        found = fit(setup, Recipe(steps=1), seen.append).compute()
    harm = study.evaluate(seen[-1].plan, split="dev")
    assert harm.steered.mean < harm.unsteered.mean
    assert (found.scales, found.chosen_step, found.accuracy) == ({}, 0, harm.before)
    assert "no plan better than no steering" in found.sentence


@pytest.mark.slow
def test_a_forced_choice_is_mended_and_the_fit_stops_there(tiny, reference):
    study = Study(tiny(), choices(reference, {"near": -0.2}), device="cpu")
    found = study.fit(max_cost=0.5)
    evaluation = study.evaluate(found.plan)
    assert (evaluation.before, evaluation.after) == ({"near": 0}, {"near": 1})
    assert found.reached
    assert len(found.curve) == found.chosen_step == 12
    assert "reaches 95% or more on dev" in found.sentence
    assert "within the limit of 50%" in found.sentence


@pytest.mark.slow
def test_a_fit_widens_the_margin_is_seeded_and_keeps_the_weights(tiny, family, cache_folder, monkeypatch):
    reference = Reference(tiny(family))
    task = choices(reference, {"near": -0.2})
    setup = setup_of(study := Study(tiny(family), task, device="cpu"))
    found, row = study.fit(steps=12, max_heads=10, max_cost=1), task.examples[0]
    assert 0 < len(found.scales) <= 10
    assert "not RaSTEER" in found.plan.provenance["note"]
    tokens = reference.encode(row.prompt)
    right, wrong = (reference.encode(text, bos=False)[0] for text in (row.answer, *row.wrong))
    before, after = (reference.logits(tokens, scales) for scales in ({}, found.scales))
    assert before[right] - before[wrong] < 0 < after[right] - after[wrong]
    np.testing.assert_allclose(next_logits(setup.runner, tuple(tokens), {}), before, atol=2e-4)
    monkeypatch.setenv("RASTEER_CACHE", str(cache_folder / "again"))
    assert Study(tiny(family), task, device="cpu").fit(steps=12, max_heads=10, max_cost=1).scales == found.scales


def test_a_model_that_needs_no_plan_gets_none(tiny, reference):
    found = Study(tiny(), choices(reference, {"easy": 9}), device="cpu").fit(steps=4)
    assert (found.scales, found.reached) == ({}, True)
    assert "already has 95%" in found.sentence


@pytest.mark.slow
def test_a_subtask_that_the_cost_cannot_pay_for_does_not_ruin_the_other(tiny, reference):
    task = choices(reference, {"near": -0.05, "hopeless": -99})
    found = Study(tiny(), task, device="cpu").fit(max_cost=0.02)
    assert (found.accuracy, found.reached) == ({"near": 1, "hopeless": 0}, False)
    assert "could not reach 95% in every sub-task within a rise of 2% in perplexity" in found.sentence
    assert "dev accuracy is 0.0% on hopeless." in found.sentence
    assert "leaves room below the limit" in found.sentence
    assert len(found.curve) < 30


@pytest.mark.parametrize("max_cost", [0.002, 0.02])
@pytest.mark.slow
def test_dev_text_holds_the_limit_even_where_the_estimate_fails(tiny, reference, monkeypatch, max_cost):
    """The rounds are told that the KL is nothing, and that raising the loss on text lowers it."""
    slopes = fitting.loss_gradients
    monkeypatch.setattr(fitting, "loss_gradients", lambda *given: -slopes(*given))
    monkeypatch.setattr(fitting.TextCost, "kl", lambda *_: 0.01 * max_cost)
    study, seen = Study(tiny(), choices(reference, {"hopeless": -99}), device="cpu"), []
    setup = setup_of(study)
    found = fit(setup, Recipe(steps=4, max_cost=max_cost), seen.append).compute()

    def loss(windows, scales):
        rows = [reference.run(list(w), scales)[0].log_softmax(-1)[range(len(w) - 1), w[1:]] for w in windows]
        return -np.concatenate(rows).mean()

    unchecked = []
    for genre in ("prose", "code"):
        windows = text_windows(setup, genre, "dev", 2)
        rise = np.expm1(loss(windows, found.scales) - loss(windows, {}))
        assert found.cost[genre] == pytest.approx(rise, abs=1e-4)
        assert found.cost[genre] <= 0.8 * max_cost
        unchecked.append(np.expm1(loss(windows, seen[-2].scales) - loss(windows, {})))
    assert max(unchecked) > max_cost
    assert found.scales
    assert found.held_back


@pytest.mark.parametrize(("steps", "max_heads"), [(1, 1), (3, 5), (2, 10_000)])
@pytest.mark.slow
def test_steps_and_heads_are_limits(study, steps, max_heads):
    found = study.fit(steps=steps, max_heads=max_heads)
    assert found.curve["step"].tolist() == list(range(1, steps + 1))
    assert 0 < len(found.scales) <= max_heads
    assert f"{steps} round" in found.sentence


@pytest.mark.slow
def test_a_fit_never_reads_the_test_split(tiny, study, setup):
    spoiled = [replace(e, prompt="other(") if e.split == "test" else e for e in setup.task.examples]
    other = Study(tiny(), replace(setup.task, examples=tuple(spoiled)), device="cpu")
    assert other.fit(steps=3).scales == study.fit(steps=3).scales != {}


@pytest.mark.slow
def test_the_fit_so_far_can_be_drawn_and_the_stored_one_is_the_same(setup):
    seen = []
    found = fit(setup, Recipe(steps=3), seen.append).compute()
    assert [len(each.curve) for each in seen] == [1, 2, 3, 3]
    assert seen[0].scales != seen[1].scales
    assert seen[1].sentence.startswith("After 2 rounds")
    assert not seen[1].reached
    setup.store.forget()
    stored = fit(setup, Recipe(steps=3)).stored()
    assert (stored.scales, stored.sentence) == (seen[-1].scales, found.sentence)
    for each in (seen[0], stored):
        drawn = each.charts()["scales"]().data.set_index("name").iloc[:, 0]
        assert drawn[drawn != 1].to_dict() == each.scales
        assert [line.name for line in each.plot("curve").data][:2] == setup.task.subtasks


@pytest.mark.slow
def test_a_subtasks_name_stays_text_and_clashes_with_no_column(tiny, reference):
    found = Study(tiny(), choices(reference, {"step": -1, "<b>x</b>": -2}), device="cpu").fit(steps=2)
    assert found.curve["step"].tolist() == [1, 2]
    assert [line.name for line in found.plot("curve").data] == ["step", "&lt;b&gt;x&lt;/b&gt;", "Dev mean"]
    assert "<b>x" not in found._repr_html_()


def test_many_missed_subtasks_are_counted():
    accuracy = {f"s{number}": number / 10 for number in range(11)}
    provenance = {"settings": asdict(Recipe(max_heads=1))}
    found = Fit({"L0H0": 2}, pd.DataFrame(), 1, "", accuracy, {"prose": 0.01}, provenance=provenance)
    assert "within 1 head." in found.sentence
    assert "0.0% on s0, 10.0% on s1, 20.0% on s2 and too low on 7 more" in found.sentence


@pytest.mark.parametrize("max_cost", [0, -0.1, 5, float("nan")])
def test_a_limit_that_is_no_share_is_refused(study, max_cost):
    with pytest.raises(RasteerError, match=r"such as 0\.05 for 5%"):
        study.fit(max_cost=max_cost)


@pytest.mark.slow
def test_the_command_takes_a_share_or_a_percentage_and_saves_the_best_plan(rasteer, tiny, task_file, tmp_path):
    command = ("fit", tiny(), "--task", task_file, "--steps", 2, "--no-controls", "--save", tmp_path / "plan.json")
    found = rasteer(*command, "--max-cost", "2.2%")
    assert found == rasteer(*command, "--max-cost", "0.022")
    assert (found["fit"]["max_cost"], found["fit"]["reached"]) == (0.022, False)
    assert found["fit"]["sentence"] in found["warnings"]
    assert Plan.load(tmp_path / "plan.json").scales == found["scales"]
    for bad in ("five", "", "%", "5", "nan", "sNaN", "inf%"):
        assert "share" in rasteer(*command, "--max-cost", bad, fails=True)
