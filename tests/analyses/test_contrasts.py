"""Forced choices and several right answers, in the scan, in accuracy and on one prompt, against plain transformers."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from rasteer_core import RasteerError, Scoring, Study
from rasteer_core.analyses.common.question import Ask, ask_for
from rasteer_core.analyses.explain.prediction import predict
from rasteer_core.analyses.scan.passes import scanning
from rasteer_core.analyses.steer.evaluation import most_common_answer
from rasteer_core.method.accuracy import is_correct
from rasteer_core.method.promotion import promotes
from rasteer_core.method.row import Position, Row
from rasteer_core.study import setup_of
from rasteer_core.tasks.task import SPLITS, Example, Task
from tests.reference import Reference
from tests.tiny import PROMPT, SCALES, plan_for, small_task

OFFERS = {
    "one token": [([")"], ["))"]), (["))", ")))"], [")", "x"]), (["x"], ["))))", "))"])],
    "several tokens": [(["):x"], ["):y"]), (["x:y", "y:"], [")):", ")"]), (["))"], ["x:", "y:x"])],
    "no wrong ones": [([")", "))"], []), (["x", ")))", "y"], []), (["))))"], [])],
    "some with and some without": [([")"], ["))"]), (["))", "x"], []), (["y"], [")"])],
}


def contrast_task(offers):
    rows = [(row, *offers[place % 3]) for place, row in enumerate(small_task(4).examples)]
    return Task(
        "contrasts",
        tuple(
            replace(row, answer=right[0], other_answers=tuple(right[1:]), wrong=tuple(wrong))
            for row, right, wrong in rows
        ),
    )


def log_probability(reference, prompt, answer, scales=None):
    steps = [(list(prompt + answer[:place]), token) for place, token in enumerate(answer)]
    return sum(float(reference.logits(tokens, scales or {}).log_softmax(-1)[token]) for tokens, token in steps)


@pytest.mark.parametrize("offers", OFFERS)
@pytest.mark.slow
def test_accuracy_and_margins_equal_naive(tiny, offers):
    study, reference = Study(tiny(), contrast_task(OFFERS[offers])), Reference(tiny())
    found, top1, right = study.evaluate(plan_for(study)), [], []
    for item, margin in zip(setup_of(study).encoded.split("test"), found.prompts["margin_after"], strict=True):
        wins = [
            all(int(reference.logits(list(item.prompt + a[:i]), SCALES).argmax()) == t for i, t in enumerate(a))
            for a in item.right
        ]
        top1.append(any(wins))
        best = [
            max(log_probability(reference, item.prompt, a, SCALES) for a in s) for s in (item.right, item.wrong) if s
        ]
        right.append(best[0] > best[1] if item.wrong else any(wins))
        assert margin == pytest.approx(best[0] - best[1], abs=1e-3) if item.wrong else (margin > 0) == any(wins)
    assert found.prompts["after"].tolist() == right
    assert found.steered.by_top1().correct.tolist() == top1
    assert found.measure == ("top-1" if offers == "no wrong ones" else "forced choice")
    assert found.measure in found.sentence and found.measure in found.plot().layout.yaxis.title.text
    assert offers == "no wrong ones" or right != top1


@pytest.mark.parametrize("offers", OFFERS)
@pytest.mark.slow
def test_the_scan_equals_naive(tiny, offers):
    study, reference = Study(tiny("llama"), contrast_task(OFFERS[offers])), Reference(tiny("llama"))
    task, rows = setup_of(study).encoded, []
    for item in task.split("train"):
        right, wrong = (
            sorted(side, key=lambda a: -log_probability(reference, item.prompt, a)) for side in (item.right, item.wrong)
        )
        ordered = replace(item, right=tuple(right), wrong=tuple(wrong))
        rows += [(position, item.subtask) for position in ordered.positions]
    runs = [(position, reference.run(list(position.sequence))[1]) for position, _ in sorted(rows)]
    record = study.scan()
    for column, name in enumerate(record.names):
        for row, (position, run) in enumerate(runs):
            logits, rivals = np.asarray(reference.lens_logits(name, run)), position.wrong or task.candidates
            assert record.wins[row, column] == is_correct(logits, position.right, rivals, gate=False)
            assert record.gated[row, column] == is_correct(logits, position.right, rivals)
            best = max(position.right, key=logits.__getitem__)
            assert (record.promotion[row, column, 0] >= 0.5) == promotes(logits, best, 0.5)
    is_neuron = np.array(["N" in name for name in record.names])
    assert 0 < record.gated[:, is_neuron].sum() < record.wins[:, is_neuron].sum()


def test_a_choice_is_scored_where_its_best_answers_part():
    item = Row((9,), ((1, 2, 3), (1, 4), (5,)), ((1, 6), (1, 4, 7), (8,)))
    assert item.positions == [Position((9, 1), (2, 4), (6,))]


def test_rows_that_cannot_be_judged_are_left_out_and_counted(tiny):
    rows = [Example(f"f({n}", "x", "all", SPLITS[n % 3], wrong=("x:" if n < 2 else "y",)) for n in range(9)]
    found = Study(tiny(), Task("t", tuple(rows))).evaluate(split="train")
    assert found.prompts["prompt"].tolist() == ["f(3", "f(6"]
    assert found.steered.notes[0].startswith("2 rows of 9 left out")
    with pytest.raises(RasteerError, match="no train row"):
        Study(tiny(), Task("t", tuple(rows[:3]))).evaluate()


def test_rows_that_share_a_prompt_are_explained_apart(tiny):
    offers = [(")", "))"), ("))", ")"), ("):x", "):y")]
    rows = [Example(PROMPT, right, "all", "test", wrong=(wrong,)) for right, wrong in offers]
    study = Study(tiny(), Task("t", tuple(rows)))
    setup, table = setup_of(study), study.evaluate().prompts
    assert [ask_for(setup.task, row) for row in rows[:2]] == [Ask(PROMPT), Ask(PROMPT, "))", ")")]
    for row, margin, right in zip(rows, table["margin_before"], table["before"], strict=True):
        ask = ask_for(setup.task, row)
        found = predict(setup, ask).compute()
        assert (found.margin, found.is_right) == (pytest.approx(margin, abs=1e-4), right)
        assert "forced choice" in found.outcome and ("is right" in found.outcome) == right
        explained = study.explain(PROMPT, expect=ask.expect, against=ask.against)
        assert (explained.verdict == "right", explained.margin) == (right, pytest.approx(margin, abs=1e-4))


def test_any_right_answer_makes_a_prediction_right(tiny):
    reference = Reference(tiny())
    said = reference.tokenizer.decode(int(torch.argmax(reference.logits(reference.encode("f(1")))))
    study = Study(tiny(), Task("t", (Example("f(1", "~", "all", "test", other_answers=(said,)),)))
    assert study.explain("f(1").is_right and study.explain("f(1", expect="~").is_right is False


def test_the_common_answer_baseline_chooses_among_the_row_s_own(tiny):
    offers = [("train", "x", "y"), ("test", "x", "z"), ("test", "y", "x"), ("test", "y", "z"), ("test", "x", "y")]
    rows = tuple(
        Example(f"f({n}", right, "all", split, wrong=(wrong,)) for n, (split, right, wrong) in enumerate(offers)
    )
    study = Study(tiny(), Task("t", rows))
    assert most_common_answer(rows, study.evaluate().unsteered)["accuracy"][0] == 2.5 / 4


def test_a_record_of_signs_ranks_as_a_whole_one_does(tiny, study, cache_folder, monkeypatch):
    whole = study.scan()
    monkeypatch.setenv("RASTEER_CACHE", str(cache_folder / "signs"))
    monkeypatch.setattr(scanning, "_MOST_TARGETS_IN_FULL", 2)
    small = Study(tiny(), small_task(), device="cpu").scan()
    assert small.promotion.nbytes < whole.promotion.nbytes / 2
    for scoring in (Scoring(), Scoring("precision", promotion_threshold=0.8)):
        one, other = (each.rank(scoring).table for each in (small, whole))
        assert one["name"].equals(other["name"])
        np.testing.assert_allclose(one[["precision", "recall", "f1"]], other[["precision", "recall", "f1"]])


def test_a_scan_that_would_not_fit_is_refused(study, monkeypatch):
    monkeypatch.setattr(scanning, "free_memory", lambda _: 1000)
    with pytest.raises(RasteerError, match="Use a sample of the rows"):
        study.scan()
