"""Is it there to be read, and does the model's output read it? (ours)

1. A *probe* is a multinomial logistic regression from the residual stream at the last token, normed and standardised,
   to the row's class: its answer, or its level of a factor. There is one for each layer.
2. It is fitted on train with the classes weighted equally. Its ridge, and the best layer, are chosen on dev.
3. Its accuracy is the mean over the classes on test, so chance is one in the number of classes.
4. It stands beside the same probe on an untrained copy, a probe on the prompt's length alone, the model's own output
   among the candidates, and that output reweighted by a probe on the candidates' logits.
5. The finding comes from paired tests at 5%.

A probe shows what can be read. It does not show what the model uses.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from rasteer_core.method.intervals import Z, wilson

CONFOUNDED = "confounded"
NOT_READABLE = "not readable"
READ_BADLY = "read badly"
READ_WELL = "read well"


def class_weights(classes: Int[np.ndarray, " row"]) -> Float[np.ndarray, " row"]:
    """They sum to 1, and to the same within each class."""
    counts = np.bincount(classes)
    return 1 / (counts[classes] * len(counts))


class Score(NamedTuple):
    """Which rows of a split one reader got right."""

    right: Bool[np.ndarray, " row"]
    classes: Int[np.ndarray, " row"]

    @property
    def by_class(self) -> Float[np.ndarray, " class"]:
        return np.bincount(self.classes, self.right) / np.bincount(self.classes)

    @property
    def accuracy(self) -> float:
        return float(self.by_class.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, for as many equal rows as would be equally sure. A rare class widens it."""
        return wilson(self.accuracy, round(1 / (class_weights(self.classes) ** 2).sum()))

    @property
    def beats_chance(self) -> bool:
        return self.interval[0] > 1 / len(self.by_class)

    def beats(self, other: "Score") -> bool:
        """McNemar's test with its continuity correction, and with each row at its class's weight."""
        gains = class_weights(self.classes) * (self.right.astype(int) - other.right)
        return bool(gains.sum() - np.abs(gains).max() > Z * np.linalg.norm(gains))


def finding_of(best: Score, controls: Sequence[Score], output: Score) -> str:
    """Step 5. The controls are length alone and the untrained copy."""
    if any(control.beats_chance and not best.beats(control) for control in controls):
        return CONFOUNDED
    if not best.beats_chance:
        return NOT_READABLE
    return READ_BADLY if best.beats(output) else READ_WELL
