"""Mean activations on each sub-task, and the paper's Figure 1 for one neuron."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float

from rasteer_core.analyses.common.query import Derivation, Query, derived
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.components import Component
from rasteer_core.engine import lazy

ACTIVITY_PROMPTS = 50


@dataclass(frozen=True, eq=False)
class Activity(Result):
    """Means at the last position, over a sample of the training prompts of each sub-task."""

    z: Float[np.ndarray, "layer head d_head"]
    m: Float[np.ndarray, "subtask layer neuron"]
    m_spread: Float[np.ndarray, "subtask layer neuron"]


def activity(setup: Setup) -> Query[Activity]:
    def run() -> Activity:
        rows = setup.encoded.split("train", ACTIVITY_PROMPTS)
        membership = np.eye(len(setup.task.subtasks))[[[row.subtask] for row in rows]]
        means = lazy.means.mean_activations(setup.runner, [row.prompt for row in rows], list(membership))
        return Activity(means.z.mean(0), means.m, np.sqrt(np.maximum(means.m_squared - means.m**2, 0)))

    return setup.query("activity", {"prompts": ACTIVITY_PROMPTS}, Activity, run)


@derived
def neuron_profile(setup: Setup, component: Component, candidates: pd.DataFrame) -> Derivation[pd.DataFrame]:
    """The paper's Figure 1: a neuron's mean activation on each sub-task, and the logits that gives."""
    means = yield from activity(setup)
    layer, _, number = component
    rows = [
        (subtask, means.m[i, layer, number], means.m_spread[i, layer, number], token, logit)
        for i, subtask in enumerate(setup.task.subtasks)
        for token, logit in zip(candidates["token"], candidates["logit"], strict=True)
    ]
    table = pd.DataFrame(rows, columns=["subtask", "activation", "spread", "token", "logit"])
    return table.assign(logit=table["logit"] * table["activation"])
