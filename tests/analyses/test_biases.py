"""Token biases: in every use of a plan, against plain transformers; and their fit."""

import json

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from rasteer_core import Plan, RasteerError, Study
from rasteer_core.analyses.explain.grouping import PLANNED, group_parts
from rasteer_core.analyses.fit.cost import dev_cost
from rasteer_core.analyses.fit.rivals import open_places
from rasteer_core.analyses.steer.evaluation import outcomes
from rasteer_core.engine.forward import read_logits
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.study import setup_of
from tests.reference import Reference
from tests.tiny import PROMPT, SCALES, small_task

BIASES = {")))": 4.0, "))": -1.5}


@pytest.fixture(autouse=True)
def little_text(monkeypatch):
    monkeypatch.setattr("rasteer_core.analyses.fit.cost._DEV_WINDOWS", 2)
    monkeypatch.setattr("rasteer_core.analyses.fit.choosing._TRAIN_WINDOWS", 6)


def biased_plan(study, biases=BIASES):
    return Plan(setup_of(study).name, SCALES, biases=biases)


def expected_logits(reference, tokens):
    logits = reference.logits(tokens, SCALES).clone()
    logits[reference.tokenizer.convert_tokens_to_ids(list(BIASES))] += torch.tensor(list(BIASES.values()))
    return logits


def test_only_a_plan_with_biases_is_format_2():
    plan = Plan("m", {"L0H0": 2}, biases=BIASES)
    assert json.loads(plan.to_json())["format"] == 2
    assert Plan.from_json(plan.to_json()) == plan != Plan("m", {"L0H0": 2})
    assert json.loads(Plan("m", biases={")": 0}).to_json()) == {"format": 1, "model": "m", "scales": {}}


@pytest.mark.parametrize(
    ("version", "biases", "message"),
    [(1, {")": 1}, "format 1 cannot"), (2, [1], "a dict"), (2, {")": "1"}, "a number"), (2, {"": 1}, "one token")],
)
def test_bad_biases(version, biases, message):
    with pytest.raises(RasteerError, match=message):
        Plan.from_json(json.dumps({"format": version, "model": "m", "scales": {}, "biases": biases}))


def test_a_bias_on_several_tokens_is_refused(study):
    with pytest.raises(RasteerError, match="A bias is for one token"):
        study.explain(PROMPT, biased_plan(study, {"no such token": 1}))


@pytest.mark.parametrize("name", ["gpt2", "llama", "gemma2"])
@pytest.mark.slow
def test_explain_and_a_users_model_equal_naive(tiny, name):
    study, reference = Study(tiny(name), small_task()), Reference(tiny(name))
    tokens = reference.encode(PROMPT)
    expected = expected_logits(reference, tokens)
    found = study.explain(PROMPT, biased_plan(study), against="))")
    assert found.margin == pytest.approx(float(expected[found.subject_id] - expected[found.rival_id]), abs=1e-3)
    assert found.parts.set_index("name")["value"]["token biases"] == 5.5
    groups = group_parts(found, small_task(), None, None).groups
    assert groups[PLANNED["token biases"]] == 5.5 and sum(groups.values()) == pytest.approx(found.margin, abs=1e-3)
    with biased_plan(study).applied_to(reference.model) as model:
        torch.testing.assert_close(model(torch.tensor([tokens])).logits[0, -1], expected, atol=1e-4, rtol=0)
    assert not reference.model._forward_hooks


def test_biases_and_vectors_differ_by_prompt_in_a_batch(study, tiny):
    reference = Reference(tiny())
    tokens = tuple(reference.encode(PROMPT))
    vector = torch.linspace(-1, 1, reference.model.config.n_embd)
    plans = [UNSTEERED, Intervention(SCALES, biases=BIASES), Intervention(vectors={1: tuple(vector.tolist())})]
    found = read_logits(setup_of(study).runner, [(tokens, plan) for plan in plans], lambda _, logits: logits)
    expected = [reference.logits(list(tokens)), expected_logits(reference, list(tokens))]
    with reference.model.transformer.h[1].register_forward_hook(lambda _, given, output: output + vector):
        expected.append(reference.logits(list(tokens)))
    np.testing.assert_allclose(found, torch.stack(expected), atol=1e-3)


@pytest.mark.slow
def test_generation_accuracy_and_costs_follow_a_plan_of_biases_alone(study):
    plan = Plan(setup_of(study).name, biases={")))": 60})
    assert study.generate(PROMPT, plan, max_new_tokens=2).pieces == [")))", ")))"]
    found = study.evaluate(plan)
    assert list(found.after.values()) == [0, 0, 1, 0] and found.sentence.startswith("Steering")
    assert "added to tokens' logits" in found.methods and "not steered" not in found.methods
    assert (study.perplexity(plan, passages=2)["change"] > 1).all()
    assert study.early_closes(plan)["after"][0] == 1 > study.early_closes(Plan(plan.model))["after"][0]


