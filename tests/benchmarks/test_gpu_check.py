"""The GPU check, with a simulated GPU."""

import math
import re
import warnings
from pathlib import Path

import pytest
from huggingface_hub import constants

from benchmarks import gpu_check, scale
from benchmarks.every_analysis import ANALYSES
from benchmarks.gpu_check import Case
from rasteer_core.engine.models import arithmetic, loading, placement
from rasteer_core.experiments.registry import EXPERIMENTS
from rasteer_core.study import setup_of
from tests.engine.models.devices import NAME, products_in, simulated_gpus
from tests.tiny import CONFIGS, small_task

ROOT = Path(__file__).parents[2]


def test_with_no_gpu_it_says_so_and_fails(monkeypatch):
    monkeypatch.setattr(placement, "_present_gpus", list)
    monkeypatch.setattr(placement, "_has_nvidia_card", lambda: False)
    with pytest.raises(SystemExit, match=r"Nothing was checked\. This machine has no GPU"):
        gpu_check.main()


@pytest.mark.slow
def test_a_device_that_disagrees_or_breaks_fails_it_and_the_rest_still_run(monkeypatch, capsys):
    def broken(study):
        if setup_of(study).weights.device == "cuda":
            raise RuntimeError("CUDA error:\nan illegal memory access")

    explain = {"explain": ANALYSES["explain"]}
    cases = {"breaks": Case("gpt2", "float32", {"odd": broken}), "sound": Case("gpt2", "float32", explain)}
    monkeypatch.setattr(gpu_check, "CASES", cases)
    with simulated_gpus(1):
        with pytest.raises(SystemExit, match=r"rows of breaks$"):
            gpu_check.run(cases, [])
        assert "odd raised RuntimeError: CUDA error: an illegal" in (printed := capsys.readouterr().out)
        assert re.search(r"\| sound \| .* \| ok \|", printed)

        # A card that rounds its products, once the model has passed its checks at load.
        monkeypatch.setattr(arithmetic, "_pin_precision", lambda: None)
        monkeypatch.setattr(loading, "_bridged", products_in("ieee")(loading._bridged))
        with products_in("tf32"), pytest.raises(SystemExit, match=r"rows of sound$"):
            gpu_check.run(["sound"], [])
    assert re.search(r" in explain\.\S+ \| FAILED", capsys.readouterr().out)


def test_it_covers_every_analysis_and_family():
    assert {case.family for case in gpu_check.CASES.values()} == set(CONFIGS)
    assert {name for case in gpu_check.CASES.values() for name in case.calls} >= set(ANALYSES)
    assert set(gpu_check.EXPERIMENT_NAMES) <= set(EXPERIMENTS)


@pytest.mark.slow
def test_it_times_a_model_with_no_network(tmp_path, monkeypatch):
    monkeypatch.setitem(scale.RANDOM_SHAPES, "random-1.5b", (32, 2, 4, 2, 48, 500))
    monkeypatch.setattr("rasteer_core.study.load_task", lambda *_, **__: small_task(2))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with simulated_gpus(1), warnings.catch_warnings(action="ignore"):
        assert gpu_check.time_model("random-1.5b int8", tmp_path, math.inf)[::4] == [
            f"float32 arithmetic, {NAME}",
            "ok",
        ]
    assert "not on this machine" in gpu_check.time_model("openai-community/gpt2 float32", tmp_path, math.inf)[-1]
    assert "no time" in gpu_check.time_model("random-1.5b int8", tmp_path, 0)[-1]


def test_the_carried_versions_are_the_tested_ones():
    carried = (Path(gpu_check.__file__).parent / "gpu-requirements.txt").read_text().splitlines()[1:]
    pinned = dict(line.split("==") for line in (ROOT / "requirements.txt").read_text().splitlines() if "==" in line)
    assert all(pinned.get(name, own) == own for name, own in (line.split("==") for line in carried))
