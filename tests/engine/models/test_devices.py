"""A model that is spread over two devices gives the results that it gives on one."""

import shutil

import numpy as np
import pytest
import torch

from benchmarks.gpu_check import figures_of
from rasteer_core import Study
from rasteer_core.engine.models import loading, placement
from rasteer_core.engine.runner import Runner
from rasteer_core.engine.weights import shared_weights
from rasteer_core.study import setup_of
from tests.engine.models.devices import FIRST, SECOND, SimulatedDevices
from tests.tiny import PROMPT, plan_for, small_task, write_adapter

pytestmark = pytest.mark.filterwarnings("ignore::rasteer_core.engine.models.facts.ModelWarning")


@pytest.fixture
def spread(monkeypatch, tmp_path):
    """A study of a copy of a model, whose last two blocks are on a second device."""

    def simulated(function):
        def run(*arguments):
            with SimulatedDevices():  # a mode belongs to its thread
                return function(*arguments)

        return run

    def study_of(folder, dtype="float32", task=None):
        chosen = placement.Placement((FIRST, SECOND), dtype, (FIRST, SECOND, SECOND))
        monkeypatch.setattr(placement, "place", lambda *_: chosen)
        monkeypatch.setattr(loading, "load_model", simulated(loading.load_model))
        monkeypatch.setattr(Runner, "_shrinking", simulated(Runner._shrinking))
        return Study(shutil.copytree(folder, tmp_path / "spread"), task or small_task(1), dtype=dtype)

    with SimulatedDevices():
        yield study_of


def devices_of(model):
    return [str(model.modules.output_weights(layer, "neuron").device) for layer in range(3)]


def test_the_simulation_refuses_what_cuda_would():
    with SimulatedDevices():
        first, second = torch.ones(2, device=FIRST), torch.ones(2).to(SECOND)
        assert (first[None] + second.to(first)).device == torch.device(FIRST)
        for mixing in (lambda: first + second, lambda: torch.stack([first, second]), lambda: first * torch.ones(2)):
            with pytest.raises(RuntimeError, match="on one device"):
                mixing()


@pytest.mark.every_family
def test_every_family_loads_and_explains(tiny, family, spread):
    alone = Study(tiny(family), device="cpu")
    expected = alone.explain(PROMPT, plan_for(alone))
    study = spread(tiny(family))
    found = study.explain(PROMPT, plan_for(study))
    assert devices_of(setup_of(study).runner.model) == [FIRST, SECOND, SECOND]
    np.testing.assert_allclose(found.parts["value"], expected.parts["value"], atol=1e-4)
    np.testing.assert_allclose(found.gradient.heads, expected.gradient.heads, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "dtype"), [("gpt2", "int8"), ("llama", "float32"), ("gemma2", "float32")])
def test_every_result_that_a_gpu_is_checked_on(tiny, spread, name, dtype):
    expected = figures_of(Study(tiny(name), small_task(1), device="cpu", dtype=dtype))
    for result, values in figures_of(spread(tiny(name), dtype)).items():
        np.testing.assert_allclose(values, expected[result], atol=2e-3, err_msg=result)


def test_the_lens_gets_every_layers_weights_on_its_own_device(tiny, spread):
    runner = setup_of(spread(tiny("llama"))).runner
    model = runner.model
    logits = runner.call(lambda: runner.lens(torch.stack([model.neuron_weights(layer)[0] for layer in range(3)])))
    assert logits.shape == (3, model.sizes.vocabulary)


def test_a_random_network_is_spread_too(tiny, spread):
    setup = setup_of(spread(tiny()))
    model = shared_weights(setup.weights.source, "auto", "float32", setup.store, random_seed=0).load().model
    assert devices_of(model) == [FIRST, SECOND, SECOND]


def test_an_adapter_is_merged_on_its_way_to_the_devices(tiny, spread, tmp_path):
    write_adapter(tmp_path / "adapter", tiny("llama"))
    expected = Study(tmp_path / "adapter").explain(PROMPT).margin
    assert spread(tmp_path / "adapter").explain(PROMPT).margin == pytest.approx(expected, abs=1e-4)
