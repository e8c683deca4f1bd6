"""What is stored: which dev and test rows each probe, and the model itself, got right."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int

from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.probe import passes
from rasteer_core.analyses.probe.finding import Score, class_weights
from rasteer_core.analyses.probe.labels import MOST_CLASSES, MOST_ROWS, Labelled, labelled_sample
from rasteer_core.engine.progress import stage
from rasteer_core.tasks.task import SPLITS

OUTPUT = "output"
REWEIGHTED = "reweighted"
LENGTH = "length"


@dataclass(frozen=True, eq=False)
class Readings(Result):
    names: list[str]
    # The rows are those of train, dev and test in turn.
    sizes: list[int]
    classes: Int[np.ndarray, " row"]
    layers: Bool[np.ndarray, "layer row"]
    # By OUTPUT, REWEIGHTED and LENGTH. An untrained copy has none.
    controls: dict[str, Bool[np.ndarray, " row"]]
    # Whether a row's answer tells its class. Otherwise even a model that is always right would not show the class.
    is_asked: bool
    notes: list[str]

    def score(self, right: Bool[np.ndarray, " row"], split: str = "test") -> Score:
        within = np.repeat(SPLITS, self.sizes) == split
        return Score(right[within], self.classes[within])

    @property
    def best_layer(self) -> int:
        """Of those that tie on dev, the last."""
        return max(reversed(range(len(self.layers))), key=lambda layer: self.score(self.layers[layer], "dev").accuracy)

    @property
    def best(self) -> Score:
        return self.score(self.layers[self.best_layer])


def readings(setup: Setup, by: str | None, *, untrained: bool = False) -> Query[Readings]:
    def run() -> Readings:
        sample = labelled_sample(setup, by)
        if untrained:
            with stage("Probing an untrained copy", 2) as progress, passes.probing.untrained_copy(setup) as runner:
                layers, _ = passes.probing.read_layers(runner, sample, [], progress)
            controls: dict[str, np.ndarray] = {}
            is_asked = False
        else:
            layers, controls, is_asked = _of_the_model(setup, sample, by)
        sizes = [int(sample.within(split).sum()) for split in SPLITS]
        return Readings(sample.names, sizes, sample.classes, layers, controls, is_asked, sample.notes)

    settings = {"by": by, "untrained": untrained, "rows": MOST_ROWS} | (setup.task.factor_settings if by else {})
    return setup.query("probe", settings, Readings, run)


def _of_the_model(setup: Setup, sample: Labelled, by: str | None) -> tuple[np.ndarray, dict[str, np.ndarray], bool]:
    runner = setup.runner
    examples = [setup.text_task.examples[row.example] for row in sample.rows]
    train = np.flatnonzero(sample.within("train"))
    tokens = {example.answer: row.right[0] for example, row in zip(examples, sample.rows, strict=True)}
    candidates = [answer for answer, _ in Counter(examples[row].answer for row in train).most_common(MOST_CLASSES)]
    with stage("Probing each layer", 2) as progress:
        layers, scores = passes.probing.read_layers(runner, sample, [tokens[text] for text in candidates], progress)
    # An answer stands for the class that it most often goes with.
    goes_with = np.array([[example.answer == text for text in candidates] for example in examples])
    membership = np.eye(len(sample.names))[sample.classes[train]] * class_weights(sample.classes[train])[:, None]
    stands_for = (membership.T @ goes_with[train]).argmax(0)
    is_asked = bool((goes_with & (stands_for == sample.classes[:, None])).any(1).all())
    said = scores.argmax(1)
    output = stands_for[said] == sample.classes
    if by is None:  # a row may have several right answers
        output = np.array([candidates[place] in example.right for place, example in zip(said, examples, strict=True)])
    lengths = np.array([[len(example.prompt)] for example in examples], dtype=float)
    fitted = {REWEIGHTED: scores, LENGTH: lengths}
    controls = {name: passes.probing.read(runner, features, sample) for name, features in fitted.items()}
    return layers, {OUTPUT: output} | controls, is_asked
