"""One prompt's activations as arrays, for a user's own analysis."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from rasteer_core.engine.forward import run
from rasteer_core.engine.models.hooks import Hook
from rasteer_core.engine.models.model import to_host
from rasteer_core.engine.models.packing import Tokens, pad_rows
from rasteer_core.engine.models.placement import free_memory
from rasteer_core.engine.runner import Runner
from rasteer_core.errors import OutOfMemoryError, require_choice
from rasteer_core.intervention import Intervention
from rasteer_core.text.labels import size_label

# Each site's hook within a block.
_HOOKS = {
    "stream": "hook_in",
    "pattern": "attn.hook_pattern",
    "z": "attn.hook_z",
    "attention": "hook_attn_out",
    "neurons": "mlp.hook_post",
    "mlp": "hook_mlp_out",
}


def activations(
    runner: Runner, prompt: Tokens, steering: Intervention, sites: Sequence[str] | None
) -> dict[str, np.ndarray]:
    """`Study.activations` has the shapes."""
    model = runner.model
    sites = list(_HOOKS if sites is None else dict.fromkeys(sites))
    for site in sites:
        require_choice("A site", site, _HOOKS)
    _require_room(runner, len(prompt), sites)
    names = {site: [f"blocks.{layer}.{_HOOKS[site]}" for layer in range(model.shape.layers)] for site in sites}
    names.get("stream", []).append("ln_final.hook_in")

    def record() -> dict[str, np.ndarray]:
        kept: dict[str, np.ndarray] = {}

        def keep(name: str, activation: Tensor) -> None:
            kept[name] = to_host(activation[0].float()).copy()

        hooks: dict[str, Hook] = {name: partial(keep, name) for own in names.values() for name in own}
        run(runner, replace(pad_rows([prompt], read_all=True), wanted_logits=(0,)), [steering], hooks=hooks)
        return {site: np.stack([kept[name] for name in own]) for site, own in names.items()}

    return {"tokens": np.array(model.tokenizer.texts(prompt)), **runner.call(record)}


def _require_room(runner: Runner, tokens: int, sites: Sequence[str]) -> None:
    shape = runner.model.shape
    widths = {"pattern": shape.heads * tokens, "neurons": shape.neurons}
    width = sum(widths.get(site, len(runner.model.modules.final.gain)) for site in sites)
    needed = 4 * shape.layers * tokens * width
    if needed > free_memory("cpu") / 3:  # they are held twice while they are stacked
        raise OutOfMemoryError(
            f"These activations of {tokens:,} tokens take {size_label(needed)}, over a third of the free memory. "
            "Name fewer sites, or use a shorter prompt."
        )
