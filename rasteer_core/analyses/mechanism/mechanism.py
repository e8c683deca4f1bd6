"""The mechanism: what the model knows, which heads carry it, and what outweighs them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.parts import by_component
from rasteer_core.analyses.common.query import Derivation, Query, derived
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.mechanism import passes
from rasteer_core.analyses.mechanism import tuning_words as tuning_view
from rasteer_core.analyses.mechanism import words as view
from rasteer_core.analyses.mechanism.contrasts import Answers, contrasts_of
from rasteer_core.analyses.mechanism.separation import OUTWEIGHED, AnswerPair, separation_and_prior
from rasteer_core.analyses.mechanism.survey import Survey, survey
from rasteer_core.analyses.scan.ranking import Ranking
from rasteer_core.components import Component
from rasteer_core.engine.progress import stage, steps
from rasteer_core.errors import OutOfMemoryError
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.replacement import Constant

REST = "embedding and biases"
# Prompts of each answer for what heads carry, and how many of each pair's largest estimates are confirmed.
_CARRYING_PROMPTS, _CONFIRMED = 32, 4
_PAPERS_HEADS = 5


@dataclass(frozen=True, eq=False)
class Carrying(Result):
    estimates: Float[np.ndarray, "pair layer head"]
    # By head, what real forwards gave for each pair; and the separation on these prompts with no head held.
    real: dict[str, list[float]]
    separation: list[float]
    prompts: int


@dataclass(frozen=True, eq=False, repr=False)
class Mechanism(Displayed):
    """How much of the margin between two answers follows the prompt (separation), and how much does not (prior).

    Attributes:
        table: A row for each pair: its separation and prior, the held-out AUC with its interval, accuracy with and
            without the prior, and the finding.
        parts: For each pair, every head, each MLP and the rest, with what it `does`. A head also has what it `carries`
            by estimate, and `real_carries` where real forwards confirmed that.
        neurons: For each pair, every neuron's separation and prior.
        factors: Where the answers are runs of closers or numbers, the slope of the model's answer on each factor.
        before: Under a plan, the same for the unsteered model.
        sentence: The finding for the pair that tells most.

    >>> list(study.mechanism().table)[:4]
    ['first', 'second', 'separation', 'prior']
    """

    survey: Survey
    carrying: Carrying | None = None
    # The first heads of the paper's ranking, where there is a scan.
    top_heads: Sequence[str] = ()
    before: "Mechanism | None" = None
    by: str | None = None

    sentence = property(view.sentence)
    summary = view.summary
    charts = view.charts

    @property
    def provenance(self) -> dict[str, Any]:
        survey = self.survey
        sizes = {"training_prompts": survey.training_prompts, "test_prompts": list(map(len, survey.held_out))}
        carrying = {"prompts_for_carrying": self.carrying.prompts} if self.carrying else {}
        return _provenance(survey, "mechanism", answers=survey.answers, **sizes, **carrying)

    @property
    def pairs(self) -> list[AnswerPair]:
        return self.survey.pairs

    @property
    def leading(self) -> int:
        """The first pair that is outweighed without any plan, or else the one that the model gets wrong most."""
        pairs = (self.before or self).pairs
        return min(
            range(len(pairs)),
            key=lambda number: 0 if pairs[number].finding == OUTWEIGHED else pairs[number].accuracy + 1,
        )

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.pairs)

    @property
    def factors(self) -> pd.DataFrame | None:
        return None if self.survey.slopes is None else self.survey.slopes.drop(columns="spread")

    @cached_property
    def parts(self) -> pd.DataFrame:
        return pd.concat([self.parts_of(number) for number in range(len(self.pairs))], ignore_index=True)

    @property
    def neurons(self) -> pd.DataFrame:
        tables = []
        for pair, separation, prior in zip(self.pairs, *self.survey.neurons, strict=True):
            table = by_component(separation, "neuron").rename(columns={"value": "separation"})
            tables.append(table.assign(prior=prior.ravel(), first=pair.first, second=pair.second))
        return pd.concat(tables, ignore_index=True)[["first", "second", "name", "separation", "prior"]]

    def parts_of(self, number: int) -> pd.DataFrame:
        """The rows of `parts` for one pair. Their separations sum to the model's, and so do their priors."""
        heads = self.survey.heads[:, number].astype(float)
        mlps = self.survey.neurons[:, number].sum(-1, dtype=float)
        rest = self.survey.model[:, number] - heads.sum((1, 2)) - mlps.sum(1)
        names = [*by_component(heads[0], "head")["name"], *(f"MLP{layer}" for layer in range(mlps.shape[1]))]
        separation, prior = np.column_stack([heads.reshape(2, -1), mlps, rest])
        pair = self.pairs[number]
        table = pd.DataFrame({"first": pair.first, "second": pair.second, "name": [*names, REST]})
        table = table.assign(separation=separation, prior=prior, carries=np.nan, real_carries=np.nan)
        if self.carrying:
            table.loc[: heads[0].size - 1, "carries"] = self.carrying.estimates[number].ravel().astype(float)
            table["real_carries"] = table["name"].map({name: lost[number] for name, lost in self.carrying.real.items()})
        return table.assign(does=[tuning_view.phrase(self.survey, name) for name in table["name"]])


