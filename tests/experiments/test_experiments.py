"""Patching equals a naive implementation, and every experiment runs, is cached and can be drawn."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from rasteer_core import Plan, RasteerError, Scoring, Study
from rasteer_core.analyses.steer import search
from rasteer_core.experiments.definitions import fitted
from rasteer_core.experiments.definitions.circuit import faithfulness_of, faithfulness_sentence
from rasteer_core.experiments.passes.patching import head_effects, normalised_logits
from rasteer_core.experiments.registry import EXPERIMENTS, REPORTED, run_experiment
from rasteer_core.experiments.trial import Trial
from rasteer_core.humaneval import benchmark
from rasteer_core.humaneval.results import stored_results
from rasteer_core.method.recipe import Recipe
from rasteer_core.method.row import Row
from rasteer_core.study import setup_of
from tests.experiments.checks import assert_sound
from tests.tiny import small_task


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("experiments")


@pytest.fixture
def study(tiny, shared_cache, monkeypatch):
    """These tests share one cache, so that each experiment is run once."""
    monkeypatch.setenv("RASTEER_CACHE", str(shared_cache))
    return Study(tiny(), replace(small_task(4), name="parentheses"), device="cpu")


def patched_logits(reference, pair, heads, positions=slice(None)):
    corrupt = reference.run(list(pair.counterfactual))[1]

    def swap(module, value):
        for own, columns in map(reference.slices, heads):
            if own is module:
                value[positions, columns] = corrupt[module][positions, columns]

    return reference.run(list(pair.prompt), change=swap)[0][-1].double()


def a_pair(reference):
    clean, corrupt = (tuple(reference.encode(text)) for text in ("print(str(4", "print((str(4"))
    right, wrong = reference.tokenizer.convert_tokens_to_ids(["))", ")))"])
    return Row(clean, ((right,),), ((wrong,),), corrupt)


@pytest.mark.parametrize("each_position", [False, True])
def test_patching_equals_naive(pair, each_position):
    setup, reference = setup_of(pair[0]), pair[1]
    both = a_pair(reference)
    before, r, other = patched_logits(reference, both, []).softmax(-1), both.right[0][0], both.wrong[0][0]

    def effect(name, positions):
        after = patched_logits(reference, both, [name], positions).softmax(-1)
        return float((after[other] - before[other]) / before[other] + (before[r] - after[r]) / after[r]) / 2

    spans = range(both.prompt.index(reference.encode("(")[-1]), len(both.prompt)) if each_position else [slice(None)]
    expected = [max(effect(head.name, span) for span in spans) for head in setup.shape.all_heads()]
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(
        head_effects(setup.runner, both, each_position=each_position).ravel(), expected, rtol=1e-3, atol=1e-4
    )


def test_a_circuit_keeps_its_heads_and_corrupts_the_rest(pair):
    setup, reference = setup_of(pair[0]), pair[1]
    both, circuit = a_pair(reference), np.arange(12).reshape(3, 4) % 3 == 0
    outside = [head.name for head in setup.shape.all_heads() if not circuit[head.layer, head.number]]
    runs = [
        reference.logits(list(both.counterfactual)),
        patched_logits(reference, both, outside),
        reference.logits(list(both.prompt)),
    ]
    expected = [float((run[both.right[0][0]] - run.mean()) / (run.max() - run.mean())) for run in runs]
    np.testing.assert_allclose(
        normalised_logits(setup.runner, both, [setup.shape.all_heads(), list(map(setup.shape.find, outside)), []]),
        expected,
        atol=1e-4,
    )


@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if name != "baselines"])
@pytest.mark.slow
def test_every_experiment_gives_intervals_and_a_figure_and_is_cached(study, setup, small_grids, name):
    assert study.estimate(name, quick=True) > 0
    found = study.experiment(name, quick=True)
    assert_sound(found)
    forwards = setup.runner.model.forwards
    setup.store.forget()
    assert study.experiment(name, quick=True).table.equals(found.table)
    assert setup.runner.model.forwards == forwards


def test_a_sweep_reports_what_evaluate_does(study):
    ranking = study.scan().rank()
    for name, order in (("f1", ranking.of_kind("heads")), ("bottom", ranking.of_kind("heads")[::-1])):
        plan = Plan(ranking.provenance["model"], {head.name: 2.0 for head in order[:4]})
        assert study.sweep(name, top_k=[4], scale=2.0).table["accuracy"].tolist() == list(
            study.evaluate(plan).after.values()
        )


def test_restricting_the_output_never_hurts(study, small_grids):
    accuracy = study.experiment("restricted", quick=True).table.groupby("series")["accuracy"].mean()
    assert accuracy["unsteered, candidates only"] >= max(accuracy["unsteered"], 0.1)


def test_the_random_network_is_another_model(study, setup, small_grids):
    margin = study.explain("f(1").margin
    counts = (
        study.experiment("random-network", quick=True).details["generality"].groupby("network")["neurons"].apply(list)
    )
    assert counts["trained"] != counts["random weights"]
    assert study.explain("f(1", expect=")").margin == margin


def test_patching_needs_counterfactuals(tiny):
    with pytest.raises(RasteerError, match="no counterfactuals"):
        Study(tiny(), "agreement").experiment("circuit", quick=True)


@pytest.mark.slow
def test_the_report_is_self_contained_and_reuses_the_cache(study, setup, small_grids, tmp_path):
    study.evaluate()
    for name in REPORTED:
        study.experiment(name, quick=True)
    forwards = setup.runner.model.forwards
    page = study.report(tmp_path / "report", quick=True).read_text()
    assert "<script src" not in page.split("</head>")[1]
    assert "Left out" not in page
    assert "The paper has no figures for this model" in page
    assert {"components.csv", "top-k.csv", "circuit-effects.csv"} <= {
        path.name for path in (tmp_path / "report").iterdir()
    }
    assert setup.runner.model.forwards == forwards


@pytest.mark.sandbox
def test_humaneval_from_a_model_and_from_samples(setup, problems, tmp_path, rasteer):
    Plan(setup.name, {"L0H0": 1.1}).save(tmp_path / "plan.json")
    options = ["--problems", problems, "--max-new-tokens", 1, "--save-samples", tmp_path]
    found = rasteer("humaneval", setup.name, "--plan", tmp_path / "plan.json", *options)
    assert (found["pass@1"], found["problems"]) == (0.5, 2)
    assert [run["run"] for run in found["runs"]] == ["unsteered", "steered"]
    assert stored_results(setup)[0].table["pass@1"].tolist() == [0.5, 0.5]
    samples = next(tmp_path.glob("humaneval-steered-*.jsonl"))
    assert rasteer("humaneval", "--samples", samples, "--problems", problems, "--limit", 1)["pass@1"] == 1


def test_without_a_sandbox_samples_are_written_and_never_run(study, problems, tmp_path, monkeypatch):
    monkeypatch.setattr(benchmark, "sandbox_problem", lambda: "bubblewrap is missing.")
    monkeypatch.setattr(benchmark, "grade", lambda *_, **__: pytest.fail("generated code was run"))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(RasteerError, match="--samples FILE"):
        study.humaneval(problems=problems, max_new_tokens=2)
    assert len(next(tmp_path.glob("humaneval-unsteered-*.jsonl")).read_text().splitlines()) == 2


@pytest.mark.parametrize("name", ["few-heads", "fitted-transfer"])
@pytest.mark.slow
def test_another_recipe_is_not_served_the_old_finding(study, setup, small_grids, monkeypatch, name):
    def stored_with(steps):
        monkeypatch.setattr(fitted, "Recipe", partial(Recipe, steps=steps))
        return run_experiment(Trial(setup, search.QUICK, Scoring()), name).stored()

    assert study.experiment(name, quick=True).provenance["settings"]["recipe"]["steps"] == 2
    assert stored_with(2) is not None and stored_with(1) is None


def test_faithfulness_is_a_share_of_the_gap_and_undefined_without_one():
    table = faithfulness_of([0, 1, 2, 3, 4], np.array([[0.6, 1.0, 0.7, 0.98, 1.0]] * 20))
    assert table["faithfulness"].tolist() == pytest.approx([0, 1, 0.25, 0.95, 1])
    assert "from 3 heads up" in faithfulness_sentence(table)
    assert "only the whole model" in faithfulness_sentence(faithfulness_of([0, 1, 4], np.array([[0.6, 0.7, 1.0]] * 20)))
    one_prompt_moves = np.ones((20, 3))
    one_prompt_moves[0, 0] = 0.99
    assert "undefined" in faithfulness_sentence(faithfulness_of([0, 1, 2], one_prompt_moves))
