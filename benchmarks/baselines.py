"""GPT-2's scan and evaluation as a competent user would write them, sharing no code with ours."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

BATCH = 50
TAU = 0.5
Prompts = Sequence[tuple[int, ...]]


def lens_matrix(model: Any) -> Tensor:
    matrix = (model.lm_head.weight * model.transformer.ln_f.weight).T
    matrix = matrix - matrix.mean(0)
    return matrix - matrix.mean(1, keepdim=True)


def batches(model: Any, prompts: Prompts) -> Iterator[tuple[list[int], Tensor]]:
    """Prompts of one length go together, so nothing is padded."""
    by_length = defaultdict(list)
    for index, prompt in enumerate(prompts):
        by_length[len(prompt)].append(index)
    for indices in by_length.values():
        for start in range(0, len(indices), BATCH):
            chosen = indices[start : start + BATCH]
            yield chosen, torch.tensor([prompts[index] for index in chosen], device=model.device)


def judge(logits: Tensor, candidates: Tensor, answers: Tensor) -> tuple[Tensor, Tensor]:
    """For each row of lens logits: whether it counts as right, and which candidates it promotes."""
    own = logits[:, candidates]
    highest = logits.amax(-1, keepdim=True)
    leaders = own.topk(2)
    wins = (leaders.indices[:, 0] == answers) & (leaders.values[:, 0] > leaders.values[:, 1])
    gate = (logits > leaders.values[:, :1]).sum(-1, dtype=torch.int32) < 100
    return wins & gate, (own >= TAU * highest) & (highest > 0)


@torch.no_grad()
def dense_scan(model: Any, prompts: Prompts, candidates: Tensor, answers: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
    """Batched forwards, then every head's factored lens and every neuron's projection over the vocabulary."""
    blocks = model.transformer.h
    config = model.config
    matrix = lens_matrix(model)
    layers = [projection for block in blocks for projection in (block.attn.c_proj, block.mlp.c_proj)]
    inputs = {layer: matrix.new_empty(len(prompts), layer.nx) for layer in layers}
    rows: list[int] = []
    with ExitStack() as hooks:
        for layer in layers:
            keep = layer.register_forward_pre_hook(lambda own, args: inputs[own].__setitem__(rows, args[0][:, -1]))
            hooks.enter_context(keep)
        for rows, tokens in batches(model, prompts):  # noqa: B007 (the hooks read it)
            model.transformer(tokens, use_cache=False)
    found = {}
    for number, block in enumerate(blocks):
        z = inputs[block.attn.c_proj].unflatten(1, (config.n_head, -1))
        for head, weights in enumerate(block.attn.c_proj.weight.unflatten(0, (config.n_head, -1))):
            lens = weights @ matrix
            parts = [
                judge(a @ lens, candidates, b) for a, b in zip(z[:, head].split(100), answers.split(100), strict=True)
            ]
            found[f"L{number}H{head}"] = (
                torch.cat([part[0] for part in parts]),
                torch.cat([part[1] for part in parts]),
            )
        for start in range(0, block.mlp.c_proj.nx, 128):
            static = block.mlp.c_proj.weight[start : start + 128] @ matrix
            above = (static > static[:, candidates].amax(-1, keepdim=True)).sum(-1, dtype=torch.int32)
            below = (static < static[:, candidates].amin(-1, keepdim=True)).sum(-1, dtype=torch.int32)
            for place in (torch.minimum(above, below) < 50).nonzero()[:, 0].tolist():
                m = inputs[block.mlp.c_proj][:, start + place]
                found[f"L{number}N{start + place}"] = _judge_neuron(static[place], m, candidates, answers)
    return found


def _judge_neuron(static: Tensor, m: Tensor, candidates: Tensor, answers: Tensor) -> tuple[Tensor, Tensor]:
    """A neuron's logits are a multiple of one vector, so three signs by four answers cover every prompt."""
    count = len(candidates)
    signs = torch.arange(-1, 2, device=m.device).repeat_interleave(count)
    right, promoted = judge(signs[:, None] * static, candidates, torch.arange(count, device=m.device).repeat(3))
    case = (m.sign().long() + 1) * count + answers
    return right[case], promoted[case]


@torch.no_grad()
def cached_runs(bridge: Any, matrix: Tensor, prompts: Prompts, candidates: Tensor, answers: Tensor) -> Tensor:
    """TransformerLens' run_with_cache on each prompt, with the heads stacked through the unembedding."""
    weights = bridge.W_O
    right = []
    for prompt, answer in zip(prompts, answers, strict=True):
        _, cache = bridge.run_with_cache(torch.tensor([prompt], device=matrix.device))
        z = torch.stack([cache[f"blocks.{layer}.attn.hook_z"][0, -1] for layer in range(len(weights))])
        outputs = torch.einsum("lhd,lhdm->lhm", z, weights).flatten(0, 1)
        right.append(judge(outputs @ matrix, candidates, answer)[0])
    return torch.stack(right)


@torch.no_grad()
def hooked_greedy(model: Any, prompts: Prompts, scales: Mapping[str, float]) -> Tensor:
    """Batched forwards with hooks that scale heads, unembedding only the last position."""
    factors = torch.ones(model.config.n_layer, model.config.n_head, device=model.device)
    for name, scale in scales.items():
        factors[tuple(map(int, name[1:].split("H")))] = scale
    chosen = torch.zeros(len(prompts), dtype=torch.long, device=model.device)
    with ExitStack() as hooks:
        for block, own in zip(model.transformer.h, factors, strict=True):
            wide = own.repeat_interleave(model.config.n_embd // len(own))
            hooks.enter_context(block.attn.c_proj.register_forward_pre_hook(lambda _, args, wide=wide: args[0] * wide))
        for rows, tokens in batches(model, prompts):
            chosen[rows] = model(tokens, logits_to_keep=1, use_cache=False).logits[:, -1].argmax(-1)
    return chosen
