"""Testing the paper's claim on one prompt, by intervention (ours).

1. If `judge` finds the model right, the verdict is *right*.
2. Otherwise climb the ladder: turn up the best of the heads that the scan found reliable. They were chosen over the
   whole task, without this prompt or its answer.
3. If a rung makes the model right, those heads were *overshadowed*, and the first such rung is the rescue. If none
   does, there is *no reliable support*.
4. The culprits are the fewest heads of most negative sensitivity that make the model clearly right when they are
   halved. They are chosen knowing the answer, so they play no part in the verdict.
"""

import numpy as np
from jaxtyping import Float

from rasteer_core.components import head_names

OVERSHADOWED = "overshadowed"
UNSUPPORTED = "no reliable support"
# Each rung is a top-k and a scale.
LADDER = ((5, 1.5), (5, 2.0), (20, 1.5), (20, 2.0), (60, 1.5))
CULPRIT_COUNTS = (1, 2, 3, 5, 8)
CULPRIT_SCALE = 0.5
CULPRIT_MARGIN = 0.1


def rungs_for(reliable_heads: int) -> list[tuple[int, float]]:
    """The ladder with each k cut to the number of reliable heads. Rungs that become equal are run once."""
    return list(dict.fromkeys((min(k, reliable_heads), scale) for k, scale in LADDER if reliable_heads))


def suspects(sensitivity: Float[np.ndarray, "layer head"]) -> list[list[str]]:
    """The growing sets of heads that step 4 tries."""
    names = head_names(*sensitivity.shape)
    order = np.argsort(sensitivity, axis=None, kind="stable")
    against = [names[place] for place in order if sensitivity.flat[place] < 0]
    return [against[:count] for count in CULPRIT_COUNTS if count <= len(against)]
