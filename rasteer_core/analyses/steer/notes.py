"""The notes that go with a result: on the file as it is now, the model's advice on its spaces, and the result's own."""

from collections.abc import Sequence

from rasteer_core.analyses.common.query import Derivation, derived
from rasteer_core.analyses.common.setup import Setup
from rasteer_core.analyses.steer.evaluation import outcomes
from rasteer_core.errors import RasteerError
from rasteer_core.intervention import UNSTEERED
from rasteer_core.tasks.notes import current_notes
from rasteer_core.tasks.spacing import spacing_advice, spacing_probe


@derived
def space_advice(setup: Setup) -> Derivation[list[str]]:
    probe = spacing_probe(setup.task)
    try:
        run = probe and (yield from setup.if_possible(outcomes(setup.on_task(probe), UNSTEERED, "train")))
    except RasteerError:  # the tokenizer cannot tell the two spellings apart
        return []
    return spacing_advice([probe.examples[row] for row in run.example], list(run.correct)) if probe and run else []


def notes_with(setup: Setup, stored: Sequence[str]) -> list[str]:
    return [*current_notes(setup.task, stored), *(space_advice(setup).stored() or [])]
