"""One pass keeps every layer's stream at the last token, and a probe is fitted to each."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import one_hot

from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.probe.finding import Score, class_weights
from rasteer_core.analyses.probe.labels import Labelled
from rasteer_core.engine.forward import each_tree, run
from rasteer_core.engine.judging import judge_rows
from rasteer_core.engine.models.hooks import Hook
from rasteer_core.engine.models.model import to_host
from rasteer_core.engine.models.packing import Batch, Tokens
from rasteer_core.engine.models.placement import place
from rasteer_core.engine.progress import Stage, steps
from rasteer_core.engine.runner import Runner
from rasteer_core.errors import OutOfMemoryError, RasteerError
from rasteer_core.method.softmax_fit import fit_softmax

# Largest first, since each fit starts from the one before.
RIDGES = (1.0, 0.1, 0.01, 0.001, 0.0001)
# A feature that varies by less is rounding error, which standardising must not magnify.
_LEAST_SPREAD = 1e-4
# About how sharply the cross-entropy curves along a feature of variance 1.
_CURVATURE = 0.005


def read_layers(
    runner: Runner, sample: Labelled, answers: Sequence[Tokens], progress: Stage
) -> tuple[Bool[np.ndarray, "layer row"], Float[np.ndarray, "row answer"]]:
    """Which rows each layer's probe gets right, and the model's own score for each of these answers."""
    first_tokens = [answer[0] for answer in answers]
    streams, scores = _streams(runner, [row.prompt for row in sample.rows], first_tokens)
    if len(set(first_tokens)) < len(answers):
        scores = _log_probabilities(runner, sample, answers)
    progress.advance(1)
    right = [read(runner, streams[layer], sample) for layer in steps("fitting the probes", range(len(streams)))]
    return np.stack(right), scores


def _log_probabilities(runner: Runner, sample: Labelled, answers: Sequence[Tokens]) -> Float[np.ndarray, "row answer"]:
    """Of giving each answer and not going on to a longer one. Otherwise the shorter would always be the likelier."""
    judged = judge_rows(runner, [replace(row, right=tuple(answers), wrong=()) for row in sample.rows])
    shares = np.exp([list(map(judgement.log_probability, answers)) for judgement in judged], dtype=float)
    for number, answer in sorted(enumerate(answers), key=lambda item: -len(item[1])):
        goes_on = [other != answer and other[: len(answer)] == answer for other in answers]
        shares[:, number] -= shares[:, goes_on].sum(1)
    return np.log(shares.clip(np.finfo(float).tiny))


def _streams(
    runner: Runner, prompts: Sequence[Tokens], tokens: list[int]
) -> tuple[Float[np.ndarray, "layer row d_model"], Float[np.ndarray, "row token"]]:
    """The stream as it leaves each layer, normed as the model's own last norm would, and these tokens' logits."""
    model = runner.model

    def tree(batch: Batch, _: list[int]) -> tuple[np.ndarray, np.ndarray]:
        layers: list[Tensor] = []

        def keep(stream: Tensor) -> None:
            layers.append(stream[0, batch.reads].to(model.device, torch.float32))

        hooks: dict[str, Hook] = {f"blocks.{layer}.hook_out": keep for layer in range(model.shape.layers)}
        trace = run(runner, replace(batch, wanted_logits=tuple(tokens) or (0,)), hooks=hooks)
        normed = torch.layer_norm if model.lens.centred else torch.rms_norm
        return to_host(normed(torch.stack(layers), layers[0].shape[1:])), to_host(trace.logits[:, tokens])

    streams = np.empty((model.shape.layers, len(prompts), len(model.lens.gain)), np.float32)
    logits = np.empty((len(prompts), len(tokens)), np.float32)
    for members, (own_streams, own_logits) in each_tree(runner, prompts, tree):
        streams[:, members] = own_streams
        logits[members] = own_logits
    return streams, logits


def read(runner: Runner, features: Float[np.ndarray, "row feature"], sample: Labelled) -> Bool[np.ndarray, " row"]:
    """Which rows a probe on these features gets right. It is fitted in the runner's turn, like all heavy work."""
    return runner.call(partial(_fitted, features, sample))


def _fitted(features: Float[np.ndarray, "row feature"], sample: Labelled) -> Bool[np.ndarray, " row"]:
    train = sample.within("train")
    dev = sample.within("dev")
    standard = (features - features[train].mean(0)) / features[train].std(0).clip(_LEAST_SPREAD)
    inputs = _on_principal_axes(torch.as_tensor(standard, dtype=torch.float32), train)
    inputs = torch.column_stack([inputs, inputs.new_ones(len(inputs))])
    is_ridged = torch.as_tensor(np.arange(inputs.shape[1]) < inputs.shape[1] - 1)
    targets = one_hot(torch.as_tensor(sample.classes[train])).float()
    weights = torch.as_tensor(class_weights(sample.classes[train]))
    coefficients = inputs.new_zeros(inputs.shape[1], targets.shape[1])
    tried = []
    for ridge in RIDGES:
        # In these units the loss curves about alike on every axis. Its minimum is the same, and is found far sooner.
        units = (_CURVATURE * inputs[train].square().mean(0) + 2 * ridge * is_ridged).rsqrt()[:, None]
        ridges = ridge * is_ridged * units[:, 0].square()
        start = coefficients / units
        coefficients = units * fit_softmax(inputs[train] * units.T, targets, weights, ridges, start=start)
        tried.append(to_host((inputs @ coefficients).argmax(1)) == sample.classes)
    return max(tried, key=lambda right: Score(right[dev], sample.classes[dev]).accuracy)


def _on_principal_axes(features: Float[Tensor, "row feature"], train: np.ndarray) -> Float[Tensor, "row axis"]:
    """A rotation, which changes no probe. Axes on which no training row varies get no weight, and are left out."""
    products = features @ features[train].T
    squares, vectors = torch.linalg.eigh(products[train])
    varies = squares > 1e-6 * squares[-1]
    return products @ vectors[:, varies] / squares[varies].sqrt()


@contextmanager
def untrained_copy(setup: Setup) -> Iterator[Runner]:
    """The same network with random weights. It must fit where the model is, or loading it would evict the model."""
    source = setup.weights.source
    try:
        place(source.name, source.sizes, setup.runner.model.device.type, setup.weights.dtype)
    except RasteerError as error:
        raise OutOfMemoryError(str(error)) from error
    with setup.untrained() as untrained:
        yield untrained.runner
