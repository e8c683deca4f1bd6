"""Separation, prior, tuning and what heads carry, against plain transformers."""

import random
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from rasteer_core import RasteerError, Study
from rasteer_core.analyses.mechanism.component_tuning import phrase
from rasteer_core.analyses.mechanism.mechanism import mechanism
from rasteer_core.analyses.mechanism.survey import survey
from rasteer_core.analyses.mechanism.words import finding_of, follows_sentence
from rasteer_core.engine.weights import shared_weights
from rasteer_core.study import setup_of
from rasteer_core.tasks.registry import load_task
from rasteer_core.tasks.task import SPLITS, Task
from tests.reference import Reference
from tests.tiny import SCALES, count_like, plan_for, small_task


def small_counting():
    """Two rows for each combination of the factors."""
    task = load_task("counting")
    return replace(task, examples=tuple(row for split in SPLITS for row in task.split(split)[:72]))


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


@pytest.mark.slow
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
@pytest.mark.slow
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


@pytest.mark.slow
def test_attention_by_role_equals_that_on_each_prompt(tiny):
    task = small_task(2)
    study = Study(tiny(), task)
    shares = study.inspect("L1H2").attends.query("level == '2-paren'").set_index("role")["share"]
    seen = [study.inspect("L1H2", row.prompt) for row in task.split("train") if row.answer == "))"]
    innermost = [max(place for place, token in enumerate(each.tokens) if "(" in token) for each in seen]
    expected = np.mean([each.attention[-1, place] for each, place in zip(seen, innermost, strict=True)])
    assert shares["the innermost open bracket"] == pytest.approx(expected, abs=1e-4)
    assert shares.sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.slow
def test_another_factor_or_component_runs_no_forward(tiny):
    study = Study(tiny(), small_counting())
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
@pytest.mark.slow
def test_a_stand_in_is_said_to_follow_what_it_follows(tiny, monkeypatch, count, words):
    count_like(monkeypatch, tiny(), count)
    assert words in follows_sentence(survey(setup_of(Study(tiny(), small_counting()))).compute())


@pytest.mark.slow
def test_on_shuffled_labels_nothing_is_credited_and_a_plan_does_not_hide_that(tiny, monkeypatch):
    count_like(monkeypatch, tiny(), lambda text: 40 * text.count("("))
    rows = small_task().examples
    (found, *_) = real = survey(setup_of(Study(tiny(), Task("t", rows)))).compute().pairs
    assert "does not separate" not in {pair.finding for pair in real} and found.length_auc == 1
    answers = random.Random(0).sample([row.answer for row in rows], len(rows))
    shuffled = tuple(replace(row, answer=text, subtask=text) for row, text in zip(rows, answers, strict=True))
    study = Study(tiny(), Task("t", shuffled))
    steered = study.mechanism(plan_for(study))
    for result in (steered.before, steered):
        assert {pair.finding for pair in result.pairs} == {"does not separate"}
        assert "do not show that the model tells" in result.sentence
        assert result.who(0).startswith("No separation was shown") and result.carriers_of(0).empty
        charts = result.charts()
        assert set(charts["parts"]().data["panel"]) == {"Parts that write the prior"}
        assert set(charts["curves"]().data["panel"]) == {"The model's own answer"}


@pytest.mark.slow
def test_untrained_networks_seldom_separate_or_follow_the_depth(tiny):
    rows = tuple(replace(row, factors=(("depth", len(row.answer)),)) for row in small_task(14).examples)
    setup = setup_of(Study(tiny(), Task("t", rows), device="cpu"))
    surveys = []
    for seed in range(10):
        weights = shared_weights(setup.weights.source, "cpu", "float32", setup.store, random_seed=seed)
        surveys.append(survey(replace(setup, weights=weights)).compute())
    pairs = [pair for each in surveys for pair in each.pairs]
    assert sum(pair.auc_low > 0.5 for pair in pairs) > 3  # so the AUC alone would have been fooled
    assert np.mean([pair.finding != "does not separate" for pair in pairs]) <= 0.05
    assert sum("follows depth" in follows_sentence(each) for each in surveys) == 0
    fooled = next((each, pair) for each in surveys for pair in each.pairs if pair.auc_low > 0.5)
    assert "length alone" in finding_of(*fooled).lower()


