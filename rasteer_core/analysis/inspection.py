"""A close look at one head or neuron."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from rasteer_core.analysis.definitions import FILTER_RANK
from rasteer_core.analysis.explanation import explain
from rasteer_core.analysis.prediction import pose
from rasteer_core.backend.packing import Batch, pad_rows
from rasteer_core.components import Component
from rasteer_core.workbench import Result, Workbench

_SHOWN_TOKENS = 10
_SHOWN_CANDIDATES = 8
ACTIVITY_PROMPTS = 50


@dataclass(frozen=True, eq=False)
class Inspection(Result):
    """A head is read on the prompt; a neuron's tokens are those of its static projection."""

    top: pd.DataFrame
    bottom: pd.DataFrame
    direct_effect: float
    total_effect: float
    attention: pd.DataFrame | None = None
    candidates: pd.DataFrame | None = None

    @property
    def is_dual_sign(self) -> bool:
        """It promotes one candidate when its activation is positive and another when it is negative."""
        found = self.candidates
        return found is not None and bool(found["near_top"].any() and found["near_bottom"].any())


@dataclass(frozen=True, eq=False)
class Activity(Result):
    """Means at the last position, over the first training prompts of each sub-task."""

    z: Float[np.ndarray, "layer head d_head"]
    m: Float[np.ndarray, "subtask layer neuron"]
    m_spread: Float[np.ndarray, "subtask layer neuron"]


def inspect(bench: Workbench, component: Component, prompt: str, expect: str | None) -> Inspection:
    def compute() -> Inspection:
        from rasteer_core.analysis.lens import Lens
        from rasteer_core.backend.inference import next_logits
        from rasteer_core.backend.model import to_host

        model, (layer, kind, number) = bench.model, component
        found, tokens = explain(bench, prompt, {}, expect), pose(bench, prompt, expect).tokens

        def read() -> tuple[np.ndarray, np.ndarray | None]:
            lens, batch = Lens(model), pad_rows([tokens])
            if kind == "neuron":
                return to_host(lens.logits(lens.fold(model.neuron_weights(layer)[number, None]))[0]), None
            z, pattern = model.attend(batch, layer)
            output = z[number, None] @ lens.fold(model.head_weights(layer)[number])
            return to_host(lens.logits(output)[0]), to_host(pattern[number])

        logits, attention = model.call(read)
        order = np.argsort(-logits, kind="stable")
        # The rival is held fixed, so that the two effects are about the same pair of tokens.
        ablated = next_logits(model, tokens, {component.name: 0.0})
        return Inspection(
            top=_token_table(bench, order[:_SHOWN_TOKENS], logits),
            bottom=_token_table(bench, order[: -_SHOWN_TOKENS - 1 : -1], logits),
            direct_effect=found.part(component),
            total_effect=found.margin - (float(ablated[found.subject_id]) - float(ablated[found.rival_id])),
            attention=None if attention is None else pd.DataFrame({"token": found.tokens, "attention": attention}),
            candidates=_candidate_table(bench, logits) if kind == "neuron" else None,
        )

    settings = {"component": component.name, "prompt": prompt, "expect": expect}
    return bench.cached("inspection", settings, Inspection, compute)


def _token_table(bench: Workbench, tokens: Any, logits: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"token": bench.model.tokenizer.texts(list(tokens)), "logit": logits[tokens]})


def _candidate_table(bench: Workbench, logits: np.ndarray) -> pd.DataFrame:
    tokens = bench.encoded.candidates
    if len(tokens) > _SHOWN_CANDIDATES:
        ordered = sorted(tokens, key=lambda token: -logits[token])
        tokens = ordered[: _SHOWN_CANDIDATES // 2] + ordered[-_SHOWN_CANDIDATES // 2 :]
    return _token_table(bench, tokens, logits).assign(
        near_top=[(logits > logits[token]).sum() < FILTER_RANK for token in tokens],
        near_bottom=[(logits < logits[token]).sum() < FILTER_RANK for token in tokens],
    )


def activity(bench: Workbench) -> Activity:
    def compute() -> Activity:
        import torch

        from rasteer_core.backend.inference import over_trees
        from rasteer_core.backend.model import to_host

        model, items = bench.model, bench.encoded.split("train", ACTIVITY_PROMPTS)
        membership = np.eye(len(bench.task.subtasks), dtype=np.float32)[[item.subtask for item in items]]
        weights = membership / membership.sum(0)

        def shares(batch: Batch, members: list[int]) -> list[np.ndarray]:
            trace, weight = model.forward(batch, record=True, logits=False), model.tensor(weights[members])
            z, m = torch.stack(trace.z, 1), torch.stack(trace.m, 1)
            means = [torch.einsum("ps,p...->s...", weight, values) for values in (z, m, m.square())]
            return [to_host(mean) for mean in means]

        totals: list[Any] = [0, 0, 0]
        for _, found in over_trees(model, [item.prompt for item in items], shares):
            totals = [total + share for total, share in zip(totals, found, strict=True)]
        z, m, squares = totals
        return Activity(z.mean(0), m, np.sqrt(np.maximum(squares - m**2, 0)))

    return bench.cached("activity", {"prompts": ACTIVITY_PROMPTS}, Activity, compute)


def neuron_profile(bench: Workbench, component: Component, inspection: Inspection) -> pd.DataFrame:
    """The paper's Figure 1: a neuron's mean activation on each sub-task, and the logits that gives."""
    found, (layer, _, number) = activity(bench), component
    assert inspection.candidates is not None
    rows = [
        (subtask, found.m[i, layer, number], found.m_spread[i, layer, number], token, logit)
        for i, subtask in enumerate(bench.task.subtasks)
        for token, logit in zip(inspection.candidates["token"], inspection.candidates["logit"], strict=True)
    ]
    table = pd.DataFrame(rows, columns=["subtask", "activation", "spread", "token", "logit"])
    return table.assign(logit=table["logit"] * table["activation"])
