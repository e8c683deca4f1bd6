"""All heads' patching effects, against patching each head in turn with TransformerLens hooks on the same prompts."""

import argparse
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from transformer_lens.model_bridge import TransformerBridge

from benchmarks.measuring import empty_cache, header, measure, require, row
from rasteer_core import Study
from rasteer_core.analyses.effects.passes.attributing import attribute
from rasteer_core.engine.models.catalog import DEFAULT_MODEL
from rasteer_core.method.row import Row
from rasteer_core.study import setup_of

TARGET = 30


@torch.no_grad()
def each_head_in_turn(bridge: TransformerBridge, items: list[Row]) -> np.ndarray:
    """One batch with no padding, unembedded at its last position only."""
    device = next(bridge.parameters()).device
    clean = torch.tensor([item.prompt for item in items], device=device)
    corrupt = torch.tensor([item.counterfactual for item in items], device=device)
    pairs = torch.tensor([(item.right[0][0], item.wrong[0][0]) for item in items], device=device)
    names = [f"blocks.{layer}.attn.hook_z" for layer in range(bridge.cfg.n_layers)]
    _, cache = bridge.run_with_cache(corrupt, names_filter=names, logits_to_keep=1)

    def margin(hooks: list[tuple[str, partial[Tensor]]]) -> float:
        both = bridge.run_with_hooks(clean, fwd_hooks=hooks, logits_to_keep=1)[:, -1].gather(1, pairs)
        return float((both[:, 0] - both[:, 1]).mean())

    def patch(name: str, head: int, z: Tensor, hook: object) -> Tensor:
        z[:, :, head] = cache[name][:, :, head]
        return z

    patched = [margin([(name, partial(patch, name, head))]) for name in names for head in range(bridge.cfg.n_heads)]
    return margin([]) - np.array(patched)


def compare(model: str, prompts: int) -> None:
    setup = setup_of(Study(model, "ioi"))
    paired = [item for item in setup.encoded.split("train") if item.counterfactual]
    items = [item for item in paired if len(item.prompt) == len(paired[0].prompt)][:prompts]
    bridge = TransformerBridge.boot_transformers(setup.name, device=setup.runner.model.device)
    heads = len(setup.shape.all_heads())

    def ours() -> np.ndarray:
        return np.mean([effects["patching"][:heads] for *_, effects in attribute(setup.runner, items)], 0)

    fast = sorted((measure(ours) for _ in range(3)), key=lambda run: run.seconds)[1]
    slow = measure(lambda: each_head_in_turn(bridge, items))
    ranks = pd.Series(fast.value).rank().corr(pd.Series(slow.value).rank())
    ratio = slow.seconds / fast.seconds
    header("Patching on ioi", "Ours", "Each head in turn", "Ratio", "Rank correlation")
    row(
        f"{heads} heads, {len(items)} prompts",
        f"{fast.seconds:.2f} s",
        f"{slow.seconds:.0f} s",
        f"{ratio:.0f}",
        f"{ranks:.3f}",
    )
    require(ratio >= TARGET, f"patching is only {ratio:.0f} times faster, and should be {TARGET}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--prompts", type=int, default=24)
    with empty_cache():
        compare(**vars(parser.parse_args()))