def _provenance(surveyed: Survey, result: str, **used: Any) -> dict[str, Any]:
    """With the numbers of prompts that were used, where the survey's has only the most that may be."""
    settings = {name: value for name, value in surveyed.provenance["settings"].items() if name != "prompts"}
    return surveyed.provenance | {"result": result, "settings": settings | used}


def top_heads(ranking: Ranking | None) -> list[str]:
    return [] if ranking is None else [head.name for head in ranking.of_kind("heads")[:_PAPERS_HEADS]]


def carrying(setup: Setup, intervention: Intervention, answers: Answers | None, also: Sequence[str]) -> Query[Carrying]:
    """What every head carries, by one backward pass; and by real forwards for the largest and for these."""
    surveyed = survey(setup, intervention, answers)

    def run() -> Carrying:
        runner = setup.runner
        mean_z = surveyed.compute().mean_z
        groups = [group[:_CARRYING_PROMPTS] for group in contrasts_of(setup, answers).groups["train"]]

        def separation(held: Sequence[str]) -> np.ndarray:
            margins = passes.contrasting.margins(runner, groups, intervention, held, Constant({"head": mean_z}))
            return separation_and_prior(np.reshape([values.mean() for values in margins], (-1, 2)).T)[0]

        with stage("Holding heads at their means", 2) as progress:
            lost = passes.contrasting.lost_at_mean(runner, groups, intervention, mean_z)
            estimates = separation_and_prior(np.stack([lost[0::2], lost[1::2]]))[0]
            progress.advance(1)
            largest = [
                name for pair in estimates for name in by_component(pair, "head").nlargest(_CONFIRMED, "value")["name"]
            ]
            names = sorted({*largest, *also}, key=Component.parse)
            whole = separation([])
            real = {name: (whole - separation([name])).tolist() for name in steps("confirming", names)}
        return Carrying(estimates, real, whole.tolist(), min(map(len, groups)))

    settings = {"survey": surveyed.key, "also": list(also), "prompts": _CARRYING_PROMPTS}
    return setup.query("carrying", settings, Carrying, run)


@derived
def mechanism(
    setup: Setup,
    intervention: Intervention = UNSTEERED,
    answers: Answers | None = None,
    heads: Sequence[str] | None = None,
    by: str | None = None,
) -> Derivation[Mechanism]:
    """`heads` are the paper's top ones. With None, what heads carry is left out, and one pass gives the rest."""
    before = (yield from mechanism(setup, UNSTEERED, answers, heads, by)) if intervention else None
    surveyed = yield from survey(setup, intervention, answers)
    by = surveyed.settled(by)
    try:
        carried = None if heads is None else (yield from carrying(setup, intervention, answers, heads))
    except OutOfMemoryError:
        carried = None
    return Mechanism(surveyed, carried, heads or (), before, by)


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Displayed):
    """What one head, MLP or neuron writes over a task. It claims no cause.

    Attributes:
        phrase: What it does, in a few words.
        tuning: By the factor's `level`, its lens `logit` for each candidate `token`, with a 95% interval.
        explains: The share of those logits' variance that each factor explains.
        attends: For a head, by `level`, the `share` of its attention that goes to each `role` of token.

    >>> list(study.inspect("L1H1", by="subtask").tuning)
    ['level', 'token', 'logit', 'low', 'high']
    """

    survey: Survey
    name: str
    by: str

    sentence = property(tuning_view.sentence)
    summary = tuning_view.summary
    charts = tuning_view.charts

    @property
    def provenance(self) -> dict[str, Any]:
        prompts = int(self.survey.tuning(self.name, self.by).counts.sum())
        return _provenance(self.survey, "tuning", component=self.name, by=self.by, training_prompts=prompts)

    @property
    def phrase(self) -> str:
        return tuning_view.phrase(self.survey, self.name)

    @property
    def tuning(self) -> pd.DataFrame:
        return tuning_view.tuning_table(self.survey, self.name, self.by)

    table = tuning

    @property
    def explains(self) -> dict[str, float]:
        return {factor: self.survey.tuning(self.name, factor).explained for factor in self.survey.levels}

    @property
    def attends(self) -> pd.DataFrame | None:
        if "H" not in self.name:
            return None
        layer, _, head = Component.parse(self.name)
        shares = self.survey.curve_of(self.survey.by_level["attention"][:, :, layer, head], self.by).mean
        cells = pd.MultiIndex.from_product([self.survey.levels[self.by], self.survey.roles], names=["level", "role"])
        return pd.DataFrame({"share": shares.ravel()}, cells).reset_index()


@derived
def tuning(setup: Setup, name: str, by: str | None, intervention: Intervention = UNSTEERED) -> Derivation[Tuning]:
    surveyed = yield from survey(setup, intervention)
    return Tuning(surveyed, name, surveyed.settled(by))


def describer(setup: Setup) -> Callable[[str], str] | None:
    """What the unsteered component with a name does, once the survey is stored."""
    surveyed = survey(setup).stored()
    return None if surveyed is None else partial(tuning_view.phrase, surveyed)
