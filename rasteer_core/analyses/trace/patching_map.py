"""Where one prompt's answer travels: real patching of each token at each layer."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.question import Ask, encode_ask
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.trace import passes
from rasteer_core.analyses.trace.figures import patching_maps
from rasteer_core.engine import lazy
from rasteer_core.errors import RasteerError
from rasteer_core.method.effects import tells_apart
from rasteer_core.method.row import Row, can_be_told_apart
from rasteer_core.tasks.brackets import expected_closers, read_brackets
from rasteer_core.text.labels import counted, quoted

SITES = ("Residual stream", "Attention", "MLP")
# The work grows with the square of the tokens from the first that differs.
_MOST_TOKENS = 64


class Counterfactual(NamedTuple):
    # As the model is given it.
    text: str
    # It is empty where it is not known.
    answer: str
    origin: str


@dataclass(frozen=True, eq=False, repr=False)
class PatchingMap(Displayed, Result):
    """The margin that is lost when one place takes its counterfactual value. The stream is patched as it enters."""

    lost: Float[np.ndarray, "site layer token"]
    # The tokens from the first that differs, and that one's position.
    tokens: list[str]
    start: int
    counterfactual: str
    origin: str
    expected: str
    rival: str
    margin: float
    counterfactual_margin: float

    @property
    def table(self) -> pd.DataFrame:
        rows = [
            (SITES[site], layer, self.start + place, self.tokens[place], float(lost))
            for (site, layer, place), lost in np.ndenumerate(self.lost)
        ]
        return pd.DataFrame(rows, columns=["site", "layer", "position", "token", "lost"])

    @property
    def sentence(self) -> str:
        words = (
            f"The lead of {quoted(self.expected)} over {quoted(self.rival)} goes from {self.margin:+.2f} to "
            f"{self.counterfactual_margin:+.2f} on the counterfactual."
        )
        if not tells_apart(np.array([self.margin]), np.array([self.counterfactual_margin])):
            return f"{words} That is little, so the map says little. Try another counterfactual."
        is_carried = self.lost[0, :, -1] / (self.margin - self.counterfactual_margin) > 0.5
        if not is_carried[-1]:
            return f"{words} The last token holds no more than half of that change as it enters the last layer."
        layer = max(np.flatnonzero(~is_carried), default=-1) + 1
        return f"{words} From layer {layer} up, the last token holds over half of that change."

    def summary(self) -> tuple[str, pd.DataFrame]:
        return self.sentence, self.table.sort_values("lost", key=abs, ascending=False).head().round(3)

    def charts(self) -> Charts:
        return {"map": lambda: patching_maps(dict(zip(SITES, self.lost, strict=True)), self.tokens, self.table)}


def _offered(setup: Setup, prompt: str, typed: str | None) -> list[Counterfactual]:
    """What was typed, or else the row's own and then the prompt with one open bracket less, the innermost first."""
    if typed:
        return [Counterfactual(setup.typed(typed), expected_closers(typed)[0] or "", "as typed")]
    example = setup.text_task.by_prompt.get(prompt)
    offered = [Counterfactual(*example.counterfactual, "from the row")] if example and example.counterfactual else []
    due = read_brackets(prompt).closers
    for place in reversed([place for place, character in enumerate(prompt) if character == "("][-_MOST_TOKENS:]):
        text = f"{prompt[:place]}+{prompt[place + 1 :]}"
        after = read_brackets(text)
        is_open = not read_brackets(prompt[place + 1 :]).strays
        if is_open and len(after.closers) == len(due) - 1:
            offered.append(Counterfactual(setup.typed(text), after.closers, "one open ( became +"))
    return offered


def _paired_row(setup: Setup, row: Row, counterfactual: Counterfactual) -> Row:
    """Unless the row has a rival, that is the counterfactual's answer: it is what patching moves to."""
    row = replace(row, counterfactual=setup.tokenizer.encode(counterfactual.text, bos=setup.bos))
    if row.wrong or row.rival or not row.right or not counterfactual.answer:
        return row
    rival = setup.tokenizer.answer(counterfactual.text, counterfactual.answer)[0]
    return replace(row, rival=rival) if can_be_told_apart(row.right, (rival,)) else row


def _measure(setup: Setup, ask: Ask, typed: str | None) -> PatchingMap:
    row = encode_ask(setup, ask).row
    offered = {other: _paired_row(setup, row, other) for other in _offered(setup, ask.prompt, typed)}
    lengths = {other: len(paired.counterfactual or ()) for other, paired in offered.items()}
    usable = [
        other for other in offered if lengths[other] == len(row.prompt) and offered[other].counterfactual != row.prompt
    ]
    if not usable:
        cause = "This prompt has no counterfactual in the task, and no open ( that can become +."
        if typed:
            (length,) = lengths.values()
            is_same = length == len(row.prompt)
            cause = f"The counterfactual {'is the prompt itself' if is_same else 'has ' + counted(length, 'token')}."
        raise RasteerError(f"{cause} Type one that differs from the prompt and has its {len(row.prompt):,} tokens.")
    pairs, margins = lazy.pairing.pair_up(setup.runner, [offered[other] for other in usable])
    # The first that lowers the margin enough, if any does.
    is_telling = [clean > other and tells_apart(clean, other) for clean, other in margins.T]
    chosen = int(np.argmax(is_telling))
    pair = pairs[chosen]
    if len(pair.clean) - pair.shared > _MOST_TOKENS:
        raise RasteerError(
            f"The counterfactual differs from the prompt {len(pair.clean) - pair.shared:,} tokens before its end, and "
            f"the map takes at most {_MOST_TOKENS}. Type one that differs later."
        )
    expected, rival = setup.tokenizer.texts([pair.deciding.expected, pair.deciding.rival])
    return PatchingMap(
        lost=passes.mapping.patch_each_place(setup.runner, pair),
        tokens=setup.tokenizer.texts(list(pair.clean))[pair.shared :],
        start=pair.shared,
        counterfactual=usable[chosen].text,
        origin=usable[chosen].origin,
        expected=expected,
        rival=rival,
        margin=float(margins[0, chosen]),
        counterfactual_margin=float(margins[1, chosen]),
    )


def patching_map(setup: Setup, ask: Ask, typed: str | None = None) -> Query[PatchingMap]:
    settings = ask.settings(counterfactual=typed or None, **setup.task.patching_settings)
    return setup.query("patching-map", settings, PatchingMap, lambda: _measure(setup, ask, typed))
