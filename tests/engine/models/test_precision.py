"""Weights in 16 or 8 bits, with float32 arithmetic."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file
from transformers.pytorch_utils import Conv1D

from benchmarks.every_analysis import ANALYSES, differences, telling_task
from benchmarks.gpu_check import ALLOWED, BY_FAMILY, results_on
from rasteer_core import Study
from rasteer_core.engine.models import arithmetic, settling, storage
from rasteer_core.engine.models.facts import warnings_about
from rasteer_core.engine.weights import shared_weights
from rasteer_core.study import setup_of
from tests.reference import Reference
from tests.tiny import PROMPT, logits_of, plan_for, write_adapter

pytestmark = pytest.mark.filterwarnings("ignore::rasteer_core.engine.models.facts.ModelWarning")


def in_eight_bits(rows):
    """The plain form: with columns of one size, a run of neighbours becomes multiples of a 127th of its largest."""
    columns = rows.square().sum(0).sqrt()
    groups = (rows / columns).reshape(len(rows), -1, np.gcd(rows.shape[1], 64))
    steps = groups.abs().amax(-1, keepdim=True) / 127
    return ((groups / steps).round() * steps).reshape(rows.shape) * columns


def rounded_copy(folder, out, dtype):
    """A float32 model whose weights have the values that `dtype` keeps."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    embeddings = (model.get_input_embeddings(), model.get_output_embeddings())
    for module in model.modules():
        if module in embeddings:
            module.weight.copy_(module.weight.to(torch.float16 if dtype == "int8" else torch.bfloat16))
        elif isinstance(module, torch.nn.Linear | Conv1D):
            rows = module.weight.T if isinstance(module, Conv1D) else module.weight
            rows.copy_(in_eight_bits(rows) if dtype == "int8" else rows.bfloat16())
    model.save_pretrained(shutil.copytree(folder, out))
    return out


def assert_explains_as_rounded(folder, tmp_path, dtype):
    small, exact = Study(folder, dtype=dtype), Study(rounded_copy(folder, tmp_path / "rounded", dtype))
    found, expected = (study.explain(PROMPT, plan_for(study)) for study in (small, exact))
    assert found.margin == pytest.approx(expected.margin, abs=2e-4)
    for name in ("heads", "neurons"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=2e-4)
        np.testing.assert_allclose(getattr(found.gradient, name), getattr(expected.gradient, name), atol=1e-3)
    return setup_of(small).runner.model


@pytest.mark.every_family
@pytest.mark.slow
def test_int8_is_float32_arithmetic_on_the_rounded_weights_and_holds_no_more(tiny, family, tmp_path):
    model = assert_explains_as_rounded(tiny(family), tmp_path, "int8")
    modules = list(model._bridge.blocks.modules())
    matrices = set(filter(None, map(storage.matrix_of, modules)))
    assert sum(matrix.values.nbytes for matrix in matrices) == model.sizes.block_parameters
    whole = [value for value in model._bridge.blocks.parameters() if value.ndim == 2 and any(value.stride())]
    assert whole == []


@pytest.mark.slow
def test_bfloat16_is_float32_arithmetic_on_the_rounded_weights(tiny, family, tmp_path):
    assert assert_explains_as_rounded(tiny(family), tmp_path, "bfloat16").arithmetic == "float32"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "calls"), [("gpt2", ANALYSES), ("phi3", BY_FAMILY)], ids=["gpt2", "phi3"])
def test_every_result_in_int8_is_that_of_the_rounded_weights(tiny, tmp_path, name, calls):
    task = telling_task(tiny(name))
    calls = {name: call for name, call in calls.items() if name != "export"}  # it copies the stored weights
    expected = results_on(rounded_copy(tiny(name), tmp_path / "rounded", "int8"), task, "cpu", "float32", calls)
    changed = differences(results_on(tiny(name), task, "cpu", "int8", calls), expected, ALLOWED)
    # The two are in different folders, and an untrained network in int8 is another draw.
    assert [path for path in changed if not path.endswith(".model") and "untrained" not in path] == []


def test_a_product_in_tiles_has_the_plain_gradient_and_keeps_no_wide_copy(monkeypatch):
    monkeypatch.setattr(storage, "_CPU_TILE", 256)
    module, x, saved = torch.nn.Linear(128, 7), torch.randn(2, 3, 128, requires_grad=True), []
    weight = module.weight.detach()
    weight[3] = 0
    storage.keep_small(module, matrix := storage.Matrix.of(weight, torch.int8, "cpu"))
    assert len(matrix.tiles()) == 4
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor), lambda _: None):
        ours = module(x)
    plain = torch.nn.functional.linear(x, in_eight_bits(weight).nan_to_num(), module.bias)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(torch.autograd.grad(ours, x, plain), torch.autograd.grad(plain, x, plain))
    assert saved == []


def test_a_column_of_tiny_weights_is_rounded_as_finely_as_the_rest():
    weight = torch.randn(256, 64, generator=torch.Generator().manual_seed(0))
    weight[:, 0] /= 1000
    weight[:, 1] = 0
    errors = storage.Matrix.of(weight, torch.int8, "cpu").widened() - weight
    assert (errors.norm(dim=0) <= 0.01 * weight.norm(dim=0)).all()


