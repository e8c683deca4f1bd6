"""GPUs, simulated on the CPU with real values. Their tensors say `cuda`, so the code takes a GPU's branches.

What CUDA refuses is refused here: tensors of two devices, NumPy's view of one, and kernels that only a CPU has. A
tensor's storage carries its device, so views share it.
"""

from contextlib import contextmanager
from functools import wraps

import pytest
import torch
from torch.overrides import TorchFunctionMode

from rasteer_core.engine.models import loading, placement
from rasteer_core.engine.scheduler import Scheduler
from rasteer_core.engine.weights import loaded_weights

HOST = torch.device("cpu")
FIRST, SECOND = torch.device("cuda:0"), torch.device("cuda:1")
NAME = "Simulated GPU"
# These take tensors of any two devices.
_CROSSING = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "_parse_to"}
_PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm", "einsum", "linear"}
_HOST_ONLY = {"numpy", "__array__", "_linear_pointwise"}


def device_of(tensor):
    return getattr(tensor.untyped_storage(), "simulated", None) or torch.Tensor.device.__get__(tensor)


def _put(tensor, device):
    tensor.untyped_storage().simulated = device
    return tensor


def _tensors(value):
    if isinstance(value, torch.Tensor):
        return [value]
    return [tensor for item in value for tensor in _tensors(item)] if isinstance(value, list | tuple) else []


def _device(value):
    device = torch.device(value)
    return FIRST if device.type == "cuda" and device.index is None else device


def _on_host(value):
    return HOST if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value


def _in_tf32(value):
    """With 10 bits after the point. The gradient is left as it is."""
    if not isinstance(value, torch.Tensor) or value.dtype != torch.float32:
        return value
    return value + ((value.detach().view(torch.int32) & -(2**13)).view(torch.float32) - value.detach())


class SimulatedDevices(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = function.__name__
        if name == "__get__":
            return _attribute(function, args[0])
        if name in _CROSSING or (name == "__setitem__" and _is_slice(args[1])):
            return function(*args, **kwargs)
        if name == "grad":
            gradients = zip(function(*args, **kwargs), _tensors(args[1]), strict=True)
            return tuple(None if found is None else _put(found, device_of(of)) for found, of in gradients)
        inputs = _tensors(args) + _tensors(list(kwargs.values()))
        if (target := _asked_for(name, args, kwargs)) is not None:
            if target != HOST and kwargs.get("generator") is not None:
                raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
            output = function(*map(_on_host, args), **{key: _on_host(value) for key, value in kwargs.items()})
            is_alias = any(output.untyped_storage() is tensor.untyped_storage() for tensor in inputs)
            # A tensor made from an array shares its memory only on the host.
            is_shared = (is_alias and device_of(output) != target) or (name == "as_tensor" and not is_alias)
            return _put(output.clone() if is_shared else output, target)
        device = _one_device(name, args, inputs)
        if device.type != "cuda":
            return function(*args, **kwargs)
        if name in _HOST_ONLY or (name in _PRODUCTS and not inputs[0].is_floating_point()):
            raise TypeError(f"{name} cannot take this {inputs[0].dtype} tensor on {device}")
        if name in _PRODUCTS and torch.backends.cuda.matmul.fp32_precision == "tf32":
            args = tuple(map(_in_tf32, args))
        output = function(*args, **kwargs)
        for tensor in _tensors(output):
            _put(tensor, device)
        return output


def _is_slice(index):
    """To assign to a slice is to copy."""
    parts = index if isinstance(index, tuple) else (index,)
    return all(part is None or part is Ellipsis or isinstance(part, int | slice) for part in parts)


def _attribute(getter, tensor):
    name = getter.__self__.__name__ if hasattr(getter.__self__, "__name__") else ""
    if name == "device":
        return device_of(tensor)
    if name in ("is_cuda", "is_cpu"):
        return f"is_{device_of(tensor).type}" == name
    value = getter(tensor)
    return _put(value, device_of(tensor)) if name == "grad" and value is not None else value


def _asked_for(name, args, kwargs):
    if name == "cpu":
        return HOST
    if kwargs.get("device") is not None:
        return _device(kwargs["device"])
    if name in ("to", "type_as") and len(args) > 1:
        if isinstance(args[1], torch.Tensor):
            return device_of(args[1])
        if isinstance(args[1], str | torch.device):
            return _device(args[1])
    return None


def _one_device(name, args, inputs):
    if name in ("__getitem__", "__setitem__"):  # an index may be on the host
        inputs = [args[0], *(index for index in _tensors(args[1]) if device_of(index) != HOST), *_tensors(args[2:])]
    devices = {device for tensor in inputs if (device := device_of(tensor)) != HOST or tensor.ndim}
    if len(devices) > 1 and torch.device("meta") not in devices:
        raise RuntimeError(f"{name} expected all tensors on one device, and found {sorted(map(str, devices))}")
    return devices.pop() if len(devices) == 1 else HOST


def _simulated(function):
    """A mode belongs to its thread."""

    @wraps(function)
    def run(*arguments):
        with SimulatedDevices():
            return function(*arguments)

    return run


@contextmanager
def products_in(precision):
    """The precision of float32 products on GPUs: tf32 or ieee."""
    usual = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = precision
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = usual


@contextmanager
def simulated_gpus(count):
    """With two, a tiny model's three blocks are spread as a model is that fits on neither."""

    def spread(sizes, dtype, free):
        if len(free) == 1:
            return fit(sizes, dtype, free)
        return placement.Placement(tuple(free), dtype, (str(FIRST), str(SECOND), str(SECOND)))

    fit = placement._fit
    answers = {"mem_get_info": (16 * 10**9,) * 2, "memory_reserved": 0, "memory_allocated": 0}
    answers |= {"get_device_name": NAME, "get_device_capability": (9, 0), "synchronize": None}
    with pytest.MonkeyPatch.context() as patch, SimulatedDevices():
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        patch.setattr(placement, "_present_gpus", lambda: [f"cuda:{index}" for index in range(count)])
        patch.setattr(placement, "_fit", spread)
        patch.setattr(loading, "load_model", _simulated(loading.load_model))
        patch.setattr(Scheduler, "_run", _simulated(Scheduler._run))
        try:
            yield
        finally:
            for weights in loaded_weights():  # they must not be found by a test with other devices
                if weights.device == "cuda":
                    weights._runner = None
