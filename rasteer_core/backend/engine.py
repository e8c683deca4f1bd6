"""One copy of a model's weights for the whole process, loaded on first need."""

import gc
import re
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rasteer_core.backend import hub
from rasteer_core.backend.catalog import BYTES, count_loaded_parameters, count_parameters
from rasteer_core.backend.source import Source, folder_revision, is_imported
from rasteer_core.errors import RasteerError, WeightsNeededError, require_choice
from rasteer_core.progress import NotCachedError, current_ticket, stage
from rasteer_core.store.results import Store, model_prefix

if TYPE_CHECKING:
    from rasteer_core.backend.model import Model
    from rasteer_core.backend.placement import Placement

DTYPES = ("auto", *BYTES)

_engines: "weakref.WeakValueDictionary[tuple[object, ...], Engine]" = weakref.WeakValueDictionary()
_registry_lock = threading.Lock()
# Loading is one at a time: memory is judged before each, and transformers' lazy imports are not thread-safe.
_loading_lock = threading.RLock()


class Engine:
    def __init__(self, source: Source, device: str, dtype: str, store: Store, random_seed: int | None) -> None:
        self.source, self.device, self.dtype, self.random_seed = source, device, dtype, random_seed
        # Results imported for browsing must not set off a download of many gigabytes.
        self.may_download = not is_imported(source.name, store)
        self._store = store
        self._model: Model | None = None
        self._downloading = threading.Lock()

    @property
    def loaded(self) -> bool:
        return self._model is not None

    @property
    def weights_available(self) -> bool:
        return self.loaded or self.source.folder() is not None or (self.may_download and not self.source.is_local)

    def model(self) -> "Model":
        if (model := self._model) is not None:
            return model
        if current_ticket().cached_only:
            raise NotCachedError
        folder = self.folder()
        with stage(f"Loading {self.source.name}", 3) as loading, _loading_lock:
            if self._model is None:
                from rasteer_core.backend.loading import load_model

                loading.done = 2
                placement = self._make_room()
                # A thread that has run torch keeps a pool of workers until it ends, and a second pool slows
                # the queue's own by a quarter. So loading gets a thread that ends.
                with ThreadPoolExecutor(1) as apart:
                    model = apart.submit(load_model, self.source, folder, placement, self.random_seed).result()
                self._check_unchanged()
                self._model = model
            return self._model

    def plain_copy(self) -> tuple[Any, Any]:
        """A transformers model and tokenizer of the caller's own, on the CPU, free to be changed."""
        folder = self.folder()
        with _loading_lock:
            from rasteer_core.backend.loading import load_plain, load_tokenizer

            placement = _place(self.source, "cpu", self.dtype)
            return load_plain(self.source, folder, placement), load_tokenizer(self.source, folder)

    def folder(self) -> Path:
        """The model's files, downloaded if need be."""
        if not self.weights_available:
            raise WeightsNeededError(
                f"This needs the weights of {self.source.name}, which are not on this machine. "
                f"`rasteer warm {self.source.name}` fetches them."
            )
        with self._downloading:
            if folder := self.source.folder():
                self._check_unchanged()
                return folder
            _place(self.source, self.device, self.dtype, _held_bytes())
            stored = self.source.config.get("dtype") or self.source.config.get("torch_dtype") or "float32"
            size = count_parameters(self.source.config) * BYTES.get(stored, 2)
            return hub.download(self.source.name, self.source.revision, size)

    def release(self) -> None:
        """Free the weights. They load again when next needed."""
        if self._model is not None:
            self._model = None
            _return_memory()

    def _make_room(self) -> "Placement":
        _return_memory()
        try:
            return _place(self.source, self.device, self.dtype)
        except RasteerError:
            _place(self.source, self.device, self.dtype, _held_bytes())
            for engine in loaded_engines():
                engine.release()
            return _place(self.source, self.device, self.dtype)

    def _check_unchanged(self) -> None:
        source = self.source
        if source.is_local and folder_revision(Path(source.name), self._store) != source.revision:
            raise RasteerError(f"The files in {source.name} have changed since it was opened. Open it again.")


def engine_for(source: Source, device: str, dtype: str, store: Store, random_seed: int | None = None) -> Engine:
    require_choice("The dtype", dtype, DTYPES)
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise RasteerError(f"The device must be auto, cpu, cuda or cuda:N, not {device!r}.")
    if dtype == "auto":
        # The choice is remembered, so that a cached view needs no torch and free memory cannot change a key.
        known = store.get(_dtype_key(source), dict) or store.put(
            _dtype_key(source), {"dtype": _place(source, device, dtype, _held_bytes()).dtype}
        )
        dtype = known["dtype"]
    with _registry_lock:
        key = (source.name, source.revision, device, dtype, random_seed)
        return _engines.setdefault(key, Engine(source, device, dtype, store, random_seed))


def loaded_engines() -> list[Engine]:
    with _registry_lock:
        return [engine for engine in _engines.values() if engine.loaded]


def _dtype_key(source: Source) -> str:
    return f"{model_prefix(source.name)}dtype/{source.revision}"


def _held_bytes() -> int:
    return sum(count_loaded_parameters(e.source.config) * BYTES[e.dtype] for e in loaded_engines())


def _place(source: Source, device: str, dtype: str, reclaimable: int = 0) -> "Placement":
    if current_ticket().cached_only:
        raise NotCachedError
    with stage("Starting PyTorch"), _loading_lock:
        from rasteer_core.backend.placement import place

    return place(source.name, count_loaded_parameters(source.config), device, dtype, reclaimable)


def _return_memory() -> None:
    import torch

    gc.collect()  # a bridge is full of reference cycles
    torch.cuda.empty_cache()
