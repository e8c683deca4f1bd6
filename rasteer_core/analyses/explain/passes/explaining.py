"""The forwards behind an explanation."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from rasteer_core.components import Kind
from rasteer_core.engine.forward import margins_between, require_room_for_backward, run, run_taped
from rasteer_core.engine.judging import judge_long_answers
from rasteer_core.engine.models.decomposition import component_parts, decompose, final_direction, unit_parts
from rasteer_core.engine.models.hooks import Hook
from rasteer_core.engine.models.model import to_host
from rasteer_core.engine.models.packing import Tokens, pad_rows
from rasteer_core.engine.models.readout import logits_from, with_readout
from rasteer_core.engine.runner import Runner
from rasteer_core.intervention import Intervention
from rasteer_core.method.judge import Decision, Judgement
from rasteer_core.method.lens import count_above
from rasteer_core.method.parts import Parts, sources
from rasteer_core.method.row import Row


def judge_with_parts(
    runner: Runner, row: Row, intervention: Intervention
) -> tuple[Judgement, Parts, Float[np.ndarray, "layer head token"]]:
    """The judgement, the parts of its deciding margin, and the heads' sources. A short answer takes one forward."""
    model = runner.model
    (judged,) = judge_long_answers(runner, [row], intervention, keep_logits=True)
    batch = pad_rows([row.prompt + (judged.deciding.fed if judged else ())])

    def work() -> tuple[Judgement, Parts, np.ndarray]:
        patterns: list[Tensor] = []
        values: list[Tensor] = []
        hooks: dict[str, Hook] = {}
        for layer in range(model.shape.layers):
            hooks[f"blocks.{layer}.attn.hook_pattern"] = lambda pattern: patterns.append(pattern[0, :, -1].clone())
            hooks[f"blocks.{layer}.attn.hook_v"] = lambda v: values.append(v[0])
        trace = run(runner, batch, [intervention], record=True, hooks=hooks)
        judgement = judged or Judgement.of_one_step(row, to_host(trace.logits[0]), keep_logits=True)
        _, expected, rival, _ = judgement.deciding
        direction = final_direction(model, trace, expected, rival)
        factors = model.shape.factors(intervention.scales)
        by_token = []
        for layer, (pattern, v) in enumerate(zip(patterns, values, strict=True)):
            scales = model.tensor(factors.get(("head", layer), np.ones(model.shape.heads)), torch.float32)[:, None]
            per_unit = scales * unit_parts(model, trace, direction, layer, "head")[0]
            # With grouped queries, several heads read the same values.
            shared = v.to(scales).repeat_interleave(len(scales) // v.shape[1], 1)
            by_token.append(sources(pattern.to(scales), shared, per_unit))
        normed = model.modules.final_norm(trace.final[0])
        added = with_readout(model, torch.zeros_like(trace.logits[0]), normed, intervention.readout)[[expected, rival]]
        return judgement, decompose(model, trace, expected, rival, added), to_host(torch.stack(by_token))

    return runner.call(work)


def sensitivities(
    runner: Runner, tokens: Tokens, intervention: Intervention, deciding: Decision
) -> dict[Kind, Float[np.ndarray, "layer component"]]:
    """The gradient of the margin with respect to every scale."""
    require_room_for_backward(runner.model, len(tokens))

    @torch.enable_grad()
    def work() -> dict[Kind, np.ndarray]:
        trace, tape = run_taped(runner, pad_rows([tokens]), [intervention])
        margin = margins_between(trace.logits, [deciding])
        return {kind: by_group[0] for kind, by_group in tape.effects(tape.backward(margin)).items()}

    return runner.call(work)


def direct_effects(
    runner: Runner, tokens: Tokens, intervention: Intervention, deciding: Decision
) -> tuple[float, np.ndarray, np.ndarray]:
    """The margin between the deciding tokens, and each component's part of it."""

    def work() -> tuple[float, np.ndarray, np.ndarray]:
        trace = run(runner, pad_rows([tokens]), [intervention], record=True)
        heads, neurons = component_parts(runner.model, trace, deciding.expected, deciding.rival)
        return float(margins_between(trace.logits, [deciding])), to_host(heads[0]), to_host(neurons[0])

    return runner.call(work)


def read_residuals(
    runner: Runner, tokens: Tokens, intervention: Intervention, last: int, watched: int
) -> tuple[Int[np.ndarray, "layer token"], Float[np.ndarray, "layer token"], Int[np.ndarray, "layer token"]]:
    """If the model ended after each layer: its top token at the `last` few, its probability, and `watched`'s rank."""
    model = runner.model

    def residuals() -> Tensor:
        kept: list[Tensor] = []

        def keep(residual: Tensor) -> None:
            kept.append(residual[0, -last:].to(model.device))

        hooks: dict[str, Hook] = {f"blocks.{layer}.hook_out": keep for layer in range(model.shape.layers)}
        # Every position is read, since the last MLP is otherwise run at the last one alone.
        batch = pad_rows([tokens], read_all=True)
        hooks["unembed.hook_in"] = lambda normed: normed[:, -1:]
        run(runner, batch, [intervention.inside], hooks=hooks)
        return torch.stack(kept)

    def read(rows: Tensor) -> list[np.ndarray]:
        logits = logits_from(model, rows, intervention)
        probability, top = logits.softmax(-1).max(-1)
        return list(map(to_host, (top, probability, 1 + count_above(logits, logits[:, watched]).long())))

    kept = runner.call(residuals)
    chunks = runner.in_chunks(kept.flatten(0, 1), 1, read)  # type: ignore[arg-type]
    top, probability, rank = (np.concatenate(parts).reshape(kept.shape[:2]) for parts in zip(*chunks, strict=True))
    return top, probability, rank