def test_an_early_close_is_counted_only_where_a_bracket_is_open(setup, monkeypatch):
    text = setup.tokenizer.encode('f(x, "(y") + z # (no', bos=True)
    monkeypatch.setattr("rasteer_core.analyses.fit.rivals.text_windows", lambda *_: [text])
    assert [setup.tokenizer.decode(place[1:]) for place in open_places(setup)] == ["f(", "f(x", "f(x,", "f(x, "]


def test_export_bakes_biases_or_says_what_to_do(study, tiny, tmp_path):
    with pytest.raises(RasteerError, match=r"no output bias.*logit_bias"):
        study.export(biased_plan(study), tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
    phi, reference = Study(tiny("phi")), Reference(tiny("phi"))
    out = phi.export(biased_plan(phi), tmp_path / "baked")
    tokens = reference.encode(PROMPT)
    baked = AutoModelForCausalLM.from_pretrained(out)(torch.tensor([tokens])).logits[0, -1]
    torch.testing.assert_close(baked, expected_logits(reference, tokens), atol=1e-3, rtol=0)
    assert Plan.load(out / "rasteer-plan.json").biases == BIASES


@pytest.mark.parametrize("learn", ["biases", "both"])
@pytest.mark.slow
def test_what_a_fit_found_by_arithmetic_is_what_forwards_give(study, setup, learn):
    found = study.fit(learn=learn, steps=2, max_cost=1)
    assert found.biases and bool(len(found.curve)) == (learn == "both") and found.plan.biases == found.biases
    assert found.accuracy == outcomes(setup, found.intervention, "dev").compute().accuracy
    assert np.mean(list(found.accuracy.values())) > outcomes(setup, UNSTEERED, "dev").compute().mean
    assert found.cost == pytest.approx(dev_cost(setup, found.intervention), abs=1e-3)
    assert max(found.cost.values()) <= 0.8 and found.plot().data


@pytest.mark.slow
def test_a_tight_limit_gives_smaller_biases(study):
    tight, loose = (study.fit(learn="biases", max_cost=limit) for limit in (0.002, 1))
    assert max(tight.cost.values()) <= 0.002 < max(loose.cost.values())


@pytest.mark.slow
def test_steer_sets_a_plan_beside_token_biases(rasteer, tiny, task_file):
    found = rasteer("steer", tiny(), "--task", task_file, "--top-k", 2, "--scale", 2)
    study = Study(tiny(), task_file)
    assert found["token_biases"] == study.evaluate(study.fit(learn="biases").plan).after


@pytest.mark.parametrize("learn", ["biases", "readout"])
@pytest.mark.slow
def test_a_forced_choice_is_fitted_among_its_own_answers(tiny, learn):
    """Both answers are unlikely and equally often right. To raise both costs much, and decides nothing."""
    prompts = [f"say {number}" for number in range(80)]
    reference = Reference(tiny())
    letters = "abcdefghijklmnopqrstuvwxyz"
    tokens = [reference.encode(letter, bos=False)[0] for letter in letters]
    logits = np.stack([reference.logits(reference.encode(text))[tokens] for text in prompts])
    low, high = np.argsort(logits.mean(0))[[0, 12]]
    pair = letters[high] + letters[low]
    leads = logits[:, high] - logits[:, low]
    # The right answer is a threshold on the model's own lead, which one bias finds.
    rows = [
        {"prompt": text, "answer": pair[int(is_low)], "wrong": pair[1 - is_low], "subtask": "all"}
        for text, is_low in zip(prompts, leads < np.median(leads), strict=True)
    ]
    study = Study(tiny(), rows)
    found = study.fit(learn=learn, max_cost=0.01)
    evaluation = study.evaluate(found.plan, split="dev")
    assert found.accuracy == evaluation.after and evaluation.before["all"] < 0.75 and evaluation.after["all"] > 0.85
    assert "among each row's own answers" in found.methods


def test_a_forced_choice_between_long_answers_is_fitted_to_the_whole_answers(tiny):
    """The right answer's later tokens cost it many nats, which a bias on its first has to make up for."""
    study = Study(tiny(), [{"prompt": f"say {number}", "answer": "xqz", "wrong": "y"} for number in range(40)])
    found = study.fit(learn="biases", max_cost=1)
    evaluation = study.evaluate(found.plan, split="dev")
    assert evaluation.before == {"all": 0} and evaluation.after == found.accuracy == {"all": 1}
