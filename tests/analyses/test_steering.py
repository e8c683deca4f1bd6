"""Evaluation, search and controls equal their naive forms."""

from dataclasses import replace

import pytest

from rasteer_core import Study
from rasteer_core.analyses.steer import controls
from rasteer_core.analyses.steer.controls import Loss
from rasteer_core.analyses.steer.evaluation import outcomes
from rasteer_core.analyses.steer.search import FULL, QUICK, best_setting
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.steering import SCALES as SWEPT
from rasteer_core.method.steering import first_best, on_random_components, steer_top
from rasteer_core.study import setup_of
from rasteer_core.tasks.task import Task
from tests.reference import Reference
from tests.tiny import SCALES, plan_for, small_task


@pytest.mark.slow
def test_evaluation_equals_naive(pair):
    study, reference = pair
    found = study.evaluate(plan_for(study))
    for run, scales in ((found.unsteered, {}), (found.steered, SCALES)):
        tokens = [
            int(reference.logits(reference.encode(e.prompt), scales).argmax()) for e in small_task().split("test")
        ]
        assert run.said == setup_of(study).tokenizer.texts(tokens)
        assert run.correct.tolist() == [
            said == e.answer for said, e in zip(run.said, small_task().split("test"), strict=True)
        ]


@pytest.mark.slow
def test_a_long_answer_is_right_only_if_every_token_is(tiny):
    reference, examples = Reference(tiny()), []
    for example in small_task().examples:
        own = reference.tokenizer.decode(reference.greedy(reference.encode(example.prompt), 2))
        examples.append(replace(example, answer=own + "x" * (len(examples) % 2), subtask="all"))
    task = Task("long", tuple(e for e in examples if e.answer.isascii()))
    setup = setup_of(Study(tiny(), task))
    items = setup.encoded.split("test")
    expected = [tuple(reference.greedy(list(item.prompt), len(item.right[0]))) == item.right[0] for item in items]
    assert outcomes(setup, UNSTEERED, "test").compute().correct.tolist() == expected
    assert 0 < sum(expected) < len(expected)


@pytest.fixture
def contested(tiny):
    """Forced choices with thin margins, in sub-tasks of unequal size, so that the scales differ in accuracy."""
    reference, rows = Reference(tiny()), []
    for example in small_task().examples:
        logits = reference.logits(reference.encode(example.prompt))
        letters = sorted("abcdefgh", key=lambda text: float(logits[reference.encode(text, bos=False)[0]]))
        subtask = "few" if example.subtask == "1-paren" else "many"
        rows.append(replace(example, answer=letters[3], wrong=(letters[4],), subtask=subtask, counterfactual=None))
    return Study(tiny(), Task("contested", tuple(rows)), device="cpu")


@pytest.mark.slow
def test_the_search_chooses_as_whole_dev_runs_would_with_fewer_forwards(contested, monkeypatch):
    setup, effort = setup_of(contested), replace(FULL, top_ks=(0, 2, 5, 12))
    order, model = setup.shape.all_heads(), setup.runner.model
    monkeypatch.setattr(setup.runner, "chunk_tokens", 40)
    start = model.forwards
    chosen = {k: best_setting(setup, order, effort, [k]).compute() for k in effort.top_ks}
    overall, raced = best_setting(setup, order, effort).stored(), model.forwards - start
    means = {
        (k, scale): outcomes(setup, steer_top(order, k, scale), "dev").compute().mean
        for k in effort.top_ks
        for scale in (SWEPT if k else [1.0])
    }
    assert raced < model.forwards - start - raced
    assert len(set(means.values())) > 5
    assert overall == list(means)[first_best(list(means.values()))]
    for k, setting in chosen.items():
        own = [each for each in means if each[0] == k]
        assert setting == own[first_best([means[each] for each in own])]


@pytest.mark.slow
def test_a_search_whose_runs_are_stored_needs_no_weights(contested):
    setup = setup_of(contested)
    order = setup.shape.all_heads()
    query = best_setting(setup, order, QUICK, [5])
    assert query.stored() is None
    runs = [outcomes(setup, steer_top(order, 5, scale), "dev", QUICK.dev_limit).compute() for scale in QUICK.scales]
    assert query.stored() == (5, QUICK.scales[first_best([run.mean for run in runs])])


def test_the_random_control_matches_the_plan(setup):
    def random_scales(shape, scales, seed):
        return on_random_components(shape, Intervention(scales), seed).scales

    drawn = random_scales(setup.shape, SCALES, 0)
    assert sorted(drawn.values()) == sorted(SCALES.values())
    assert sum("N" in name for name in drawn) == 2
    assert drawn == random_scales(setup.shape, SCALES, 0) != random_scales(setup.shape, SCALES, 1)


@pytest.mark.parametrize("names_its_genre", [True, False])
def test_perplexities_from_another_python_are_shown_without_the_weights(study, setup, monkeypatch, names_its_genre):
    if not names_its_genre:
        monkeypatch.setattr(controls, "Loss", lambda nats, genre=None, **rest: Loss(nats, **rest))
    plans = [plan_for(study), plan_for(study, {"L0H0": 3})]
    measured = [study.perplexity(plan, passages=1) for plan in plans]
    monkeypatch.setattr(controls, "text_fingerprint", lambda genre: f"another {genre}")
    assert controls.perplexity_cost(setup, Intervention(SCALES), 1).stored() is None, (
        "with the weights, it is measured again"
    )
    monkeypatch.setattr(type(setup.weights), "at_hand", False)
    for plan, expected in zip(plans, measured, strict=True):
        assert controls.perplexity_cost(setup, Intervention(plan.changes), 1).stored().equals(expected)
    assert controls.perplexity_cost(setup, Intervention({"L0H0": 4.0}), 1).stored() is None
