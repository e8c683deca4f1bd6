"""A model on one GPU, or spread over two, gives the results that it gives on the CPU."""

import threading
from functools import cache

import numpy as np
import pytest
import torch

from benchmarks.every_analysis import ANALYSES, differences, telling_task
from benchmarks.gpu_check import ALLOWED, BY_FAMILY, EXPERIMENTS, results_on
from rasteer_core import Study
from rasteer_core.engine.models import arithmetic
from rasteer_core.engine.models.arithmetic import exact_float32, is_fast_in_bfloat16
from rasteer_core.engine.weights import shared_weights
from rasteer_core.study import setup_of
from tests.engine.models.devices import FIRST, NAME, SECOND, simulated_gpus
from tests.tiny import PROMPT, plan_for, write_adapter

pytestmark = pytest.mark.filterwarnings("ignore::rasteer_core.engine.models.facts.ModelWarning")

CALLS = {"every analysis": ANALYSES, "by family": BY_FAMILY, "experiments": EXPERIMENTS}


@pytest.fixture
def on_gpus(tmp_path, monkeypatch):
    """A result's key has no device in it, so the GPUs get a cache of their own."""

    def simulated(count):
        monkeypatch.setenv("RASTEER_CACHE", str(tmp_path / "on GPUs"))
        return simulated_gpus(count)

    return simulated


@cache
def on_the_cpu(folder, dtype, calls):
    task = telling_task(folder)
    return task, results_on(folder, task, "cpu", dtype, CALLS[calls])


def devices_of(model):
    return [model.modules.output_weights(layer, "neuron").device for layer in range(3)]


def test_the_simulation_refuses_what_cuda_would():
    with simulated_gpus(2):
        first = torch.ones(2, device="cuda")
        second = torch.ones(2).to(SECOND)
        assert (first[None] + second.to(first)).device == FIRST
        assert first.is_cuda and not first.cpu().is_cuda
        for mixing in (lambda: first + second, lambda: torch.stack([first, second]), lambda: first * torch.ones(2)):
            with pytest.raises(RuntimeError, match="on one device"):
                mixing()
        for unsupported in (first.numpy, lambda: np.asarray(first), lambda: first.long() @ first.long()):
            with pytest.raises(TypeError):
                unsupported()


@pytest.mark.every_family
@pytest.mark.slow
def test_every_family_loads_and_explains(tiny, family, on_gpus):
    alone = Study(tiny(family), device="cpu")
    expected = alone.explain(PROMPT, plan_for(alone))
    with on_gpus(2):
        study = Study(tiny(family), device="cuda")
        found = study.explain(PROMPT, plan_for(study))
        runner = setup_of(study).runner
        assert devices_of(runner.model) == [FIRST, SECOND, SECOND]
        assert not runner.on_cpu and runner.model.device_label == f"{NAME}, {NAME}"
    np.testing.assert_allclose(found.parts["value"], expected.parts["value"], atol=1e-4)
    np.testing.assert_allclose(found.gradient.heads, expected.gradient.heads, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype", "gpus", "calls"),
    [
        ("gpt2", "float32", 1, "every analysis"),
        ("gpt2", "float32", 2, "every analysis"),
        ("gpt2", "float32", 2, "experiments"),
        ("llama", "int8", 2, "by family"),
        ("gemma2", "float32", 2, "by family"),
    ],
)
def test_results_on_gpus_equal_the_cpus(tiny, small_grids, name, dtype, gpus, calls):
    task, expected = on_the_cpu(tiny(name), dtype, calls)
    assert [path for path in expected if path.endswith("refused")] == ["circuit.refused"] * (name == "gemma2")
    with simulated_gpus(gpus):
        assert not differences(results_on(tiny(name), task, "cuda", dtype, CALLS[calls]), expected, ALLOWED)


@pytest.mark.slow
def test_a_gpu_from_ampere_on_multiplies_in_bfloat16(tiny, on_gpus, monkeypatch):
    monkeypatch.setattr(arithmetic, "is_fast_in_bfloat16", is_fast_in_bfloat16)
    monkeypatch.setattr(arithmetic, "ALLOWED_SHIFT", 10.0)
    expected = Study(tiny("llama"), device="cpu").explain(PROMPT, against="(").margin
    with on_gpus(1):
        found = Study(tiny("llama"), device="cuda", dtype="bfloat16").explain(PROMPT, against="(")
    assert found.provenance["arithmetic"] == "bfloat16"
    assert found.margin == pytest.approx(expected, abs=0.3)


def test_the_lens_gets_every_layers_weights_on_its_own_device(tiny, on_gpus):
    with on_gpus(2):
        runner = setup_of(Study(tiny("llama"), device="cuda")).runner
        model = runner.model
        logits = runner.call(lambda: runner.lens(torch.stack([model.neuron_weights(layer)[0] for layer in range(3)])))
    assert logits.shape == (3, model.sizes.vocabulary)


def test_a_random_network_is_spread_too(tiny, on_gpus):
    with on_gpus(2):
        setup = setup_of(Study(tiny(), device="cuda"))
        model = shared_weights(setup.weights.source, "cuda", "float32", setup.store, random_seed=0).load().model
        assert devices_of(model) == [FIRST, SECOND, SECOND]


@pytest.mark.slow
def test_an_adapter_is_merged_on_its_way_to_the_devices(tiny, on_gpus, tmp_path):
    write_adapter(tmp_path / "adapter", tiny("llama"))
    expected = Study(tmp_path / "adapter", device="cpu").explain(PROMPT).margin
    with on_gpus(2):
        assert Study(tmp_path / "adapter", device="cuda").explain(PROMPT).margin == pytest.approx(expected, abs=1e-4)


def precision():
    return torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision


@pytest.fixture
def usual_precision():
    usual = precision()
    yield
    torch.set_float32_matmul_precision("highest")
    torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision = usual


@pytest.mark.parametrize(
    "switch_on",
    [
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
    ],
)
@pytest.mark.slow
def test_tf32_from_outside_changes_no_result_and_is_left_on(tiny, on_gpus, usual_precision, switch_on):
    expected = Study(tiny(), device="cpu").explain(PROMPT)
    switch_on()
    theirs = precision()
    with on_gpus(1):
        found = Study(tiny(), device="cuda").explain(PROMPT)
        nearly_one = torch.full((1, 1), 1.0001, device=FIRST)
        assert float(nearly_one @ nearly_one) == 1
    assert precision() == theirs
    np.testing.assert_allclose(found.parts["value"], expected.parts["value"], atol=1e-5)


def test_the_precision_stays_pinned_until_the_last_thread_leaves(usual_precision):
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    entered = threading.Event()
    may_leave = threading.Event()

    def load():
        with exact_float32():
            entered.set()
            may_leave.wait(30)

    with exact_float32():
        (loading := threading.Thread(target=load)).start()
        entered.wait(30)
    assert precision()[0] == "ieee"
    may_leave.set()
    loading.join()
    assert precision()[0] == "tf32"
