"""Choosing devices, with faked GPUs."""

import shutil
import subprocess
from collections import Counter
from types import SimpleNamespace

import pytest
import torch

from rasteer_core import RasteerError, Study
from rasteer_core.engine import weights
from rasteer_core.engine.models import placement
from rasteer_core.engine.models.sizes import BYTES, sizes_of
from rasteer_core.study import setup_of

GB = 10**9
LLAMA = {"model_type": "llama", "hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32}
LLAMA |= {"intermediate_size": 11008, "vocab_size": 32000}


def with_free(monkeypatch, free):
    monkeypatch.setattr(placement, "usable_devices", lambda _: [name for name in free if name != "cpu"] or ["cpu"])
    monkeypatch.setattr(placement, "free_memory", lambda device: int(free.get(device, 0) * GB))


@pytest.mark.parametrize(
    ("free", "devices", "dtype"),
    [
        ({"cpu": 40}, ("cpu",), "float32"),
        ({"cuda:0": 20}, ("cuda:0",), "bfloat16"),
        ({"cuda:0": 10, "cuda:1": 40}, ("cuda:1",), "float32"),
        ({"cuda:0": 12, "cuda:1": 12}, ("cuda:0", "cuda:1"), "bfloat16"),
        ({"cuda:0": 24, "cuda:1": 9}, ("cuda:0", "cuda:1"), "float32"),
        ({"cuda:0": 4, "cuda:1": 0.3, "cuda:2": 14}, ("cuda:2", "cuda:0"), "bfloat16"),
        ({"cpu": 12}, ("cpu",), "int8"),
        ({"cuda:0": 15, "cpu": 40}, ("cuda:0",), "int8"),
        ({"cuda:0": 4, "cpu": 40}, ("cpu",), "float32"),
    ],
)
def test_a_7b_model_fits_where_it_is_put(monkeypatch, free, devices, dtype):
    with_free(monkeypatch, free)
    sizes = sizes_of(LLAMA)
    found = placement.place("big", sizes, "auto", "auto")
    assert (found.devices, found.dtype, len(found.blocks)) == (devices, dtype, 32 * (len(devices) > 1))
    for device, count in Counter(found.blocks).items():
        outside = (sizes.parameters - sizes.block_parameters) * (device == devices[0])
        assert (outside + count * sizes.block_parameters / 32) * BYTES[dtype] + GB < free[device] * GB
    with pytest.raises(RasteerError, match=r"needs 77\.\d GB of memory in int8.* free\. Try a smaller model"):
        placement.place("huge", sizes_of(LLAMA | {"num_hidden_layers": 320}), "auto", "auto")


def test_a_choice_has_a_reason_only_if_something_better_was_passed_over(monkeypatch):
    def reason(free, device="auto", dtype="auto"):
        with_free(monkeypatch, free)
        return placement.place("big", sizes_of(LLAMA), device, dtype).reason

    assert reason({"cuda:0": 40}) is reason({"cpu": 12}, dtype="int8") is None
    assert reason({"cuda:0": 15}) == (
        "big needs 15.8 GB of memory in bfloat16, and cuda:0 has 15.0 GB free. So it runs in int8 on the GPU."
    )
    assert reason({"cuda:0": 4, "cpu": 40}).endswith(
        "int8, and cuda:0 has 4.0 GB free. So it runs in float32 on the CPU."
    )
    with pytest.raises(RasteerError, match="Try --dtype int8 or --device cpu"):
        reason({"cuda:0": 4, "cpu": 40}, "cuda", "float32")


def test_what_auto_chose_is_told_and_remembered(tiny, tmp_path, monkeypatch):
    name = str(shutil.copytree(tiny(), tmp_path / "model"))
    monkeypatch.setattr(weights, "_held_bytes", dict)
    with monkeypatch.context() as cramped:
        with_free(cramped, {"cpu": 0.9})
        cramped.setattr(placement, "needed_bytes", lambda _, dtype: BYTES[dtype] * GB / 2)
        assert setup_of(Study(name)).weights.dtype == "int8"
    assert weights.choice_warnings(name, "int8")[0].endswith("So it runs in int8 on the CPU.")
    weights._reasons.clear()
    assert setup_of(Study(name)).weights.dtype == "int8"
    assert "float32 did not fit" in weights.choice_warnings(name, "int8")[0]
    assert weights.choice_warnings(name, "float32") == []


@pytest.fixture
def machine(monkeypatch):
    """Each GPU's error when a kernel is run, or None; whether nvidia-smi sees a card; and torch's CUDA version."""

    def fake(errors, card=True, cuda="13.0"):
        def run_kernel(gpu):
            if error := errors[int(gpu[5:])]:
                raise RuntimeError(f"CUDA error: {error}\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")

        monkeypatch.setattr(placement, "_present_gpus", lambda: [f"cuda:{i}" for i in range(len(errors))])
        monkeypatch.setattr(placement, "_run_kernel", run_kernel)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=b"GPU 0: Tesla P100" * card))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    yield fake
    weights.device_warnings.clear()


OLD = "no kernel image is available for execution on the device"


@pytest.mark.parametrize(
    ("errors", "cuda", "words"),
    [
        ([OLD], "13.0", "no kernel image"),
        (["out of memory"], "13.0", "no free memory"),
        ([], None, "has no CUDA"),
        ([], "13.0", "update its driver"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_explained(machine, errors, cuda, words):
    machine(errors, cuda=cuda)
    assert placement.usable_devices("auto") == ["cpu"]
    assert words in placement.why_not_gpu()
    for device in ("cuda", "cuda:0"):
        with pytest.raises(RasteerError, match=f"{words}.*--device cpu"):
            placement.usable_devices(device)


def test_nothing_is_said_where_there_is_no_card_or_one_works(machine):
    machine([], card=False, cuda=None)
    assert placement.why_not_gpu() is None
    machine([OLD, None])
    assert (placement.usable_devices("auto"), placement.why_not_gpu()) == (["cuda:1"], None)
    with pytest.raises(RasteerError, match="cuda:2 is not present"):
        placement.usable_devices("cuda:2")


@pytest.mark.filterwarnings("ignore:The CPU is used")
@pytest.mark.slow
def test_a_command_says_why_it_ran_on_the_cpu(machine, tiny, tmp_path, rasteer):
    machine([OLD])
    folder = shutil.copytree(tiny(), tmp_path / "model")
    (warning,) = rasteer("explain", folder, "--prompt", "f(1")["warnings"]
    assert warning.startswith("The CPU is used, because the GPU cannot run torch")
    assert setup_of(Study(folder)).warnings == [warning]
    assert setup_of(Study(folder, device="cpu")).warnings == []
