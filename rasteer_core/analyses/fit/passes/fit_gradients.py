"""What a fit measures: gradients in the heads' log-scales x. The weights stay frozen."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from rasteer_core.analyses.fit.gauss_newton import Vector
from rasteer_core.engine.forward import margins_between, over_trees, run, run_taped
from rasteer_core.engine.models.edits import Tape
from rasteer_core.engine.models.model import Model, to_host
from rasteer_core.engine.models.packing import Batch, Tokens, pad_rows
from rasteer_core.engine.runner import Runner
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.judge import Judgement
from rasteer_core.method.row import Position, Row


def scaled_by(model: Model, x: Vector) -> Intervention:
    return Intervention(dict(zip((head.name for head in model.shape.all_heads()), np.exp(x).tolist(), strict=True)))


def margin_gradients(
    runner: Runner, positions: Sequence[Position], x: Vector, biases: Mapping[str, float] | None = None
) -> tuple[Float[np.ndarray, " position"], Float[np.ndarray, "position head"]]:
    """Each margin and its gradient. The positions share no tokens, so one backward gives them all."""
    intervention = scaled_by(runner.model, x).with_biases(biases or {})
    rows = [Row(sequence, tuple(zip(right)), tuple(zip(wrong))) for sequence, right, wrong in positions]

    @torch.enable_grad()
    def measure(batch: Batch, members: list[int]) -> list[tuple[float, Vector]]:
        trace, tape = run_taped(runner, batch, [intervention], ["head"])
        runs = zip(members, to_host(trace.logits), strict=True)
        decisions = [Judgement.of_one_step(rows[index], logits).deciding for index, logits in runs]
        gradients = _by_scale(tape, margins_between(trace.logits, decisions)) * np.exp(x)
        return [(decision.margin, gradient) for decision, gradient in zip(decisions, gradients, strict=True)]

    margins, gradients = zip(*over_trees(runner, [row.prompt for row in rows], measure, range(len(rows))), strict=True)
    return np.array(margins), np.array(gradients)


def kl_gradient(runner: Runner, windows: Sequence[Tokens], x: Vector) -> Vector:
    """The gradient of the mean KL divergence from the unsteered model."""
    model = runner.model

    def summed(chunk: Sequence[Tokens]) -> Vector:
        batch = pad_rows(chunk, read_all=True)
        unsteered = run(runner, batch).logits.softmax(-1)
        with torch.enable_grad():
            trace, tape = run_taped(runner, batch, [scaled_by(model, x)], ["head"])
        return _by_scale(tape, trace.logits, trace.logits.softmax(-1).sub_(unsteered)).sum(0) * np.exp(x)

    return np.sum(list(runner.in_chunks(windows, max(map(len, windows)), summed)), axis=0) / sum(map(len, windows))


def loss_gradients(
    runner: Runner, windows: Sequence[Tokens], random: np.random.RandomState
) -> Float[np.ndarray, "2 token head"]:
    """The gradients of the unsteered model's summed loss, on the text's next tokens and on sampled ones.

    Each position is a group of its own, which gives the Fisher matrix a sample a token and not only one a window.
    """
    model = runner.model

    def by_token(chunk: Sequence[tuple[Tokens, np.ndarray]]) -> np.ndarray:
        texts, draws = zip(*chunk, strict=True)
        batch = pad_rows([text[:-1] for text in texts], read_all=True)
        batch = replace(batch, groups=np.arange(batch.tokens.size).reshape(batch.tokens.shape))
        with torch.enable_grad():
            trace, tape = run_taped(runner, batch, [UNSTEERED], ["head"])
        chances = trace.logits.softmax(-1)
        real = model.tensor([[token] for text in texts for token in text[1:]])
        sampled = torch.searchsorted(chances.cumsum(-1), model.tensor(np.concatenate(draws), chances.dtype)[:, None])
        sampled.clamp_(max=chances.shape[1] - 1)
        errors = (chances.scatter(1, tokens, chances.gather(1, tokens) - 1) for tokens in (real, sampled))
        return np.stack([_by_scale(tape, trace.logits, error)[batch.reads] for error in errors])

    # Drawn beforehand, so that a chunk that is run again, or on another device, samples the same tokens.
    drawn = [(window, random.rand(len(window) - 1)) for window in windows]
    return np.concatenate(list(runner.in_chunks(drawn, max(map(len, windows)), by_token)), axis=1)


def _by_scale(tape: Tape, outputs: Tensor, weights: Tensor | None = None) -> Float[np.ndarray, "group head"]:
    gradients = tape.effects(tape.backward(outputs, weights))["head"]
    return gradients.reshape(len(gradients), -1).astype(float)
