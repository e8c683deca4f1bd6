"""A family that is not listed is used only if it agrees with plain transformers."""

import numpy as np
import pytest
import torch
import transformers

from rasteer_core import RasteerError, Study
from rasteer_core.engine.models.edits import Intervening
from rasteer_core.engine.models.facts import ModelWarning
from rasteer_core.engine.models.norms import Norm
from rasteer_core.study import setup_of
from tests.tiny import GROUPED, PROMPT, SCALES, plan_for, write_model

pytestmark = pytest.mark.filterwarnings("ignore::rasteer_core.engine.models.facts.ModelWarning")


def model_of(folder, kind, **fields):
    return write_model(folder / kind, transformers.AutoConfig.for_model(kind, **GROUPED, pad_token_id=0, **fields))


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("gemma", {"head_dim": 12}),  # a gain of 1 + w
        ("olmo", {}),  # a norm with no weight
        ("olmo3", {"sliding_window": 6}),  # normed outputs, and a window
        ("stablelm", {}),
    ],
)
@pytest.mark.slow
def test_a_bridged_family_loads_marked_and_gives_true_numbers(tmp_path, kind, fields):
    study = Study(model_of(tmp_path, kind, **fields), device="cpu")
    with pytest.warns(ModelWarning, match=f"{kind} is untested"):
        found = study.explain(PROMPT * 2, plan_for(study))
    assert "is untested" in found.warnings[0] == found.provenance["warnings"][0] == setup_of(study).warnings[0]
    assert found.parts["value"].sum() == pytest.approx(found.margin, abs=3e-4)
    plain, exported = (
        transformers.AutoModelForCausalLM.from_pretrained(folder)
        for folder in (tmp_path / kind, study.export(plan_for(study), tmp_path / "out"))
    )
    with torch.no_grad(), plan_for(study, SCALES).applied_to(plain):
        for model in (plain, exported):
            logits = model(torch.tensor([found.token_ids])).logits[0, -1]
            assert float(logits[found.subject_id] - logits[found.rival_id]) == pytest.approx(found.margin, abs=3e-4)


@pytest.mark.parametrize(
    ("kind", "fields", "words"),
    [
        ("modernbert-decoder", {}, "heads and neurons sum to the logits"),  # it has a layer after its last norm
        ("opt", {}, "it has 3 layers of 3072 neurons"),
        ("bert", {}, "logits equal the plain model's"),  # it reads both ways
        ("helium", {"head_dim": 8}, "TransformerLens cannot load"),
    ],
)
@pytest.mark.slow
def test_another_is_refused_with_the_check_that_failed(tmp_path, kind, fields, words):
    study = Study(model_of(tmp_path, kind, **fields))
    for use in (lambda: study.explain(PROMPT), lambda: study.export(plan_for(study), tmp_path / "out")):
        with pytest.raises(RasteerError, match=words):
            use()


@pytest.mark.slow
def test_the_checks_catch_a_lost_window_and_steering_that_misses(tmp_path, monkeypatch):
    folder = model_of(tmp_path, "olmo3", sliding_window=4096)
    with monkeypatch.context() as patch:
        patch.setattr("rasteer_core.engine.models.packing.Batch.within", lambda self, _: self.visible)
        with pytest.raises(RasteerError, match="past any window"):
            Study(folder).explain(PROMPT)
    for kind in ("head", "neuron"):
        with monkeypatch.context() as patch:
            apply = Intervening.apply
            patch.setattr(
                Intervening,
                "apply",
                lambda edit, of, layer, values, kind=kind, apply=apply: (
                    values if of == kind else apply(edit, of, layer, values)
                ),
            )
            with pytest.raises(RasteerError, match=f"a scaled {kind} acts as"):
                Study(folder).explain(PROMPT)
    assert set(setup_of(Study(folder)).runner.model.modules.windows.values()) == {4096}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_norm_is_measured_exactly(dtype):
    for module in (torch.nn.LayerNorm(8, eps=1e-5), transformers.models.llama.modeling_llama.LlamaRMSNorm(8, 1e-5)):
        for parameter in module.to(dtype).requires_grad_(False).parameters():
            parameter.normal_()
        found = Norm.of(module, 8, torch.device("cpu"))
        np.testing.assert_array_equal(found.gain, module.weight.float())
        assert (found.centred, found.epsilon) == (hasattr(module, "bias"), pytest.approx(1e-5, rel=1e-5))
