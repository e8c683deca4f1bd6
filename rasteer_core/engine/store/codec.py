"""Results as bytes, with no pickle: JSON for the structure and .npy for the arrays, in one zip."""

import dataclasses
import io
import json
from typing import Any

import numpy as np
import pandas as pd


def encode(value: Any, *, compress: bool = True) -> bytes:
    """A dataclass or dict of JSON values, arrays and DataFrames."""
    arrays: dict[str, Any] = {}

    def stand_in(item: Any) -> Any:
        if isinstance(item, np.ndarray):
            arrays[name := f"array{len(arrays)}"] = item
            return {"$array": name}
        if isinstance(item, pd.DataFrame):
            return {"$table": [[column, item[column].tolist()] for column in item]}
        if isinstance(item, np.generic):
            return item.item()
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}

    return _packed(json.dumps(value, default=stand_in), arrays, compress)


def _packed(structure: str, arrays: dict[str, Any], compress: bool) -> bytes:
    buffer = io.BytesIO()
    save = np.savez_compressed if compress else np.savez
    save(buffer, allow_pickle=False, structure=np.frombuffer(structure.encode(), dtype=np.uint8), **arrays)
    return buffer.getvalue()


def structure_of(data: bytes) -> dict[str, Any]:
    """An entry's JSON, which has all of its text. Its arrays are not read."""
    with np.load(io.BytesIO(data), allow_pickle=False) as archive:
        return json.loads(archive["structure"].tobytes())


def with_structure(data: bytes, structure: dict[str, Any]) -> bytes:
    with np.load(io.BytesIO(data), allow_pickle=False) as archive:
        arrays = {name: archive[name] for name in archive if name != "structure"}
    return _packed(json.dumps(structure), arrays, compress=True)


def decode(data: bytes) -> dict[str, Any]:
    with np.load(io.BytesIO(data), allow_pickle=False) as archive:

        def restore(fields: dict[str, Any]) -> Any:
            if fields.keys() == {"$array"}:
                return archive[fields["$array"]]
            if fields.keys() == {"$table"}:
                return pd.DataFrame(dict(fields["$table"]))
            return fields

        return json.loads(archive["structure"].tobytes(), object_hook=restore)


def size_in_memory(value: Any) -> int:
    """Roughly, in bytes: the arrays and tables at any depth, and a flat allowance for everything else."""
    return 50_000 + _array_bytes(value)


def _array_bytes(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, pd.DataFrame):
        return int(value.memory_usage(deep=True).sum())
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(_array_bytes, value)) if isinstance(value, list | tuple) else 0
