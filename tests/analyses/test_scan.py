"""The fast scan equals the naive one, and scores follow the method."""

from dataclasses import replace

import numpy as np
import pytest

from rasteer_core import RasteerError, Scoring, Study
from rasteer_core.analyses.scan.passes import scanning
from rasteer_core.analyses.scan.scan import Scan, gate_notes
from rasteer_core.method import neuron_filter
from rasteer_core.study import setup_of
from rasteer_core.tasks.task import Task
from tests.reference import Reference
from tests.tiny import small_task


def assert_equal_scores(study, reference, tau=0.5, gate=True):
    ranking = study.scan().rank(Scoring(promotion_threshold=tau, gate=gate))
    expected = reference.scores(setup_of(study).task, tau, gate)
    assert sorted(each.name for each in ranking.components) == sorted(expected)
    answers = study.scan().answers
    for place, component in enumerate(ranking.components):
        accuracy, recall, rates = expected[component.name]
        np.testing.assert_allclose(ranking.accuracy[place], accuracy, err_msg=component.name)
        np.testing.assert_allclose(ranking.metrics["recall"][place], recall, err_msg=component.name)
        for own in range(len(rates)) if "precision" in ranking.metrics else ():
            total = recall[own] + np.mean(
                [rate for rate, answer in zip(rates[:, own], answers, strict=True) if answer != answers[own]]
            )
            assert ranking.metrics["precision"][place, own] == pytest.approx(recall[own] / total if total else 0)
    return ranking


def test_sub_tasks_that_share_an_answer_are_scored_as_naive(tiny):
    rows = [replace(row, answer=")" * (1 + len(row.answer) % 2)) for row in small_task(3).examples]
    assert assert_equal_scores(Study(tiny(), Task("shared", tuple(rows))), Reference(tiny())).metrics["f1"].any()


@pytest.mark.parametrize(("tau", "gate"), [(0.4, True), (0.9, False)])
@pytest.mark.slow
def test_fast_scan_equals_naive(pair, tau, gate, monkeypatch):
    # Small slices and tiles, so that a tiny vocabulary takes every path that a real one does.
    monkeypatch.setattr(neuron_filter, "SLICE_ENDS", (64, 128))
    monkeypatch.setattr("rasteer_core.engine.runner._CPU_TILE", 100)
    ranking = assert_equal_scores(*pair, tau, gate)
    record = pair[0].scan()
    assert 0 < record.gated.sum() < record.wins.sum(), "the gate must decide something here"
    assert 0 < len(ranking.of_kind("neurons")) < 3 * 48, "and so must the filter"
    assert 0 < ranking.metrics["recall"].mean() < 1


@pytest.mark.slow
def test_blocks_and_chunks_do_not_change_the_scan(tiny, study, setup, monkeypatch):
    monkeypatch.setattr(scanning, "BLOCK_PROMPTS", 7)
    monkeypatch.setattr(setup.runner, "chunk_tokens", 5)
    assert_equal_scores(study, Reference(tiny()))


@pytest.mark.slow
def test_answers_of_several_tokens_are_scored_at_each_token(tiny):
    examples = [replace(e, answer=f"{e.answer}:{e.prompt[-1]}", subtask="all") for e in small_task().examples]
    study = Study(tiny("llama"), Task("long", tuple(examples)))
    ranking = assert_equal_scores(study, Reference(tiny("llama")))
    assert len(study.scan().subtask_of) == 3 * 48
    assert set(ranking.metrics) == {"recall"}
    assert ranking.table["recall"].round(9).is_monotonic_decreasing
    with pytest.raises(RasteerError, match="no f1"):
        study.scan().rank(Scoring("f1"))


def test_rescoring_runs_no_model(study, setup):
    study.scan()
    before = setup.runner.model.forwards
    assert before > 0
    study.scan().rank(Scoring("recall", 0.5, 0.8, gate=False)).top(3, kind="both")
    assert setup.runner.model.forwards == before


def test_a_gate_that_hides_every_head_is_pointed_out():
    wins = np.array([[True, False]])

    def record(gated):
        return Scan(["L0H0", "L0H1"], ["all"], [[1, 2]], np.zeros(1, int), wins, gated, np.zeros((1, 2, 1)), [])

    assert "Without it, 1 head would be reliable" in repr(record(wins & False))
    assert gate_notes(record(wins), Scoring()) == gate_notes(record(wins & False), Scoring(gate=False)) == []
