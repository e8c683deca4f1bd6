"""Where one prompt's answer is held: activation patching of each token at each layer."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float

from rasteer_core.analyses.common.setup import Result
from rasteer_core.analyses.trace.figures import patching_maps
from rasteer_core.drawing.style import Chart

SITES = ("Residual stream", "Attention", "MLP")


@dataclass(frozen=True, eq=False, repr=False)
class PatchingMap(Result):
    """The margin that is lost when one place takes its counterfactual value. The stream is patched as it enters."""

    lost: Float[np.ndarray, "site layer token"]
    # The tokens from the first that differs, and that one's position.
    tokens: list[str]
    start: int
    # The margin that is lost on the counterfactual itself.
    effect: float

    @property
    def table(self) -> pd.DataFrame:
        rows = [
            (SITES[site], layer, self.start + place, self.tokens[place], float(lost))
            for (site, layer, place), lost in np.ndenumerate(self.lost)
        ]
        return pd.DataFrame(rows, columns=["site", "layer", "position", "token", "lost"])

    @property
    def sentence(self) -> str:
        is_carried = self.lost[0, :, -1] * np.sign(self.effect) > abs(self.effect) / 2
        if not is_carried[-1]:
            return "The last token holds no more than half of the effect as it enters the last layer."
        layer = max(np.flatnonzero(~is_carried), default=-1) + 1
        return f"From layer {layer} up, the last token holds over half of the effect."

    def chart(self) -> Chart:
        return patching_maps(dict(zip(SITES, self.lost, strict=True)), self.tokens, self.table)
