"""One copy of a model's weights for the whole process, loaded on first need."""

import re
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from rasteer_core.engine import lazy as engine
from rasteer_core.engine.downloading import download
from rasteer_core.engine.models import lazy
from rasteer_core.engine.models.architectures import is_listed, stored_dtype
from rasteer_core.engine.models.facts import Facts
from rasteer_core.engine.models.sizes import BYTES
from rasteer_core.engine.models.source import Source, folder_revision, is_imported
from rasteer_core.engine.progress import stage
from rasteer_core.engine.store.cache import Store, model_prefix
from rasteer_core.errors import RasteerError, WeightsNeededError, require_choice

DTYPES = ("auto", *BYTES)

_shared: "weakref.WeakValueDictionary[tuple[object, ...], Weights]" = weakref.WeakValueDictionary()
_registry_lock = threading.Lock()
# Loading is one at a time: memory is judged before each, and transformers' lazy imports are not thread-safe.
_loading_lock = threading.RLock()
_have_loaded = threading.Event()
# Why `auto` came to the CPU on a machine that has a GPU, once that is known.
device_warnings: list[str] = []
# By model and dtype, and then by setting: why `auto` did not come to float32, or not to the GPU.
_reasons: dict[tuple[str, str], dict[str, str | None]] = defaultdict(dict)
_REMEMBERED = "because float32 did not fit where it was first opened. --dtype overrides that."
_TRIED_PROMPTS = 8


