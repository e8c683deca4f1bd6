"""The forwards behind a close look at one component: what it writes, and what feeds it."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from rasteer_core.components import Component
from rasteer_core.engine.forward import require_room_for_backward, run, run_taped
from rasteer_core.engine.models.decomposition import activations, final_direction, unit_parts
from rasteer_core.engine.models.hooks import Hook
from rasteer_core.engine.models.model import to_host
from rasteer_core.engine.models.packing import Tokens, pad_rows
from rasteer_core.engine.runner import Runner
from rasteer_core.intervention import Intervention
from rasteer_core.method.judge import Decision

Heads = Float[np.ndarray, "layer head"]
Neurons = Float[np.ndarray, "layer neuron"]


def read_component(
    runner: Runner, tokens: Tokens, intervention: Intervention, component: Component
) -> tuple[Float[np.ndarray, " vocabulary"], Float[np.ndarray, "query key"] | None]:
    """A head's lens logits and its attention, an MLP's lens logits, or a neuron's static projection."""
    model = runner.model
    layer, kind, number = component

    def work() -> tuple[np.ndarray, np.ndarray | None]:
        if kind == "neuron":
            return to_host(runner.lens(model.neuron_weights(layer)[number])), None
        patterns: list[Tensor] = []
        hooks: dict[str, Hook] = {f"blocks.{layer}.attn.hook_pattern": patterns.append}
        trace = run(runner, pad_rows([tokens]), [intervention], record=True, logits=False, hooks=hooks)
        if kind == "mlp":
            m = trace.m[layer][0]
            return to_host(runner.lens(m @ model.neuron_weights(layer).to(m))), None
        z = trace.z[layer][0, number]
        output = z @ model.head_weights(layer)[number].to(z)
        return to_host(runner.lens(output)), to_host(patterns[0][0, number].float())

    return runner.call(work)


def feeding(
    runner: Runner, tokens: Tokens, intervention: Intervention, deciding: Decision, component: Component
) -> tuple[Heads, Neurons]:
    """The gradient of the component's direct effect with respect to every scale."""
    model = runner.model
    kind, layer = component.bank
    require_room_for_backward(model, len(tokens))

    @torch.enable_grad()
    def work() -> tuple[Heads, Neurons]:
        trace, tape = run_taped(runner, pad_rows([tokens]), [intervention])
        direction = final_direction(model, trace, deciding.expected, deciding.rival)
        parts = activations(trace, layer, kind) * unit_parts(model, trace, direction, layer, kind)
        gradients = tape.effects(tape.backward(parts[0, component.units].sum()))
        return gradients["head"][0], gradients["neuron"][0]

    return runner.call(work)
