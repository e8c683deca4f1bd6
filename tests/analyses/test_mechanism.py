"""Separation, prior, tuning and what heads carry, against plain transformers."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from rasteer_core import RasteerError, Study
from rasteer_core.analyses.mechanism.survey import survey
from rasteer_core.analyses.mechanism.words import follows_sentence
from rasteer_core.study import setup_of
from rasteer_core.tasks.task import Task
from tests.reference import Reference
from tests.tiny import SCALES, count_like, plan_for, small_task


def prompts_for(reference, task, answer, split="train"):
    return [reference.encode(row.prompt) for row in task.split(split) if row.answer == answer]


def margins(reference, task, pair, split="train", **run):
    """On the first answer's prompts, and on the second's."""
    first, second = (reference.encode(text, bos=False)[0] for text in pair)
    logits = [
        [reference.run(tokens, **run)[0][-1] for tokens in prompts_for(reference, task, text, split)] for text in pair
    ]
    return np.array([[float(each[first] - each[second]) for each in group] for group in logits])


def test_separation_prior_and_accuracy_equal_naive_under_a_plan(pair):
    study, reference = pair
    found = survey(setup_of(study), setup_of(study).intervention_of(plan_for(study))).compute()
    assert [(each.first, each.second) for each in found.pairs] == [("))", ")"), (")))", "))"), ("))))", ")))")]
    ours = found.pairs[1]
    on_a, on_b = margins(reference, small_task(), ours[:2], scales=SCALES).mean(1)
    assert (ours.separation, ours.prior) == pytest.approx([(on_a - on_b) / 2, (on_a + on_b) / 2], abs=1e-3)
    a, b = margins(reference, small_task(), ours[:2], "test", scales=SCALES)
    assert ours.auc == pytest.approx(np.mean(a[:, None] > b))
    assert ours.accuracy == pytest.approx((np.mean(a > 0) + np.mean(b < 0)) / 2)
    assert ours.accuracy_without_prior == pytest.approx((np.mean(a > ours.prior) + np.mean(b < ours.prior)) / 2)


def test_the_parts_are_the_means_of_those_that_explain_gives(tiny):
    task = small_task(3)
    study = Study(tiny(), task)
    found = study.mechanism(answers=["))", ")"])
    parts = found.parts.set_index("name")
    assert parts[["separation", "prior"]].sum().tolist() == pytest.approx(found.pairs[0][2:4])
    means = [
        np.mean([study.explain(row.prompt, expect="))", against=")").heads for row in task.split("train")[depth::4]], 0)
        for depth in (1, 0)
    ]
    assert parts["separation"].filter(like="H").tolist() == pytest.approx((means[0] - means[1]).ravel() / 2, abs=1e-4)
    assert parts["prior"].filter(like="H").tolist() == pytest.approx((means[0] + means[1]).ravel() / 2, abs=1e-4)
    in_layer = found.neurons[found.neurons["name"].str.startswith("L1N")]
    assert in_layer["prior"].sum() == pytest.approx(parts["prior"]["MLP1"], abs=1e-4)


def test_what_a_head_carries_equals_naive(pair):
    study, reference = pair
    task = small_task(3)
    answers = (")))", "))")
    found = Study(setup_of(study).name, task, device="cpu").mechanism(answers=answers)
    confirmed = found.parts.dropna(subset="real_carries").set_index("name")
    assert set(found.top_heads) <= set(confirmed.index) and len(found.top_heads) == 5
    name = confirmed.index[0]
    projection, columns = reference.slices(name)
    prompts = [tokens for text in answers for tokens in prompts_for(reference, task, text)]
    mean = torch.stack([reference.run(tokens)[1][projection][-1, columns] for tokens in prompts]).mean(0)

    def separation(share):
        def towards_mean(module, value):
            if module is projection:
                value[-1, columns] += share * (mean - value[-1, columns])

        return -np.diff(margins(reference, task, answers, change=towards_mean).mean(1))[0] / 2

    assert confirmed["real_carries"][name] == pytest.approx(separation(0) - separation(1), abs=1e-3)
    assert confirmed["carries"][name] == pytest.approx((separation(-0.02) - separation(0.02)) / 0.04, 0.02, 2e-3)


@pytest.mark.parametrize("name", ["L1H2", "L2N40"])
def test_tuning_equals_naive(study, tiny, name):
    reference = Reference(tiny())
    candidates = [reference.encode(text, bos=False)[0] for text in small_task().answers]
    prompts = prompts_for(reference, small_task(), ")))")
    logits = np.array([reference.lens_logits(name, reference.run(tokens)[1])[candidates] for tokens in prompts])
    logits -= logits.mean(1, keepdims=True)
    ours = study.inspect(name, by="subtask").tuning.query("level == '3-paren'")
    assert ours["logit"].tolist() == pytest.approx(logits.mean(0), abs=1e-4)
    reach = 1.96 * logits.std(0, ddof=1) / len(prompts) ** 0.5
    assert (ours["high"] - ours["logit"]).tolist() == pytest.approx(reach, abs=1e-3)


def test_attention_by_role_equals_that_on_each_prompt(tiny):
    task = small_task(2)
    study = Study(tiny(), task)
    shares = study.inspect("L1H2").attends.query("level == '2-paren'").set_index("role")["share"]
    seen = [study.inspect("L1H2", row.prompt) for row in task.split("train") if row.answer == "))"]
    innermost = [max(place for place, token in enumerate(each.tokens) if "(" in token) for each in seen]
    expected = np.mean([each.attention[-1, place] for each, place in zip(seen, innermost, strict=True)])
    assert shares["the innermost open bracket"] == pytest.approx(expected, abs=1e-4)
    assert shares.sum() == pytest.approx(1, abs=1e-4)


def test_another_factor_or_component_runs_no_forward(tiny):
    study = Study(tiny(), "counting")
    study.inspect("L0H0")
    model = setup_of(study).runner.model
    before = model.forwards
    assert study.inspect("mlp1", by="closed").tuning["level"].unique().tolist() == ["0", "1", "2"]
    assert set(study.inspect("L1N7", by="plain").explains) >= {"depth", "closed", "plain"}
    assert model.forwards == before


@pytest.mark.parametrize(
    ("count", "words"),
    [
        (lambda text: text.count("(") - text.count(")"), "brackets that are still open"),
        (lambda text: text.count("("), "counts every opening bracket"),
        (lambda text: text.count("(") + text.count(",") - text.count(")"), "goes by the prompt's length"),
    ],
)
def test_a_stand_in_is_said_to_follow_what_it_follows(tiny, monkeypatch, count, words):
    count_like(monkeypatch, tiny(), count)
    assert words in follows_sentence(survey(setup_of(Study(tiny(), "counting"))).compute())


def test_a_model_that_separates_does_not_on_shuffled_labels(tiny, monkeypatch):
    count_like(monkeypatch, tiny(), lambda text: text.count("("))
    rows = small_task(40).examples
    answers = random.Random(0).sample([row.answer for row in rows], len(rows))
    shuffled = tuple(replace(row, answer=text, subtask=text) for row, text in zip(rows, answers, strict=True))

    def findings(examples):
        return {each.finding for each in survey(setup_of(Study(tiny(), Task("t", examples)))).compute().pairs}

    assert "does not separate" not in findings(rows)
    assert findings(shuffled) == {"does not separate"}


def test_where_answers_vary_by_row_prompts_are_set_against_their_counterfactuals(tiny):
    rows = [
        {
            "prompt": f"f({n}",
            "corrupt": f"g[{n}",
            "answer": "xyzabcdef"[n // 2],
            "wrong": ")" * (1 + n % 3),
            "split": split,
        }
        for n, split in enumerate(["train", "dev", "test"] * 6)
    ]
    (found,) = Study(tiny(), rows).mechanism().pairs
    reference = Reference(tiny())

    def mean_margin(column):
        logits = [(reference.logits(reference.encode(row[column])), row) for row in rows[::3]]
        token = reference.tokenizer.convert_tokens_to_ids
        return np.mean([float(each[token(row["answer"])] - each[token(row["wrong"])]) for each, row in logits])

    assert found.separation == pytest.approx((mean_margin("prompt") - mean_margin("corrupt")) / 2, abs=1e-3)


def test_two_answers_are_set_against_each_other_though_there_are_counterfactuals(tiny):
    rows = [{"prompt": f"f({n}", "corrupt": f"g({n}", "answer": "xy"[n % 2], "wrong": "yx"[n % 2]} for n in range(30)]
    found = Study(tiny(), rows).mechanism()
    assert {found.pairs[0].first, found.pairs[0].second} == {"x", "y"}
    assert f"training prompts = {found.survey.training_prompts}" in found.methods


def test_a_files_few_answers_are_paired_by_confusion(tiny, monkeypatch):
    count_like(monkeypatch, tiny(), lambda text: min(text.count("("), 3) ** 2)
    rows = [{"prompt": row.prompt, "answer": row.answer, "split": row.split} for row in small_task().examples]
    found = survey(setup_of(Study(tiny(), rows))).compute()
    assert len(found.answers) == 3 and ["))", ")"] not in found.answers[:1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda study: study.mechanism(answers="))"), "two different answers"),
        (lambda study: study.mechanism(answers=[")", ")"]), "two different answers"),
        (lambda study: study.mechanism(answers=[")", "]"]), "']' is no answer"),
        (lambda study: study.mechanism(by="colour"), "subtask"),
        (lambda study: study.evaluate(by="colour"), "subtask"),
        (lambda study: study.inspect("MLP9"), "MLP9 does not exist"),
        (lambda study: study.inspect("L1H1", "f(1", by="subtask"), "or else no prompt"),
    ],
)
def test_bad_input(study, call, message):
    with pytest.raises(RasteerError, match=message):
        call(study)


def test_accuracy_and_prompts_break_down_by_a_files_factor(rasteer, tiny, tmp_path, monkeypatch):
    count_like(monkeypatch, tiny(), lambda text: -9 if "g" in text else 99)
    rows = [f"{'fg'[n % 2]}({n},),{'fg'[n % 2]}-name,test" for n in range(12)]
    (tmp_path / "mine.csv").write_text("\n".join(["prompt,answer,callee,split", *rows]))
    (tmp_path / "plan.json").write_text(f'{{"format": 1, "model": "{tiny()}", "scales": {{"L0H0": 2}}}}')
    found = rasteer(
        "steer", tiny(), "--task", tmp_path / "mine.csv", "--plan", tmp_path / "plan.json", "--by", "callee"
    )
    assert found["before"] == found["after"] == found["random"] == {"f-name": 0, "g-name": 1}
    prompts = Study(tiny(), tmp_path / "mine.csv").evaluate().prompts
    assert prompts.groupby("callee")["before"].mean().to_dict() == found["before"]