def test_no_projection_is_read_before_it_is_rounded(tiny, tmp_path, monkeypatch):
    """At the first rounding the model holds its embeddings and nothing else of any size."""
    held = []

    def exact_weights(plain, original=settling.exact_weights):
        held.extend(name for name, value in plain.named_parameters() if value.ndim == 2 and any(value.stride()))
        return original(plain)

    monkeypatch.setattr(settling, "exact_weights", exact_weights)
    setup_of(Study(shutil.copytree(tiny("llama"), tmp_path / "model"), dtype="int8")).weights.load()
    assert held == ["model.embed_tokens.weight", "lm_head.weight"]


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.slow
def test_a_pickled_checkpoint_with_both_sides_of_a_tie_is_the_same_model(tiny, tmp_path, zipped):
    folder = shutil.copytree(tiny(), tmp_path / "old", ignore=shutil.ignore_patterns("*.safetensors"))
    tensors = Reference(tiny()).model.state_dict()
    torch.save(tensors, folder / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    pickled, usual = Study(folder, dtype="int8"), Study(tiny(), dtype="int8")
    np.testing.assert_array_equal(logits_of(pickled, [5, 9, 2]), logits_of(usual, [5, 9, 2]))
    exact = setup_of(Study(tiny())).weights
    exact.load()
    assert setup_of(pickled).facts.fingerprint == exact.facts.fingerprint


@pytest.mark.slow
def test_an_export_in_int8_is_made_from_the_stored_tensors(tiny, tmp_path):
    write_adapter(tmp_path / "adapter", tiny("llama"))
    for place, folder in enumerate((tiny("llama"), tmp_path / "adapter")):
        studies = {dtype: Study(folder, dtype=dtype) for dtype in ("int8", "float32")}
        outs = [study.export(plan_for(study), tmp_path / f"{dtype}-{place}") for dtype, study in studies.items()]
        torch.testing.assert_close(*(load_file(out / "model.safetensors") for out in outs), atol=0, rtol=0)


@pytest.mark.parametrize("options", [{}, {"use_dora": True}, {"lora_bias": True}, {"modules_to_save": ["down_proj"]}])
@pytest.mark.slow
def test_an_adapter_is_merged_before_its_base_is_rounded(tiny, tmp_path, options):
    adapted = write_adapter(tmp_path / "adapter", tiny("llama"), target_modules=["q_proj", "o_proj"], **options)
    merged = shutil.copytree(tiny("llama"), tmp_path / "merged")
    adapted.merge_and_unload().save_pretrained(merged)
    found, expected = (logits_of(Study(folder, dtype="int8"), [5, 9, 2]) for folder in (tmp_path / "adapter", merged))
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.slow
def test_a_random_network_in_int8_is_seeded_and_starts_as_transformers_does(tiny):
    setup = setup_of(Study(tiny(), dtype="int8"))

    def outputs(dtype, seed):
        weights = shared_weights(setup.weights.source, "cpu", dtype, setup.store, random_seed=seed)
        drawn = torch.stack([weights.load().model.neuron_weights(layer) for layer in range(3)])
        weights.release()
        return drawn

    first = outputs("int8", 0)
    assert first.equal(outputs("int8", 0))
    assert not first.equal(outputs("int8", 1)) and not first[0].equal(first[1])
    assert float(first.std()) == pytest.approx(float(outputs("float32", 0).std()), rel=0.1)


@pytest.mark.parametrize(
    ("is_fast", "allowed", "prompts", "expected"),
    [
        (True, 10.0, [PROMPT], "bfloat16"),
        (True, 1e-5, [PROMPT], "float32"),
        (False, 10.0, [PROMPT], "float32"),
        (True, 10.0, [], "float32"),
    ],
)
@pytest.mark.slow
def test_half_arithmetic_needs_a_fast_device_and_agreement(
    tiny, tmp_path, monkeypatch, is_fast, allowed, prompts, expected
):
    exact = Study(tiny("llama"), dtype="bfloat16").explain(PROMPT, against="(")
    monkeypatch.setattr(arithmetic, "is_fast_in_bfloat16", lambda _: is_fast)
    monkeypatch.setattr(arithmetic, "ALLOWED_SHIFT", allowed)
    study = Study(shutil.copytree(tiny("llama"), tmp_path / "model"), dtype="bfloat16")
    setup_of(study).weights.expect(prompts)
    found = study.explain(PROMPT, against="(")
    assert setup_of(study).weights.arithmetic == expected
    assert (abs(found.margin - exact.margin) > 1e-5) == (expected == "bfloat16")
    assert np.corrcoef(found.gradient.heads.ravel(), exact.gradient.heads.ravel())[0, 1] > 0.99


@pytest.mark.slow
def test_rounding_is_told_only_where_something_was_rounded(tiny, tmp_path):
    def told(folder, dtype):
        weights = setup_of(Study(folder, dtype=dtype)).weights
        weights.load()
        return [f"rounded to {dtype}" in warning for warning in warnings_about(weights.source, weights.facts, dtype)]

    stored = rounded_copy(tiny("llama"), tmp_path / "half", "bfloat16")
    assert told(tiny("llama"), "int8") == told(tiny("llama"), "bfloat16") == told(stored, "int8") == [True]
    assert told(tiny("llama"), "float32") == told(stored, "bfloat16") == []
