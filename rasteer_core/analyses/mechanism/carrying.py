"""What each head carries: the separation that is lost when it is mean-ablated at the last token."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from rasteer_core.analyses.common.parts import by_component
from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.mechanism import passes
from rasteer_core.analyses.mechanism.contrasts import Answers, contrasts_of
from rasteer_core.analyses.mechanism.separation import separation_and_prior
from rasteer_core.analyses.mechanism.survey import survey_settings
from rasteer_core.components import Component
from rasteer_core.engine import lazy
from rasteer_core.engine.progress import stage, steps
from rasteer_core.intervention import Intervention

# Prompts of each answer, and how many of each pair's largest estimates are confirmed.
_PROMPTS = 32
_CONFIRMED = 4


@dataclass(frozen=True, eq=False)
class Carrying(Result):
    estimates: Float[np.ndarray, "pair layer head"]
    # By head, what real forwards gave for each pair; and the separation on these prompts with no head held.
    real: dict[str, list[float]]
    separation: list[float]
    prompts: int


def carrying(setup: Setup, intervention: Intervention, answers: Answers | None, also: Sequence[str]) -> Query[Carrying]:
    """What every head carries, by one backward pass; and by real forwards for the largest and for these."""

    def run() -> Carrying:
        runner = setup.runner
        groups = [group[:_PROMPTS] for group in contrasts_of(setup, answers).groups["train"]]
        sequences = list(dict.fromkeys(each.sequence for group in groups for each in group))

        def holding(name: str) -> np.ndarray:
            margins = passes.contrasting.margins(runner, groups, intervention, Component.parse(name), means.of(0))
            return np.array([values.mean() for values in margins])

        with stage("Holding heads at their means", 2) as progress:
            means = lazy.means.mean_activations(runner, sequences, intervention=intervention)
            whole, lost = passes.contrasting.lost_at_mean(runner, groups, intervention, means.z[0])
            estimates = _separations(lost)
            progress.advance(1)
            largest = [
                name for pair in estimates for name in by_component(pair, "head").nlargest(_CONFIRMED, "value")["name"]
            ]
            names = sorted({*largest, *also}, key=Component.parse)
            real = {name: _separations(whole - holding(name)).tolist() for name in steps("confirming", names)}
        return Carrying(estimates, real, _separations(whole).tolist(), min(map(len, groups)))

    # A digest of the settings that choose the prompts. It has no version, so it stays when the survey gains one.
    pairs = setup.key("survey", survey_settings(setup, intervention, answers))
    return setup.query("carrying", {"survey": pairs, "also": list(also), "prompts": _PROMPTS}, Carrying, run)


def _separations(margins: Float[np.ndarray, "group ..."]) -> Float[np.ndarray, "pair ..."]:
    return separation_and_prior(np.stack([margins[0::2], margins[1::2]]))[0]
