"""The routes of one prompt, and what they say."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.parts import Charts, by_component
from rasteer_core.analyses.common.setup import Result
from rasteer_core.analyses.trace import figures
from rasteer_core.analyses.trace.arcs import WIDTH, Arc, Scene, draw
from rasteer_core.analyses.trace.counterfactuals import BRACKET, LEAST_CHANGE
from rasteer_core.analyses.trace.glyphs import Drawing
from rasteer_core.analyses.trace.patching_map import PatchingMap
from rasteer_core.analyses.trace.scores import CONFIRMED, RANDOM_DRAWS, STEPS, Route
from rasteer_core.errors import RasteerError
from rasteer_core.intervention import steers
from rasteer_core.method.judge import Decision
from rasteer_core.method.pair import Pair
from rasteer_core.text.labels import counted, listed, quoted, short_name

MOST_ARCS = 32
# A figure opens with the fewest of these many arcs that keep this share of the effect.
_FEW_ARCS = (4, 5, 6, 8)
_ENOUGH = 0.8
# Of the counterfactual's effect: under this share, the last token hardly reads the changed tokens itself.
_HARDLY = 0.2
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")


@dataclass(frozen=True, eq=False, repr=False)
class Answer(Result):
    """What the model says with some routes blocked, or with none."""

    # As "11:13", or as "9" for a hidden token.
    blocks: list[str]
    margin: float
    said: str
    # By text: those of the expected token, the rival and the one that is said.
    probabilities: dict[str, float]


@dataclass(frozen=True, eq=False, repr=False)
class Routes(Displayed, Result):
    """The routes between a prompt's tokens. `scores.py` has the method. Positions count from 0, which may be BOS.

    >>> list(study.trace("print(str(42").table)[:3]
    ['source', 'destination', 'score']
    """

    # Both go up to the deciding token.
    tokens: list[str]
    counterfactual_tokens: list[str]
    token_ids: list[int]
    counterfactual_ids: list[int]
    counterfactual: str
    origin: str
    # The positions of the brackets that could be changed.
    brackets: list[int]
    expected: str
    rival: str
    expected_id: int
    rival_id: int
    margin: float
    counterfactual_margin: float
    # The margin that is really lost when every route is cut, and when those from the changed tokens to the last are.
    through_routes: float
    direct: float
    # Every route that can differ, the largest first: source, destination, score, values, pattern, real and layer.
    table: pd.DataFrame
    # For the first of them, by values and by pattern.
    by_head: Float[np.ndarray, "route 2 layer head"]
    # routes, faithfulness, attention and random. The last three are NaN where the routes carry next to nothing.
    curve: pd.DataFrame
    warnings: list[str]
    # `Study.trace` adds these.
    map: PatchingMap | None = None
    blocked: Answer | None = None

    @property
    def pair(self) -> Pair:
        deciding = Decision((), self.expected_id, self.rival_id, self.margin)
        return Pair(tuple(self.token_ids), tuple(self.counterfactual_ids), deciding)

    @property
    def changed(self) -> list[int]:
        return np.flatnonzero(np.not_equal(self.token_ids, self.counterfactual_ids)).tolist()

    @property
    def effect(self) -> float:
        return self.margin - self.counterfactual_margin

    @property
    def is_ignored(self) -> bool:
        return abs(self.effect) < LEAST_CHANGE

    @property
    def blocked_margin(self) -> float | None:
        return self.blocked.margin if self.blocked else None

    @property
    def few(self) -> int:
        """How many arcs a figure opens with. Where there is no effect to keep, it is the fewest."""
        enough = self.curve["routes"][self.curve["faithfulness"].fillna(1).round(2) >= _ENOUGH].tolist()
        return min(len(self.table), next((size for size in _FEW_ARCS if size in enough), _FEW_ARCS[-1]))

    def largest(self, count: int = MOST_ARCS) -> list[Route]:
        return [Route(*ends) for ends in self.table[["source", "destination"]].head(count).to_numpy().tolist()]

    def heads(self, source: int, destination: int) -> pd.DataFrame:
        """A route's score by head, the largest in size first, and its parts by values and by pattern."""
        routes = self.largest(len(self.by_head))
        if (source, destination) not in routes:
            raise RasteerError(f"Heads are kept for the {len(routes)} largest routes, and not {source}:{destination}.")
        values, pattern = self.by_head[routes.index(Route(source, destination))]
        table = by_component(values + pattern, "head").rename(columns={"value": "score"})
        table = table.assign(values=values.ravel().astype(float), pattern=pattern.ravel().astype(float))
        return table.sort_values("score", key=abs, ascending=False, kind="stable", ignore_index=True)

    def leading_heads(self, source: int, destination: int) -> list[str]:
        """At most two heads that give over half of the route's score, or none if it is spread."""
        heads = self.heads(source, destination)
        shares = (heads.set_index("name")["score"] / heads["score"].sum()).nlargest(2)
        # Where heads cancel, a share of the little that is left says nothing.
        is_leading = shares.sum() > 0.5 and abs(heads["score"].sum()) > 0.2 * heads["score"].abs().sum()
        return list(shares.index[shares > shares.max() / 3]) if is_leading else []

    def name(self, position: int) -> str:
        """For a sentence, as in: the second «(»."""
        token = self.tokens[position]
        before = self.tokens[:position].count(token)
        if self.tokens.count(token) == 1:
            return quoted(token)
        if before < len(_ORDINALS):
            return f"the {_ORDINALS[before]} {quoted(token)}"
        return f"the {quoted(token)} at {position}"

    @property
    def _changed_name(self) -> str:
        changed = self.changed
        return self.name(changed[0]) if len(changed) == 1 or self.origin == BRACKET else "the changed tokens"

    @property
    def contrast(self) -> str:
        """What was changed, and what that does."""
        first, *others = self.changed
        change = f"{self.name(first)} to {quoted(self.counterfactual_tokens[first])}"
        change += f", and {counted(len(others), 'token')} more," if others else ""
        return (
            f"Changing {change} takes the margin of {quoted(self.expected)} over {quoted(self.rival)} from "
            f"{self.margin:+.2f} to {self.counterfactual_margin:+.2f}."
        )

    @property
    def sentence(self) -> str:
        """Where the last token gets its answer, and whether it reads the changed token itself."""
        if self.is_ignored:
            return f"Here the model ignores {self._changed_name}: the change barely moves its answer."
        last = len(self.tokens) - 1
        favoured = quoted(self.expected if self.effect > 0 else self.rival)
        evidence = favoured if self.effect * self.margin > 0 else f"its push towards {favoured}"
        arriving = self.table[self.table["destination"] == last].set_index("source")["score"] * np.sign(self.effect)
        if last in self.changed and (self.through_routes / self.effect < 0.5 or arriving.idxmax() == last):
            return f"The last token is itself changed, and gets {evidence} mostly from itself."
        arriving = arriving.drop(last)
        source = int(arriving.idxmax())
        is_main = arriving.max() > arriving.clip(lower=0).sum() / 2
        whence = f"{'mostly from' if is_main else 'from several tokens, led by'} {self.name(source)}"
        if self.changed == [last]:
            return f"The last token is itself the changed one, and gets {evidence} {whence}."
        if source in self.changed:
            return f"The last token gets {evidence} {whence}: it reads that changed token directly."
        share = self.direct / self.effect
        reads = "hardly reads" if abs(share) < _HARDLY else "also reads"
        against = ", to the opposite effect" if share <= -_HARDLY else ""
        return f"The last token gets {evidence} {whence}, and {reads} {self._changed_name} directly{against}."

    def kept(self, count: int) -> str:
        """What the largest routes keep. `count` is one of the curve's sizes."""
        share = self.curve.set_index("routes")["faithfulness"][count]
        some = f"{count:,} of {counted(len(self.table), 'route')}"
        return some if np.isnan(share) else f"{some} keep{'s' * (count == 1)} {round(100 * share)}% of the effect"

    def drawing(self, count: int | None = None, blocks: Sequence[str] = (), width: int = WIDTH) -> Drawing:
        """The arcs over the tokens. Its `.svg` suits any page, and `figures.arcs` makes a figure of it."""
        arcs = [Arc(*row) for row in self.table.head(MOST_ARCS)[list(Arc._fields)].itertuples(index=False)]
        is_steered = steers(self.provenance.get("settings", {}))
        scene = Scene(
            tokens=self.tokens,
            changed={position: self.counterfactual_tokens[position] for position in self.changed},
            brackets=self.brackets,
            arcs=arcs,
            # Noise is not blown up to look like a finding.
            reach=max(abs(arcs[0].score), 2 * LEAST_CHANGE),
            heads=listed(self.leading_heads(*self.largest()[0])),
            layers=self.by_head.shape[2],
            expected=self.expected,
            rival=self.rival,
            subject=f"{short_name(self.provenance.get('model', ''))}, {'steered' if is_steered else 'unsteered'}",
            blocks=list(map(Route.parse, blocks or (self.blocked.blocks if self.blocked else []))),
        )
        return draw(scene, count or self.few, width)

    def summary(self) -> tuple[str, pd.DataFrame]:
        return f"{self.contrast} {self.sentence}", self.named(self.few).round(2)

    def named(self, count: int) -> pd.DataFrame:
        """The largest routes, with their tokens."""
        table = self.table.head(count).copy()
        for place, (end, column) in enumerate((("source", "from"), ("destination", "to"))):
            table.insert(2 * place + 1, column, [self.tokens[position] for position in table[end]])
        return table

    def charts(self) -> Charts:
        charts: Charts = {
            "routes": lambda: figures.arcs(self.drawing(), self.named(self.few)),
            "faithfulness": lambda: figures.faithfulness(self.curve),
        }
        return charts | ({"map": self.map.chart} if self.map else {})

    def procedure(self) -> str:
        blocks = (
            f" We then masked these attention scores in every head: {listed(self.blocked.blocks)}."
            if self.blocked
            else ""
        )
        return (
            f"On one prompt, and a counterfactual that differs in {counted(len(self.changed), 'token')}, we measured "
            f"the logit difference of {self.expected!r} over {self.rival!r}. We scored each of the "
            f"{len(self.table):,} routes from one token to another, as the sum over heads of its attention weight "
            f"times its value, by attribution patching with {STEPS} steps of integrated gradients. We confirmed the "
            f"largest {min(CONFIRMED, len(self.table))} by activation patching. Faithfulness is the share of the "
            "effect that the largest routes restore when all others are patched, beside routes chosen by attention "
            f"and the mean of {RANDOM_DRAWS} random draws.{blocks}"
        )
