"""Taking a set of components out of the model. The circuit baseline and `ablate` both do it this way.

1. A removed component's activation is replaced: by zero, by its value on the row's counterfactual, or by its mean
   over training prompts.
2. There are three means: at the first token, at the prompt's last, and between them. Many heads act at the last
   token alone, so one mean for all positions would be far from what they give at any.
   Where one position is named, the mean is that position's.
3. To keep only a set of heads is to remove all the other heads. The MLPs stay.
"""

from collections.abc import Collection

import numpy as np
from jaxtyping import Float

from rasteer_core.components import Component, Shape
from rasteer_core.replacement import at, onwards

MEAN = "mean"
ZERO = "zero"
COUNTERFACTUAL = "counterfactual"
REPLACEMENTS = (MEAN, ZERO, COUNTERFACTUAL)
EVERY_POSITION = "all"
LAST = "last"
# One of those two, or a position. BOS is 0, and a negative one counts from the prompt's end.
Where = str | int


def stretches(length: int, where: Where = EVERY_POSITION) -> list[range]:
    """Step 2: the positions that each mean is for, in a prompt of this length. An answer's tokens count as the last."""
    last = length - 1
    if where == EVERY_POSITION:
        return [range(min(1, last)), range(1, last), onwards(last)]
    position = last if where == LAST else range(length)[int(where)]
    return [onwards(last) if position == last else at(position)]


def has_position(length: int, where: Where) -> bool:
    return isinstance(where, str) or -length <= where < length


def stretch_membership(length: int, where: Where = EVERY_POSITION) -> Float[np.ndarray, "position stretch"]:
    spans = stretches(length, where)
    return np.array([[position in span for span in spans] for position in range(length)], float)


def other_heads(shape: Shape, kept: Collection[Component]) -> list[Component]:
    """Step 3."""
    return [head for head in shape.all_heads() if head not in kept]
