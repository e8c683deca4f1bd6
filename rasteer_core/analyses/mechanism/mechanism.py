"""The mechanism: what the model knows, which heads carry it, and what outweighs them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.parts import Charts, by_component, largest
from rasteer_core.analyses.common.query import Derivation, derived
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.mechanism import figures, words
from rasteer_core.analyses.mechanism.carrying import Carrying, carrying
from rasteer_core.analyses.mechanism.component_tuning import Tuning, curve_table, phrase
from rasteer_core.analyses.mechanism.contrasts import Answers
from rasteer_core.analyses.mechanism.separation import DOES_NOT_SEPARATE, OUTWEIGHED, AnswerPair
from rasteer_core.analyses.mechanism.survey import Survey, survey
from rasteer_core.analyses.scan.ranking import Ranking
from rasteer_core.components import head_names
from rasteer_core.drawing.style import Chart
from rasteer_core.intervention import UNSTEERED, Intervention

REST = "embedding and biases"
_TOP_HEADS = 5
_SHOWN_PARTS = 9
_SHOWN_CURVES = 3


@dataclass(frozen=True, eq=False, repr=False)
class Mechanism(Displayed):
    """How much of the margin between two answers follows the prompt (separation), and how much does not (prior).

    Attributes:
        table: A row for each pair: its separation and prior, the held-out AUC with its interval, accuracy with and
            without the prior, and the finding. `length_auc` is there if length alone tells the prompts apart.
        levels: For each pair and each level of the factor `by`, the same with 95% intervals, and `n` test prompts.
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
    # The heads that the scan ranks highest, where there is one.
    top_heads: Sequence[str] = ()
    before: "Mechanism | None" = None
    by: str | None = None

    @property
    def provenance(self) -> dict[str, Any]:
        survey = self.survey
        sizes = {"training_prompts": survey.training_prompts, "test_prompts": list(map(len, survey.held_out))}
        carrying = {"prompts_for_carrying": self.carrying.prompts} if self.carrying else {}
        return survey.provenance_of("mechanism", answers=survey.answers, **sizes, **carrying)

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

    @property
    def levels(self) -> pd.DataFrame | None:
        tables = [self.levels_of(number) for number in range(len(self.pairs))]
        named = {pair[:2]: table for pair, table in zip(self.pairs, tables, strict=True) if table is not None}
        return pd.concat(named, names=["first", "second"]).reset_index([0, 1]).reset_index(drop=True) if named else None

    def levels_of(self, number: int) -> pd.DataFrame | None:
        return self.survey.by_factor(number, self.survey.settled(self.by))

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
        names = [*head_names(*heads[0].shape), *(f"MLP{layer}" for layer in range(mlps.shape[1]))]
        separation, prior = np.column_stack([heads.reshape(2, -1), mlps, rest])
        pair = self.pairs[number]
        table = pd.DataFrame({"first": pair.first, "second": pair.second, "name": [*names, REST]})
        table = table.assign(separation=separation, prior=prior, carries=np.nan, real_carries=np.nan)
        if self.carrying:
            table.loc[: heads[0].size - 1, "carries"] = self.carrying.estimates[number].ravel().astype(float)
            table["real_carries"] = table["name"].map({name: lost[number] for name, lost in self.carrying.real.items()})
        return table.assign(does=[phrase(self.survey, name) for name in table["name"]])

    def carriers_of(self, number: int) -> pd.DataFrame:
        """The heads that real forwards tried, largest first. Where there is no separation, none can carry it."""
        tried = self.parts_of(number).dropna(subset="real_carries").sort_values("real_carries", ascending=False)
        return tried.head(0) if self.pairs[number].finding == DOES_NOT_SEPARATE else tried

    @property
    def sentence(self) -> str:
        return " ".join(self.sentences_of(self.leading))

    def sentences_of(self, number: int) -> list[str]:
        """The answer in short, and then what bears on it."""
        if self.before is None:
            return words.finding_sentences(self.survey, number)
        return words.plan_sentences(self.before.pairs[number], self.survey, number)

    def who(self, number: int) -> str:
        priors = [run.parts_of(number).set_index("name")["prior"] for run in self._sides.values()]
        prior = words.prior_sentence(self.pairs[number], *priors)
        if self.pairs[number].finding == DOES_NOT_SEPARATE:
            return f"No separation was shown, so no head is credited with any. {prior}"
        if self.carrying is None:
            return prior
        return f"{words.carriers_sentence(self.carriers_of(number), self.carrying.separation[number])} {prior}"

    @property
    def notes(self) -> list[str]:
        return words.notes(self.survey, self.carrying)

    def procedure(self) -> str:
        return words.procedure(self.survey, self.carrying, self.by)

    def summary(self) -> tuple[str, pd.DataFrame]:
        levels = self.levels if self.by else None
        return self.sentence, self.for_reading(self.table if levels is None else levels)

    def for_reading(self, table: pd.DataFrame) -> pd.DataFrame:
        labels = {side: table[side].map(self.survey.label) for side in ("first", "second")}
        shown = words.with_intervals(table.drop(columns="length_auc", errors="ignore")).assign(**labels)
        return shown.rename(columns={"level": f"by {self.by}"})

    def charts(self, number: int | None = None) -> Charts:
        number = self.leading if number is None else number
        draws = {"margins": self._margins, "parts": self._parts}
        if self.survey.unit or any(pair.finding != DOES_NOT_SEPARATE for pair in self.pairs):
            draws["curves"] = self._curves
        return {name: partial(draw, number) for name, draw in draws.items()}

    @property
    def _sides(self) -> dict[str, "Mechanism"]:
        return {"Unsteered": self.before, "Steered": self} if self.before else {"Unsteered": self}

    def _margins(self, number: int) -> Chart:
        answers = list(map(self.survey.label, self.pairs[number][:2]))
        kinds = [f"Prompts that need {text}" for text in answers]
        kinds = ["Prompts", "Counterfactuals"] if self.survey.is_by_counterfactual else kinds
        runs = {side: (run.pairs[number], run.survey.heaps(number)) for side, run in self._sides.items()}
        return figures.two_distributions(runs, answers, kinds)

    def _parts(self, number: int) -> Chart:
        parts = self.parts_of(number).assign(top_five=lambda table: table["name"].isin(self.top_heads))
        if self.before:
            parts = parts.join(self.before.parts_of(number)[["prior", "real_carries"]].add_suffix("_unsteered"))
        tried = parts.loc[self.carriers_of(number).index]
        is_shown = tried["top_five"] | ((~tried["top_five"]).cumsum() <= _SHOWN_PARTS - len(self.top_heads))
        writers = largest(parts, "prior", _SHOWN_PARTS).sort_values("prior")
        return figures.carriers_and_writers(
            tried[is_shown], writers, list(map(self.survey.label, self.pairs[number][:2]))
        )

    def _curves(self, number: int) -> Chart:
        """Each separated pair's best carrier, so that a head that matters for one is seen. Or else its best writer."""
        factor = self.survey.settled(self.by)
        ranked = [
            self.carriers_of(each) if self.carrying else self.parts_of(each)[:-1].nlargest(_SHOWN_CURVES, "separation")
            for each in dict.fromkeys([number, *range(len(self.pairs))])
            if self.pairs[each].finding != DOES_NOT_SEPARATE
        ]
        names = [table["name"].iloc[0] for table in ranked] + [name for table in ranked for name in table["name"]]
        tunings = [Tuning(self.survey, name, factor) for name in list(dict.fromkeys(names))[:_SHOWN_CURVES]]
        answers = {
            side: curve_table(run.survey.curve_of(moments, factor), self.survey.levels[factor], [side])
            for side, run in self._sides.items()
            if (moments := run.survey.answer_by_level) is not None
        }
        unit = "Closers expected" if self.survey.unit == "closers" else "Number expected"
        curves = {f"{each.name}: {each.phrase}": each.labelled for each in tunings}
        return figures.tuning_curves(curves, answers, factor, unit)


def top_heads(ranking: Ranking | None) -> list[str]:
    return [] if ranking is None else [head.name for head in ranking.of_kind("heads")[:_TOP_HEADS]]


@derived
def mechanism(
    setup: Setup,
    intervention: Intervention = UNSTEERED,
    answers: Answers | None = None,
    heads: Sequence[str] | None = None,
    by: str | None = None,
) -> Derivation[Mechanism]:
    """`heads` are the scan's top ones. With None, what heads carry is left out, and one pass gives the rest."""
    before = (yield from mechanism(setup, UNSTEERED, answers, heads, by)) if intervention else None
    surveyed = yield from survey(setup, intervention, answers)
    surveyed.settled(by)  # so that an unknown factor is refused
    carried = None if heads is None else (yield from setup.if_possible(carrying(setup, intervention, answers, heads)))
    return Mechanism(surveyed, carried, heads or (), before, by)