def kinds(rows=96):
    """A forced choice between two kinds of bracket. The factor `far` is tied to the answer in train alone."""
    table = []
    for n in range(rows):
        right, wrong = (")", "]") if n % 2 else ("]", ")")
        split = SPLITS[n // 8 % 3]
        far = int(n % 8 in ((0, 1, 2, 4) if split == "train" else (0, 1, 2, 3)))
        prompt = f"{'gh'[far]}{'[('[n % 2]}{100 + n}"
        table.append({"prompt": prompt, "answer": right, "wrong": wrong, "split": split, "far": far, "odd": n // 2 % 2})
    return table


def right_less_wrong(reference, rows, logits_of):
    token = reference.tokenizer.convert_tokens_to_ids
    logits = [logits_of(reference.encode(row["prompt"])) for row in rows]
    return np.array(
        [float(each[token(row["answer"])] - each[token(row["wrong"])]) for each, row in zip(logits, rows, strict=True)]
    )


@pytest.mark.slow
def test_each_level_equals_naive(rasteer, tiny, tmp_path):
    pd.DataFrame(kinds()).to_csv(tmp_path / "kinds.csv", index=False)
    found = rasteer("mechanism", tiny(), "--task", tmp_path / "kinds.csv", "--by", "far", "--answers", ")", "]")
    assert found["by_level"] is None and "closers" not in found["sentence"]
    reference = Reference(tiny())

    def margins_at(far, split, answer):
        rows = [row for row in kinds() if (row["far"], row["split"], row["answer"]) == (far, split, answer)]
        return right_less_wrong(reference, rows, reference.logits) * (1 if answer == ")" else -1)

    for far, level in enumerate(found["pairs"][0]["levels"]):
        on_a, on_b, a, b = (margins_at(far, split, answer) for split in ("train", "test") for answer in ")]")
        expected = {
            "level": str(far),
            "separation": (on_a.mean() - on_b.mean()) / 2,
            "prior": (on_a.mean() + on_b.mean()) / 2,
            "auc": np.mean(a[:, None] > b),
            "accuracy": (np.mean(a > 0) + np.mean(b < 0)) / 2,
            "n": 16,
        }
        assert {name: level[name] for name in expected} == pytest.approx(expected, abs=1e-3)
        reach = 0.98 * np.sqrt(on_a.var(ddof=1) / len(on_a) + on_b.var(ddof=1) / len(on_b))
        assert level["separation_high"] - level["separation"] == pytest.approx(reach, abs=1e-3)
        assert level["auc_low"] < level["auc"] < level["auc_high"]


@pytest.mark.parametrize("name", ["L1H2", "L2N40"])
@pytest.mark.slow
def test_a_curve_that_would_pool_opposite_answers_is_right_less_wrong(tiny, name):
    reference = Reference(tiny())
    curve = Study(tiny(), kinds()).inspect(name, by="far").tuning
    assert set(curve["token"]) == {"right less wrong"}
    for far, logit in enumerate(curve["logit"]):
        rows = [row for row in kinds() if (row["far"], row["split"]) == (far, "train")]
        naive = right_less_wrong(reference, rows, lambda tokens: reference.lens_logits(name, reference.run(tokens)[1]))
        assert logit == pytest.approx(naive.mean(), abs=1e-3)


def test_the_sentence_names_a_weak_level_and_gives_a_small_samples_interval(tiny, monkeypatch):
    count_like(monkeypatch, tiny(), lambda text: 4 if "h" in text else 8 * ("[" in text))
    rows = [row | {"answer": "))" if "[" in row["prompt"] else ")", "wrong": ""} for row in kinds(192)]
    found = mechanism(setup_of(Study(tiny(), rows))).compute()
    assert "Where far is 1, the AUC is only 0.50" in found.sentence
    few = [row for row in rows if not row["far"]][:44]
    assert "100% (76–100%) of the time" in mechanism(setup_of(Study(tiny(), few))).compute().sentence


def test_a_factor_that_was_asked_for_is_shown_and_is_in_the_methods(tiny):
    setup = setup_of(Study(tiny(), kinds()))
    whole, by_far = (mechanism(setup, by=by).compute() for by in (None, "far"))
    assert by_far.summary()[1]["by far"].tolist() == ["0", "1"] and "each level of far" in by_far.methods
    assert len(whole.summary()[1]) == 1 and "each level" not in whole.methods


def test_accuracy_by_two_factors_is_a_heatmap_of_the_prompts(tiny):
    study = Study(tiny(), [row for row in kinds() if not (row["far"] and row["odd"])])
    found = study.evaluate(plan_for(study), by=["far", "odd"])
    naive = found.prompts.groupby(["far", "odd"])[["before", "after"]].mean()
    assert found.after == {f"{far}, {odd}": share for (far, odd), share in naive["after"].items()}
    assert all("each combination of far and odd" in text for text in (found.sentence, found.methods))
    before, after = found.plot().data
    assert (before.type, after.type) == ("heatmap", "heatmap")
    np.testing.assert_equal(np.array(after.z, dtype=float), naive["after"].unstack().to_numpy())
    assert found.chart().data["n"].tolist() == [8, 8, 8] * 2
    assert len(study.random_control(plan_for(study), draws=1, by="far,odd")) == 3


@pytest.mark.slow
def test_a_files_order_changes_nothing(tiny):
    rows = [{"prompt": f"{'fg'[n % 2]}({n}", "answer": "xy"[n % 2], "attractor": n // 200} for n in range(600)]
    found = []
    for order in (rows, rows[::-1], random.Random(0).sample(rows, len(rows))):
        result = mechanism(setup_of(Study(tiny(), order)), answers=("x", "y"), by="attractor").compute()
        assert result.survey.training_prompts == [128, 128] and result.levels["separation"].notna().sum() == 3
        found.append(result.levels[["separation", "prior", "auc"]].to_numpy())
    np.testing.assert_allclose(found[1:], [found[0]] * 2, atol=1e-4)


def test_one_tasks_phrases_are_not_anothers(tiny):
    renamed = [{("secret" if name == "far" else name): cell for name, cell in row.items()} for row in kinds()]
    surveys = [survey(setup_of(Study(tiny(), rows))).compute() for rows in (renamed, kinds())]
    phrases = [" ".join(phrase(each, f"L0N{n}") for n in range(48)) for each in surveys]
    assert "secret" in phrases[0] and phrases[1] == phrases[0].replace("secret", "far")


def test_chosen_answers_in_a_chat_are_those_of_their_own_rows(tiny, tmp_path):
    folder = shutil.copytree(tiny(), tmp_path / "chat")
    (folder / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}\n{% endfor %}>")
    rows = [{"prompt": f"f({n}", "answer": ["x", " x", " y", " z"][n % 4], "split": SPLITS[n % 3]} for n in range(24)]
    setup = setup_of(Study(folder, rows, chat=True))
    assert survey(setup, answers=(" x", " y")).compute().answers == [["x", "y"]]
    assert survey(setup, answers=(" z", "x")).compute().answers == [["z", "x"]]
    with pytest.raises(RasteerError, match="Both of these answers reach the model as «x»"):
        survey(setup, answers=(" x", "x")).compute()


def test_no_room_for_the_backward_pass_is_an_error(tiny, monkeypatch):
    monkeypatch.setattr("rasteer_core.engine.forward.free_memory", lambda _: 1000)
    with pytest.raises(RasteerError, match="A backward pass"):
        mechanism(setup_of(Study(tiny(), small_task(2))), heads=[]).compute()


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
    assert f"with {min(found.survey.training_prompts)} " in found.methods
    assert f"forward passes for {len(found.carrying.real)} heads" in found.methods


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
        (lambda study: study.inspect("L1H1", "f(1", by="subtask"), "`by` goes with none"),
    ],
)
def test_bad_input(study, call, message):
    with pytest.raises(RasteerError, match=message):
        call(study)


@pytest.mark.slow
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