class Weights:
    # Where the same weights are read in another way, its name. It goes into every key.
    variant: str | None = None

    def __init__(self, source: Source, device: str, dtype: str, store: Store, random_seed: int | None) -> None:
        self.source = source
        self.device = device
        self.dtype = dtype
        self.random_seed = random_seed
        # Results imported for browsing must not set off a download of many gigabytes.
        self.may_download = not is_imported(source.name, store)
        # Known once they have been loaded.
        self.facts: Facts | None = None
        # "float32", or "bfloat16" where that has passed its check. Known once they have been loaded.
        self.arithmetic: str | None = None
        self._prompts: Sequence[str] = ()
        self._placement: lazy.placement.Placement | None = None
        self._store = store
        self._runner: engine.runner.Runner | None = None
        self._downloading = threading.Lock()

    @property
    def loaded(self) -> bool:
        return self._runner is not None

    @property
    def at_hand(self) -> bool:
        """They are on this machine."""
        return self.loaded or self.source.folder() is not None

    @property
    def available(self) -> bool:
        return self.at_hand or (
            self.may_download and all(not each.is_local or each.folder() for each in self.source.files)
        )

    def expect(self, prompts: Sequence[str]) -> None:
        """Give the task's prompts, on a few of which bfloat16 arithmetic is tried at load. With none it is not used."""
        self._prompts = prompts[:: -(-len(prompts) // _TRIED_PROMPTS) or 1]

    def load(self) -> "engine.runner.Runner":
        if (runner := self._runner) is not None:
            return runner
        folder = self.folder()
        with stage(f"Loading {self.source.name}", 3) as loading, _loading_lock:
            if self._runner is None:
                load_model = lazy.loading.load_model
                loading.done = 1
                merge = lazy.merging.merge_adapter if self.source.merged and self.random_seed is None else None
                placement = self._placement = self._make_room()
                if self.device == "auto":
                    reason = lazy.placement.why_not_gpu() if placement.devices == ("cpu",) else None
                    device_warnings[:] = [reason] if reason else []
                _reasons[self.source.name, self.dtype]["device"] = placement.reason

                def report(share: float) -> None:
                    loading.done = 1 + 1.5 * share

                # A thread that has run torch keeps a pool of workers until it ends, and a second pool slows
                # the scheduler's own by a quarter. So loading gets a thread that ends.
                with ThreadPoolExecutor(1) as apart:
                    arguments = (self.source, folder, placement, self.random_seed, merge, self._prompts, report)
                    model, self.facts = apart.submit(load_model, *arguments).result()
                self._check_unchanged()
                self.arithmetic = model.arithmetic
                self._runner = engine.runner.Runner(model)
            return self._runner

    def save_baked(self, scales: Mapping[str, float], out: Path) -> dict[str, Any]:
        """Write the weights alone, and return what must change in the config to match them."""
        source = self.source
        folder = self.folder()
        with _loading_lock:
            if not is_listed(source.config):
                self.load()  # for the checks
            if not source.merged:
                lazy.baking.bake_files(source, folder, scales, out)
                return {}
            if self.dtype == "float32":  # it is merged in memory
                _place(source, "cpu", "float32")
            return lazy.baking.bake_merged(source, folder, self.dtype, lazy.merging.merge_adapter, scales, out)

    def folder(self) -> Path:
        """The model's files, downloaded if need be."""
        if not self.available:
            name = self.source.name
            remedy = "" if self.source.is_local else f" `rasteer warm {name}` fetches them."
            raise WeightsNeededError(f"This needs the weights of {name}, which are not on this machine.{remedy}")
        with self._downloading:
            if self.source.folder() is None:
                self._download()
            self._check_unchanged()
            folder = self.source.folder()
            assert folder is not None
            return folder

    def _download(self) -> None:
        source = self.source
        if not is_listed(source.config):
            with stage("Starting PyTorch"), _loading_lock:
                lazy.loading.check_config(source)
        _place(source, self.device, self.dtype, _held_bytes())
        stored_bytes = source.sizes.parameters * (4 if stored_dtype(source.config) == "float32" else 2)
        for files in source.files:
            if files.folder() is None:
                download(files, 0 if files.is_adapter else stored_bytes)

    def release(self) -> None:
        """Free the weights. They load again when next needed."""
        if self._runner is not None:
            self._runner = None
            lazy.placement.return_memory()

    def _make_room(self) -> "lazy.placement.Placement":
        if _have_loaded.is_set():  # otherwise there is nothing to free, and a collection is slow
            lazy.placement.return_memory()
        _have_loaded.set()
        best = _place(self.source, self.device, self.dtype, _held_bytes())
        with suppress(RasteerError):
            # Other models are kept, unless they would push this one off the GPU.
            if (beside_others := _place(self.source, self.device, self.dtype)).kind == best.kind:
                return beside_others
        for weights in loaded_weights():
            weights.release()
        return _place(self.source, self.device, self.dtype)

    def _check_unchanged(self) -> None:
        for files in self.source.files:
            if files.is_local and folder_revision(Path(files.name), self._store) != files.revision:
                raise RasteerError(f"The files in {files.name} have changed since it was opened. Open it again.")


class WithoutConstants(Weights):
    """The same copy of the weights, with the constant part of each head's z left out of its lens and its scaling."""

    variant = "without-constants"

    def __init__(self, whole: Weights) -> None:
        super().__init__(whole.source, whole.device, whole.dtype, whole._store, whole.random_seed)
        self._whole = whole
        self.may_download = whole.may_download

    def load(self) -> "engine.runner.Runner":
        if self._runner is None:
            runner = self._whole.load()
            self.facts = self._whole.facts
            self.arithmetic = self._whole.arithmetic
            self._runner = engine.runner.Runner(runner.call(runner.model.without_constants))
        return self._runner


def check_device(device: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise RasteerError(f"The device must be auto, cpu, cuda or cuda:N, not {device!r}.")


def known_dtype(source: Source, device: str, dtype: str, store: Store) -> str | None:
    """What `auto` stood for is remembered, so that a cached view needs no torch and free memory cannot change a key."""
    require_choice("The dtype", dtype, DTYPES)
    check_device(device)
    known: dict[str, str] | None = store.get(_dtype_key(source), dict) if dtype == "auto" else {"dtype": dtype}
    return known["dtype"] if known else None


def shared_weights(source: Source, device: str, dtype: str, store: Store, random_seed: int | None = None) -> Weights:
    if (chosen := known_dtype(source, device, dtype, store)) is None:
        placement = _place(source, device, dtype, _held_bytes())
        chosen = placement.dtype
        store.put(_dtype_key(source), {"dtype": chosen})
        _reasons[source.name, chosen]["dtype"] = None if chosen == "float32" else placement.reason
    elif dtype == "auto" and chosen != "float32":
        _reasons[source.name, chosen].setdefault("dtype", f"{source.name} is in {chosen}, {_REMEMBERED}")
    with _registry_lock:
        key = (source.name, source.revision, source.chat_template, device, chosen, random_seed)
        return _shared.setdefault(key, Weights(source, device, chosen, store, random_seed))


def choice_warnings(name: str, dtype: str) -> list[str]:
    """What `auto` chose for this model and why, where that is not float32 on the best device."""
    reasons = _reasons.get((name, dtype), {})
    by_dtype = reasons.get("dtype")
    by_device = reasons.get("device")
    # A dtype that was chosen just now for the CPU has told of the GPU already.
    told = by_dtype and by_device and by_dtype.endswith("on the CPU.")
    return list(filter(None, [by_dtype, None if told else by_device]))


def loaded_weights() -> list[Weights]:
    with _registry_lock:
        return [each for each in _shared.values() if each.loaded]


def _dtype_key(source: Source) -> str:
    return f"{model_prefix(source.name)}dtype/{source.revision}"


def _held_bytes() -> Counter[str]:
    """What releasing every loaded model would free, by the kind of device."""
    held: Counter[str] = Counter()
    for weights in loaded_weights():
        if weights._placement:
            held[weights._placement.kind] += weights.source.sizes.loaded_bytes(weights.dtype)
    return held


def _place(
    source: Source, device: str, dtype: str, reclaimable: Mapping[str, int] | None = None
) -> "lazy.placement.Placement":
    with stage("Starting PyTorch"), _loading_lock:
        place = lazy.placement.place
    return place(source.name, source.sizes, device, dtype, reclaimable)
