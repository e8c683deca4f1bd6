"""The fast scan equals the naive one, and scores follow the method."""

from dataclasses import replace

import numpy as np
import pytest

from rasteer_core import RasteerError, Scoring, Study
from rasteer_core.analysis import neuron_lens, scanning
from rasteer_core.analysis.scores import promotion_scores, rank_order
from rasteer_core.components import Component
from rasteer_core.study import workbench_of
from rasteer_core.tasks.task import Task
from tests.reference import Reference
from tests.tiny import small_task


def assert_equal_scores(study, reference, tau=0.5, gate=True):
    ranking = study.scan().rank(Scoring(promotion_threshold=tau, gate=gate))
    expected = reference.scores(workbench_of(study).task, tau, gate)
    assert sorted(each.name for each in ranking.components) == sorted(expected)
    for place, component in enumerate(ranking.components):
        accuracy, recall, rates = expected[component.name]
        np.testing.assert_allclose(ranking.accuracy[place], accuracy, err_msg=component.name)
        np.testing.assert_allclose(ranking.metrics["recall"][place], recall, err_msg=component.name)
        for own in range(len(rates)) if "precision" in ranking.metrics else ():
            total = recall[own] + np.delete(rates[:, own], own).mean()
            assert ranking.metrics["precision"][place, own] == pytest.approx(recall[own] / total if total else 0)
    return ranking


@pytest.mark.parametrize(("tau", "gate"), [(0.4, True), (0.9, False)])
def test_fast_scan_equals_naive(pair, tau, gate, monkeypatch):
    # Small slices and tiles, so that a tiny vocabulary takes every path that a real one does.
    monkeypatch.setattr(neuron_lens, "SLICE_ENDS", (64, 128))
    monkeypatch.setattr("rasteer_core.analysis.lens._CPU_TILE", 100)
    ranking = assert_equal_scores(*pair, tau, gate)
    record = pair[0].scan()
    assert 0 < record.gated.sum() < record.wins.sum(), "the gate must decide something here"
    assert 0 < len(ranking.of_kind("neurons")) < 3 * 48, "and so must the filter"
    assert 0 < ranking.metrics["recall"].mean() < 1


def test_blocks_and_chunks_do_not_change_the_scan(tiny, study, bench, monkeypatch):
    monkeypatch.setattr(scanning, "BLOCK_PROMPTS", 7)
    monkeypatch.setattr(bench.model, "chunk_tokens", 5)
    assert_equal_scores(study, Reference(tiny()))


def test_answers_of_several_tokens_are_scored_at_each_token(tiny):
    examples = [replace(e, answer=f"{e.answer}:{e.prompt[-1]}", subtask="all") for e in small_task().examples]
    study = Study(tiny("llama"), Task("long", tuple(examples)))
    ranking = assert_equal_scores(study, Reference(tiny("llama")))
    assert len(study.scan().subtask_of) == 3 * 48
    assert set(ranking.metrics) == {"recall"}
    assert ranking.table["recall"].round(9).is_monotonic_decreasing
    with pytest.raises(RasteerError, match="no f1"):
        study.scan().rank(Scoring("f1"))


def test_a_silent_neuron_wins_nothing(bench):
    tensor = bench.model.tensor
    static = {"candidates": [[2.0, 1.0]], "top": [2.0], "bottom": [-2.0], "above": [0.0], "below": [0.0]}
    found = neuron_lens.measure_neurons(
        {name: tensor(values) for name, values in static.items()},
        m=tensor([[0.0], [1.0], [-1.0]]),
        answers=tensor([0, 0, 1]),
        targets=tensor([[0], [0], [1]]),
    )
    assert found["wins"][:, 0].tolist() == [False, True, True]
    assert found["promotion"][:, 0, 0].tolist() == [0, 1, -0.5]


def test_precision_and_f1():
    rates = np.array([[[1.0, 0.0]], [[0.5, 0.0]]])
    found = promotion_scores(rates)
    assert found["recall"].tolist() == [[1, 0]]
    assert found["precision"][0].tolist() == pytest.approx([2 / 3, 0])
    assert found["f1"][0].tolist() == pytest.approx([0.8, 0])


def test_rank_order_and_its_ties():
    rows = {
        "L0N0": ([0.1, 0.1], 0.9),
        "L1H0": ([0.1, 0.1], 0.9),
        "L0H1": ([0.1, 0.1], 0.9),
        "L2H2": ([0.1, 0.2], 0.9),
        "L2H1": ([0.0, 0.0], 0.95),
        "L2H0": ([0.7, 0.0], 0.1),
    }
    accuracy, metric = np.array([a for a, _ in rows.values()]), np.array([[m, m] for _, m in rows.values()])
    order = rank_order([Component.parse(name) for name in rows], accuracy, metric, 0.7)
    assert [list(rows)[place] for place in order] == ["L2H0", "L2H1", "L2H2", "L0H1", "L0N0", "L1H0"]


def test_rescoring_runs_no_model(study, bench):
    study.scan()
    before = bench.model.forwards
    assert before > 0
    study.scan().rank(Scoring("recall", 0.5, 0.8, gate=False)).top(3, kind="both")
    assert bench.model.forwards == before
