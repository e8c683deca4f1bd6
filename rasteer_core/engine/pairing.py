"""Rows as pairs of a prompt and its counterfactual, and the map of real patching on one pair."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from rasteer_core.analyses.circuit.passes.wiring import Pair
from rasteer_core.engine.forward import over_trees, read_logits
from rasteer_core.engine.judging import judge_rows
from rasteer_core.engine.models.hooks import Hook
from rasteer_core.engine.models.model import Model, to_host
from rasteer_core.engine.models.packing import Batch, pad_rows
from rasteer_core.engine.progress import steps
from rasteer_core.engine.runner import Runner
from rasteer_core.intervention import UNSTEERED
from rasteer_core.method.row import Row

# In a block: the stream as it enters, and what attention and the MLP add to it.
_SITES = ("hook_in", "hook_attn_out", "hook_mlp_out")


def pair_up(runner: Runner, rows: Sequence[Row]) -> tuple[list[Pair], Float[np.ndarray, "2 prompt"]]:
    """The pairs, and the margins between the same two tokens on the prompts and on their counterfactuals."""
    decisions = [judgement.deciding for judgement in judge_rows(runner, rows)]
    pairs = [
        Pair(row.prompt + deciding.fed, (row.counterfactual or ()) + deciding.fed, deciding)
        for row, deciding in zip(rows, decisions, strict=True)
    ]
    requests = [(pair.counterfactual, UNSTEERED) for pair in pairs]
    others = read_logits(runner, requests, lambda index, logits: decisions[index].margin_in(logits))
    return pairs, np.array([[deciding.margin for deciding in decisions], others])


def patch_each_place(runner: Runner, pair: Pair) -> Float[np.ndarray, "site layer token"]:
    """The margin that is lost when one site, at one token, takes its counterfactual value.

    The tokens start at the first that differs.
    """
    model = runner.model
    vocabulary = model.sizes.vocabulary
    recorded = runner.call(partial(_record, model, pair))
    clean = np.array(pair.clean)
    # A run starts at its layer, from the recorded stream, so token ids are free to mark the place that is patched.
    # The runs then pack as a tree, in which all share the tokens before that place.
    marked = [
        (*pair.clean[:position], (pair.clean[position] + 1 + site) % vocabulary, *pair.clean[position + 1 :])
        for site in range(len(_SITES))
        for position in range(pair.shared, len(clean))
    ]

    def lost(layer: int, batch: Batch, _: list[int]) -> list[float]:
        positions = batch.positions[0]
        marks = (batch.tokens[0] - clean[positions]) % vocabulary - 1

        def patch(site: int, activation: Tensor) -> Tensor:
            on_prompt, on_counterfactual = recorded[layer, site][:, positions]
            usual = activation if site else on_prompt[None]
            is_marked = torch.as_tensor(marks == site, device=usual.device)
            return torch.where(is_marked[:, None], on_counterfactual, usual)

        hooks: dict[str, Hook] = {f"blocks.{layer}.{name}": partial(patch, site) for site, name in enumerate(_SITES)}
        logits = to_host(model.forward(batch, hooks=hooks, start_layer=layer).logits)
        return [pair.deciding.margin - pair.deciding.margin_in(row) for row in logits]

    layers = steps("Patching each token", range(model.shape.layers))
    by_layer = np.array([over_trees(runner, marked, partial(lost, layer)) for layer in layers])
    return by_layer.reshape(len(by_layer), len(_SITES), -1).transpose(1, 0, 2)


def _record(model: Model, pair: Pair) -> dict[tuple[int, int], Float[Tensor, "2 token d_model"]]:
    """By layer and site, on the prompt and on the counterfactual."""
    recorded: dict[tuple[int, int], Tensor] = {}
    hooks: dict[str, Hook] = {
        f"blocks.{layer}.{name}": partial(recorded.__setitem__, (layer, site))
        for layer in range(model.shape.layers)
        for site, name in enumerate(_SITES)
    }
    model.forward(pad_rows([pair.clean, pair.counterfactual]), hooks=hooks)
    return recorded
