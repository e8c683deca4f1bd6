"""Taking a set of components out of the model. The circuit baseline and `ablate` both do it this way.

1. A removed component's activation is replaced: by zero, by its value on the row's counterfactual, or by its mean
   over training prompts.
2. There are three means: at the first token, at the prompt's last, and between them. Many heads act at the last
   token alone, so one mean for all positions would be far from what they give at any.
3. To keep only a set of heads is to remove all the other heads. The MLPs stay.
"""

from collections.abc import Collection

import numpy as np
from jaxtyping import Float

from rasteer_core.components import Component, Shape
from rasteer_core.replacement import onwards

MEAN = "mean"
ZERO = "zero"
COUNTERFACTUAL = "counterfactual"
REPLACEMENTS = (MEAN, ZERO, COUNTERFACTUAL)


def stretches(length: int) -> list[range]:
    """Step 2: the positions that each mean is for, in a prompt of this length. An answer's tokens count as the last."""
    last = length - 1
    return [range(min(1, last)), range(1, last), onwards(last)]


def stretch_membership(length: int) -> Float[np.ndarray, "position stretch"]:
    return np.array([[position in stretch for stretch in stretches(length)] for position in range(length)], float)


def other_heads(shape: Shape, kept: Collection[Component]) -> list[Component]:
    """Step 3."""
    return [head for head in shape.all_heads() if head not in kept]
