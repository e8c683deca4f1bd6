"""Several devices, simulated on the CPU with real values. As on CUDA, an operation that mixes two of them fails.

They are named cpu:1 and cpu:2, which torch takes for the CPU. A tensor's storage carries the name, so views share it.
"""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

HOST = torch.device("cpu")
FIRST, SECOND = "cpu:1", "cpu:2"
# These take tensors of any two devices.
_CROSSING = {"copy_", "__set__", "grad", "_has_compatible_shallow_copy_type", "view_as", "expand_as"}


def device_of(tensor):
    return getattr(tensor.untyped_storage(), "simulated", tensor.device)


def _put(tensor, device):
    tensor.untyped_storage().simulated = device
    return tensor


def _tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class SimulatedDevices(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        if name == "__get__" and function.__self__ is torch.Tensor.device:
            return device_of(args[0])
        if name == "numpy" and device_of(args[0]) != HOST:
            raise TypeError(f"can't convert a {device_of(args[0])} tensor to numpy")
        output = function(*args, **kwargs)
        inputs = _tensors((args, kwargs))
        if name == "grad":
            return tuple(_put(*pair) for pair in zip(output, map(device_of, _tensors(args[1])), strict=True))
        if name in _CROSSING or any(tensor.is_meta for tensor in inputs + _tensors(output)):
            return output
        if (target := _asked_for(name, args, kwargs)) is not None and isinstance(output, torch.Tensor):
            is_alias = any(output.untyped_storage() is tensor.untyped_storage() for tensor in inputs)
            return _put(output.clone() if is_alias and device_of(output) != target else output, target)
        if name in ("__getitem__", "__setitem__"):  # an index may be on the host
            inputs = [args[0], *(index for index in _tensors(args[1]) if device_of(index) != HOST), *_tensors(args[2:])]
        devices = {device_of(tensor) for tensor in inputs if tensor.ndim or device_of(tensor) != HOST}
        if len(devices) > 1:
            raise RuntimeError(f"{name} expected all tensors on one device, and found {sorted(map(str, devices))}")
        for tensor in _tensors(output) if devices else ():
            _put(tensor, next(iter(devices)))
        return output


def _asked_for(name, args, kwargs):
    if name == "cpu":
        return HOST
    if kwargs.get("device") is not None:
        return torch.device(kwargs["device"])
    if name in ("to", "type_as") and len(args) > 1:
        if isinstance(args[1], torch.Tensor):
            return device_of(args[1])
        if isinstance(args[1], str | torch.device):
            return torch.device(args[1])
    return None
