"""A model's stored weights as a plain transformers model in float32. A repository's own code is never run."""

import copy
import hashlib
import re
import zipfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from rasteer_core.engine.models import hub, storage
from rasteer_core.engine.models.bridging import bridged_class
from rasteer_core.engine.models.model import to_host
from rasteer_core.engine.models.placement import is_out_of_memory
from rasteer_core.engine.models.source import Source
from rasteer_core.errors import RasteerError

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

# Masks and tables that older releases of transformers stored, and that the model now makes for itself; and what only
# pictures and sound pass through.
_HARMLESS = re.compile(
    r"\.(masked_bias|inv_freq|position_ids|embed_positions|causal_mask|(attn|attention)\.bias|(cos|sin)_cached)$"
    r"|vision|visual|audio_tower|multi_modal_projector"
)
# A prime, so that the values taken fall in every row and column of a large matrix.
_STRIDE = 97
_OPTIONS = {"dtype": torch.float32, "attn_implementation": "eager"}


def load_config(source: Source, folder: Path | None = None) -> Any:
    """With no folder, from the config that the source holds."""
    bridged_class(source.name, source.config["model_type"])
    try:
        if folder is None:
            return transformers.AutoConfig.for_model(**copy.deepcopy(source.config))
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # each family validates its fields in its own way
        raise RasteerError(f"transformers cannot read the config.json of {source.name} ({error}).") from error


def skeleton_of(config: Any) -> Any:
    """The model's modules, with no weights."""
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)


def load_plain(source: Source, folder: Path, *, deferred: bool) -> tuple[Any, list[str]]:
    """The model on the CPU, and the stored tensors that it does not use.

    If `deferred`, its projections stay in their files, and are read whenever they are used.
    """
    config = load_config(source, folder)
    files = hub.weight_files(folder)
    try:
        if deferred:
            plain, report = _load_deferred(source, config, files)
        elif hub.adapter_files(folder):  # given the folder, transformers would attach its adapter unmerged
            tensors = {name: value for file in files for name, value in read_tensors(file).items()}
            plain, report = _from_pretrained(source, config, None, state_dict=tensors)
        else:
            plain, report = _from_pretrained(source, config, folder)
    except Exception as error:  # each file format and loader has errors of its own
        if isinstance(error, RasteerError) or is_out_of_memory(error):
            raise
        raise RasteerError(
            f"The weights of {source.name} cannot be loaded ({type(error).__name__}: {error}). {_remedy(files)}"
        ) from error
    if missing := sorted(report["missing_keys"]):
        raise RasteerError(f"{source.name} has no weights for {missing[0]}. Use a whole causal language model.")
    if source.files[0].is_local and not deferred:
        # Weights are mapped from their file, and would change under us if it were overwritten.
        for parameter in plain.parameters():
            parameter.data = parameter.data.clone()
    return plain.eval(), worth_naming(report["unexpected_keys"])


def random_plain(source: Source, folder: Path, seed: int, *, deferred: bool) -> Any:
    """The model as transformers initialises it. If `deferred`, a projection is drawn whenever it is used."""
    config = load_config(source, folder)
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.manual_seed(seed)
        if not deferred:
            return transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False, **_OPTIONS).eval()
        projections = _projections(skeleton_of(config))
        blanks = {f"{name}.weight": _blank(0, module.weight.shape) for name, module in projections.items()}
        plain, _ = _from_pretrained(source, config, None, state_dict=blanks)
    for number, (name, module) in enumerate(_projections(plain).items()):
        storage.defer(module, partial(_draw, plain, name, hash((seed, number))))
    return plain.eval()


def _draw(plain: Any, name: str, seed: int) -> Tensor:
    module = plain.get_submodule(name)
    parent = plain.get_submodule(name.rpartition(".")[0])
    for sibling in filter(storage.reader_of, parent.children()):
        sibling.weight._is_hf_initialized = True
    with torch.random.fork_rng(devices=[]), storage.holding(module, torch.empty(module.weight.shape, device="cpu")):
        torch.manual_seed(seed)
        plain._init_weights(module)
        plain._init_weights(parent)  # GPT-2 draws its output projections again here, smaller
        return module.weight.detach()


