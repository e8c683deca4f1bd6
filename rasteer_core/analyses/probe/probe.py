"""Probes: from which layer the answer, or any factor, can be read, and whether the model's output reads it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.common.query import Derivation, derived
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.probe.figures import accuracy_by_layer
from rasteer_core.analyses.probe.finding import CONFOUNDED, NOT_READABLE, READ_WELL, Score, finding_of
from rasteer_core.analyses.probe.readings import LENGTH, OUTPUT, REWEIGHTED, Readings, readings
from rasteer_core.errors import OutOfMemoryError, require_choice
from rasteer_core.tasks.levels import factors_of
from rasteer_core.text.labels import listed

UNTRAINED = "untrained"
_NO_ROOM = "A second copy of the model does not fit in memory, so the probes on an untrained copy are left out."


@dataclass(frozen=True, eq=False, repr=False)
class Probe(Displayed):
    """A linear probe on each layer, beside its controls. Every accuracy is a mean over the classes on test rows.

    Attributes:
        table: For each `layer`, the `accuracy` after it with a 95% interval, and that of an `untrained` copy.
        layer: The best layer, chosen on dev.
        output, reweighted, length: The accuracy of the model's own output among the candidates, of a probe on the
            candidates' logits, and of a probe on the prompt's length in characters.
        by_class: For each class, the accuracy of the best layer and of each control.
        finding: "confounded", "not readable", "read badly" or "read well".

    >>> list(Study(task="counting").probe().table)
    ['layer', 'accuracy', 'low', 'high', 'untrained']
    """

    trained: Readings
    untrained: Readings | None
    by: str | None

    @property
    def provenance(self) -> dict[str, Any]:
        settings = self.trained.provenance["settings"] | {"untrained": self.untrained is not None}
        return self.trained.provenance | {"settings": settings}

    @cached_property
    def controls(self) -> dict[str, Score]:
        scores = {name: self.trained.score(right) for name, right in self.trained.controls.items()}
        return scores | ({UNTRAINED: self.untrained.best} if self.untrained else {})

    @property
    def layer(self) -> int:
        return self.trained.best_layer

    @property
    def output(self) -> float:
        return self.controls[OUTPUT].accuracy

    @property
    def reweighted(self) -> float:
        return self.controls[REWEIGHTED].accuracy

    @property
    def length(self) -> float:
        return self.controls[LENGTH].accuracy

    @property
    def finding(self) -> str:
        simpler = [self.controls[name] for name in (LENGTH, UNTRAINED) if name in self.controls]
        return finding_of(self.trained.best, simpler, self.controls[OUTPUT])

    @property
    def table(self) -> pd.DataFrame:
        scores = map(self.trained.score, self.trained.layers)
        rows = [(layer, score.accuracy, *score.interval) for layer, score in enumerate(scores)]
        copy = self.untrained
        untrained = [copy.score(right).accuracy for right in copy.layers] if copy else float("nan")
        return pd.DataFrame(rows, columns=["layer", "accuracy", "low", "high"]).assign(untrained=untrained)

    @property
    def by_class(self) -> pd.DataFrame:
        scores = {"accuracy": self.trained.best} | self.controls
        return pd.DataFrame({"class": self.trained.names} | {name: score.by_class for name, score in scores.items()})

    @property
    def sentence(self) -> str:
        """It says what can be read, and never what the model uses."""
        subject = self.by or "the answer"
        best = self.trained.best
        if self.finding == NOT_READABLE:
            return (
                f"These prompts do not show that a linear probe can read {subject}: after its best layer, "
                f"{self.layer}, it is {best.accuracy:.0%} right, where chance is {1 / len(best.by_class):.0%}."
            )
        reads = f"After layer {self.layer}, a linear probe reads {subject} with {best.accuracy:.0%} accuracy"
        if self.finding == CONFOUNDED:
            names = {LENGTH: "the prompt's length alone", UNTRAINED: "an untrained copy"}
            rivals = [
                f"{names[name]} ({score.accuracy:.0%})"
                for name, score in self.controls.items()
                if name in names and score.beats_chance and not best.beats(score)
            ]
            return f"{reads}, but does not beat {' or '.join(rivals)}. So this does not show that it was learned."
        if not self.trained.is_asked:
            return f"{reads}. The model's output shows it with {self.output:.0%}, but the task does not ask for it."
        if self.finding == READ_WELL:
            return f"{reads}, which is not clearly more than the model's own output has: {self.output:.0%}."
        return f"{reads}, where the model's own output has {self.output:.0%}. It is there, and is read out badly."

    @property
    def notes(self) -> list[str]:
        return self.trained.notes + ([] if self.untrained else [_NO_ROOM])

    def procedure(self) -> str:
        train, dev, test = self.trained.sizes
        controls = ["the same probes on a randomly initialised copy of the network"] if self.untrained else []
        controls += ["a probe on the prompt's length in characters", "the model's own choice among the candidates"]
        return (
            "After each layer, we fitted a multinomial logistic regression from the normed and standardised residual "
            f"stream at the last token to {self.by or 'the answer'} ({len(self.trained.names)} classes, weighted "
            f"equally), on {train} training prompts. Its ridge penalty and the best layer were chosen on {dev} dev "
            f"prompts. Accuracy is the mean over classes on {test} test prompts, with a 95% Wilson interval. The "
            f"controls were {listed([*controls, 'a probe on their logits'])}. Accuracies were compared "
            "by McNemar's test at 5%."
        )

    def summary(self) -> tuple[str, pd.DataFrame]:
        scores = {f"layer {self.layer}": self.trained.best} | self.controls
        rows = [(name, score.accuracy, *score.interval) for name, score in scores.items()]
        return self.sentence, pd.DataFrame(rows, columns=["read from", "accuracy", "low", "high"])

    def charts(self) -> Charts:
        levels = {name: self.controls[name].accuracy for name in (OUTPUT, REWEIGHTED, LENGTH)}
        levels["chance"] = 1 / len(self.trained.names)
        untrained = self.untrained.best.accuracy if self.untrained else float("nan")
        return {"layers": lambda: accuracy_by_layer(self.table, self.layer, levels, untrained, self.by or "the answer")}


@derived
def probe(setup: Setup, by: str | None = None) -> Derivation[Probe]:
    if by is not None:
        require_choice("The factor", by, factors_of(setup.task))
    trained = yield from readings(setup, by)
    try:
        untrained = yield from setup.if_possible(readings(setup, by, untrained=True))
    except OutOfMemoryError:  # the result says so, and nothing is stored, so it is tried again next time
        untrained = None
    return Probe(trained, untrained, by)
