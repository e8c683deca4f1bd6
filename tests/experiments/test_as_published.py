"""The authors' choices, each against its plain form."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from rasteer_core import Scoring, Study
from rasteer_core.analyses.scan.scan import scan
from rasteer_core.analyses.steer import search
from rasteer_core.engine.weights import WithoutConstants
from rasteer_core.experiments.definitions.as_published import PUBLISHED, accuracy_where_gated
from rasteer_core.study import setup_of
from tests.forwards import next_logits
from tests.reference import Reference
from tests.tiny import PROMPT, SCALES, small_task


def with_value_biases_folded(reference):
    """As TransformerLens does it: the value bias, and the input norm's bias times W_V, move to the output's bias."""
    for block in reference.model.transformer.h:
        values = slice(64, None)
        constant = block.attn.c_attn.bias[values] + block.ln_1.bias @ block.attn.c_attn.weight[:, values]
        block.attn.c_attn.bias[values] -= constant
        block.attn.c_proj.bias += constant @ block.attn.c_proj.weight
    return reference


@pytest.mark.slow
def test_without_constants_equals_a_model_with_folded_biases(tiny):
    usual = setup_of(Study(tiny(), task := small_task(2), device="cpu"))
    setup, folded = replace(usual, weights=WithoutConstants(usual.weights)), with_value_biases_folded(Reference(tiny()))
    tokens = folded.encode(PROMPT)
    for scales in ({}, SCALES):
        found = next_logits(setup.runner, tuple(tokens), scales)
        np.testing.assert_allclose(found, folded.logits(tokens, scales), atol=2e-4)
        assert np.allclose(found, next_logits(usual.runner, tuple(tokens), scales), atol=1e-3) == (not scales)
    before, ranking, expected = scan(usual).compute(), scan(setup).compute().rank(), folded.scores(task, 0.5, True)
    for component, accuracy in zip(ranking.components, ranking.accuracy, strict=True):
        np.testing.assert_allclose(accuracy, expected[component.name][0])
    assert not np.array_equal(before.promotion, scan(setup).stored().promotion)
    assert scan(usual).stored() is before


@pytest.mark.slow
def test_a_neurons_accuracy_counts_only_the_prompts_that_pass_its_gate(setup, tiny):
    reference, candidates = Reference(tiny()), setup.encoded.candidates
    runs = [(item, reference.run(list(item.prompt))[1]) for item in setup.encoded.split("train")]
    record, found = scan(setup).compute(), accuracy_where_gated(setup)
    for name, accuracy in zip([name for name in record.names if "N" in name], found, strict=True):
        right = [[], [], [], []]
        for item, seen in runs:
            logits = torch.tensor(reference.lens_logits(name, seen))
            if (logits > logits[candidates].max()).sum() < 100 and logits.any():
                right[item.subtask].append(candidates[logits[candidates].argmax()] == item.right[0][0])
        np.testing.assert_allclose(accuracy, [np.mean(each) if each else 0 for each in right], err_msg=name)
    usual = record.rank()
    assert (found >= 0.7).sum() > (usual.accuracy[[each.kind == "neuron" for each in usual.components]] >= 0.7).sum()


@pytest.mark.slow
def test_each_subtask_has_a_scale_and_the_papers_figures_stand_beside(study, small_grids, monkeypatch):
    setup = setup_of(study)
    monkeypatch.setattr(setup, "task", replace(setup.task, name="parentheses"))
    monkeypatch.setattr("rasteer_core.experiments.paper._PARENTHESES", {setup.name: ((), (99, 0, 0, 0), (0, 0, 0, 0))})
    found = study.experiment("as-published", quick=True, scoring=Scoring(accuracy_threshold=0.5))
    own = found.table[found.table["series"] == PUBLISHED]
    assert own["subtask"].tolist() == setup.task.subtasks
    assert set(own["scale"]) <= set(search.QUICK.scales)
    assert found.details["beside the paper"]["the paper's"].tolist() == [99, *[0] * 7]
    assert "Still unexplained: heads reliable on 1 sub-task (" in " ".join(found.notes)


@pytest.mark.real
@pytest.mark.reproduction
def test_gpt2_has_the_papers_twelve_heads(gpt2_cache, monkeypatch):
    monkeypatch.setenv("RASTEER_CACHE", str(gpt2_cache))
    usual = setup_of(Study("openai-community/gpt2"))
    counts = scan(replace(usual, weights=WithoutConstants(usual.weights))).compute().rank().generality_counts
    assert counts["heads"][1:].sum() == 12
