"""The GPU check, with the CPU standing in for a GPU."""

import numpy as np
import pytest

from benchmarks import gpu_check
from rasteer_core.engine.models import placement


def test_with_no_gpu_it_says_so_and_fails(monkeypatch):
    monkeypatch.setattr(placement, "_present_gpus", list)
    monkeypatch.setattr(placement, "_has_nvidia_card", lambda: False)
    with pytest.raises(SystemExit, match=r"Nothing was checked\. This machine has no GPU"):
        gpu_check.main()


def test_a_device_that_disagrees_or_breaks_fails_it_and_the_rest_still_run(monkeypatch, capsys):
    monkeypatch.setattr(gpu_check, "write_model", lambda *_: None)

    def faulty(folder, device, dtype):
        on_gpu = device == "cuda"
        if on_gpu and folder.name == "phi":
            raise RuntimeError("CUDA error:\nan illegal memory access")
        errors = {("gptj", "int8"): 0.01, ("llama", "float32"): np.nan}
        return {"scan": np.zeros(2), "parts": np.full(2, errors.get((folder.name, dtype), 0) if on_gpu else 0)}

    monkeypatch.setattr(gpu_check, "results_on", faulty)
    with pytest.raises(SystemExit, match=r"rows of phi, gptj, llama$"):
        gpu_check.run("cuda", ["phi", "gptj", "llama", "gemma2"], [])
    rows = {line.split()[1]: line for line in capsys.readouterr().out.splitlines() if line.startswith("|")}
    assert rows["gemma2"].endswith("| ok |")
    assert "| 1e-02 in parts | FAILED" in rows["gptj"] and "illegal memory access" in rows["phi"]


@pytest.mark.slow
def test_a_device_agrees_with_itself(tmp_path):
    assert gpu_check.compare("llama", tmp_path, "cpu")[-1] == "ok"