def _from_pretrained(source: Source, config: Any, folder: Path | None, **options: Any) -> tuple[Any, dict[str, Any]]:
    loader = getattr(transformers, bridged_class(source.name, config.model_type))
    config = config.get_text_config() if loader.config_class is not type(config) else config
    return loader.from_pretrained(folder, config=config, output_loading_info=True, **_OPTIONS, **options)


def _load_deferred(source: Source, config: Any, files: list[Path]) -> tuple[Any, dict[str, Any]]:
    """transformers is handed a numbered blank for each matrix. Where each one ends up shows how it renames them."""
    readers: list[Callable[[], Tensor]] = []
    tensors = {}
    for file in files:
        for name, stored in read_tensors(file).items():
            if stored.ndim == 2 and stored.is_floating_point():
                tensors[name] = _blank(len(readers), stored.shape)
                readers.append(partial(_read_tensor, file, name) if _can_map(file) else stored.detach)
            else:
                tensors[name] = stored.clone()
    plain, report = _from_pretrained(source, config, None, state_dict=tensors)
    if report["missing_keys"]:
        return plain, report
    projections = _projections(plain)
    matrices = {id(value): name for name, value in plain.state_dict(keep_vars=True).items() if value.ndim == 2}
    for name, blank in plain.state_dict(keep_vars=True).items():
        if matrices.get(id(blank)) != name or not blank.is_floating_point():
            continue
        if any(blank.stride()):
            raise RasteerError(f"transformers rearranges {name} as it loads. Use --dtype float32 --device cpu.")
        read = readers[int(blank[0, 0])]
        if module := projections.get(name.removesuffix(".weight")):
            storage.defer(module, read)
        else:
            blank.data = read().to(torch.float32, copy=True)
    if getattr(plain.config, "tie_word_embeddings", False):
        tie_if_equal(plain)
    return plain, report


def _blank(number: int, shape: torch.Size) -> Tensor:
    return torch.full((1, 1), float(number), device="cpu").expand(shape)


def _projections(plain: Any) -> dict[str, Any]:
    unembedding = plain.get_output_embeddings()
    modules = plain.named_modules()
    return {name: module for name, module in modules if storage.is_projection(module) and module is not unembedding}


def tie_if_equal(plain: Any) -> None:
    embedding = plain.get_input_embeddings()
    unembedding = plain.get_output_embeddings()
    if unembedding.weight is not embedding.weight and unembedding.weight.equal(embedding.weight):
        unembedding.weight = embedding.weight


def _remedy(files: list[Path]) -> str:
    for file in files:
        try:
            file.open("rb").close()
            read_tensors(file)
        except PermissionError:
            return f"Check the permissions of {file}."
        except Exception as error:  # each file format has errors of its own
            if is_out_of_memory(error):
                raise
            return f"{file} is damaged, or holds more than tensors. Delete it, and fetch or save it again."
    return "The files can be read, so check that config.json belongs to them, and that transformers is recent enough."


def worth_naming(unused: Iterable[str]) -> list[str]:
    return sorted(name for name in unused if not _HARMLESS.search(name))


def read_tensors(file: Path) -> dict[str, Tensor]:
    if file.suffix == ".safetensors":
        return load_file(file)
    return torch.load(file, map_location="cpu", weights_only=True, mmap=_can_map(file))


def _can_map(file: Path) -> bool:
    return file.suffix == ".safetensors" or zipfile.is_zipfile(file)


def _read_tensor(file: Path, name: str) -> Tensor:
    """The file is mapped anew for each tensor, since its pages stay in the process for as long as a mapping lives."""
    if file.suffix != ".safetensors":
        return read_tensors(file)[name]
    with safe_open(file, "pt") as opened:
        return opened.get_tensor(name)


class Fingerprint:
    """Equal for the same weights, whatever their file format. It takes them before we round them, by name."""

    def __init__(self) -> None:
        self._hashed = hashlib.sha256()
        self.exact_in_bfloat16 = True

    def add(self, weight: Tensor) -> None:
        sample = weight.flatten()[:: _STRIDE if weight.numel() > 2**16 else 1].float()
        rounded = sample.to(torch.bfloat16).contiguous()
        self._hashed.update(to_host(rounded.view(torch.int16)).tobytes())
        if weight.ndim == 2 and not rounded.float().equal(sample):
            self.exact_in_bfloat16 = False

    def __str__(self) -> str:
        return self._hashed.hexdigest()[:32]
