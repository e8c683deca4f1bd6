"""The forwards of the circuit baseline. A row's wrong answer here is its counterfactual's right one."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from rasteer_core.components import Component
from rasteer_core.engine.forward import read_logits
from rasteer_core.engine.runner import Runner
from rasteer_core.intervention import UNSTEERED
from rasteer_core.method.judge import log_sum_exp
from rasteer_core.method.pair import patch
from rasteer_core.method.patching import normalised_logit, patching_effect
from rasteer_core.method.row import Row, shared_start
from rasteer_core.replacement import at


def head_effects(runner: Runner, row: Row, *, each_position: bool) -> Float[np.ndarray, " head"]:
    """Each head's effect when patched at all positions at once, or its largest at any one position."""
    source = row.counterfactual or ()
    heads = runner.model.shape.all_heads()
    # Before the first token that differs, the counterfactual's values are the clean ones.
    differing = range(len(shared_start(row.prompt, source)), len(source))
    spans = list(map(at, differing)) if each_position else [None]
    patches = [UNSTEERED.replacing(patch([head], row.prompt, source, span)) for head in heads for span in spans]
    answers = [row.right[0][0], row.wrong[0][0]]
    requests = [(row.prompt, intervention) for intervention in (UNSTEERED, *patches)]
    clean, *patched = read_logits(runner, requests, lambda _, logits: logits[answers] - log_sum_exp(logits))
    return patching_effect(clean, np.array(patched)).reshape(len(heads), -1).max(-1)


def normalised_logits(runner: Runner, row: Row, outside: Sequence[Sequence[Component]]) -> list[float]:
    """The answer's logit over the highest, with the heads outside each circuit at counterfactual values."""
    patches = [patch(heads, row.prompt, row.counterfactual or ()) for heads in outside]
    requests = [(row.prompt, UNSTEERED.replacing(each)) for each in patches]
    return read_logits(runner, requests, lambda _, logits: normalised_logit(logits, row.right[0][0]))
