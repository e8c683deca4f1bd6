"""Why a head attends to a token, what kind of head it is, and where all the heads look on a prompt (ours).

1. The *lead* of a key is its attention score, less the mean score of the other tokens that the query sees. The first
   token is left out of that mean, since heads rest their attention there. Scores are taken before any cap.
2. With the norms' divisors held, the lead is linear in what earlier components wrote. So it splits exactly, twice: by
   who wrote the query, and by who wrote the keys. The field calls these Q-composition and K-composition.
3. A head's *type* is three mean attention weights, on the second half of some random tokens said twice: to the token
   before, to the same token's earlier place, and to the place after that (induction).
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from jaxtyping import Float

from rasteer_core.analyses.common.parts import heads_and_mlps, largest
from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.explain.explanation import explain
from rasteer_core.analyses.inspect import passes
from rasteer_core.components import Component, head_names
from rasteer_core.drawing.style import Chart, signed_bars
from rasteer_core.errors import RasteerError
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.text.labels import listed, quoted, some_of

# With fewer, a key has no other token to lead.
FEWEST_TOKENS = 3
REPEATED_TOKENS = 25
SEQUENCES = 8
TYPES = {"previous_token": "previous-token", "duplicate_token": "duplicate-token", "induction": "induction"}
# The share of its attention from which a head is said to be of a type.
TYPICAL = 0.4
_SHOWN_WRITERS = 8
# In all the small maps together. A browser draws this many at once.
_MOST_CELLS = 150_000


@dataclass(frozen=True, eq=False)
class AttentionScore(Result):
    """`query` and `key` each have a `name` and a `value` for every earlier component, and each sums to the `lead`."""

    query_position: int
    key_position: int
    query_token: str
    key_token: str
    attention: float
    lead: float
    query: pd.DataFrame
    key: pd.DataFrame

    @property
    def sentence(self) -> str:
        verb = "leads" if self.lead > 0 else "trails"
        query, key = (table.loc[(np.sign(self.lead) * table["value"]).idxmax()] for table in (self.query, self.key))
        return (
            f"Token {self.query_position}, {quoted(self.query_token)}, gives {self.attention:.0%} of its attention to "
            f"token {self.key_position}, {quoted(self.key_token)}. Apart from the first token, where heads rest, its "
            f"score {verb} the other tokens' mean by {abs(self.lead):.2f}. In the query the largest part of that is "
            f"from {query['name']} ({query['value']:+.2f}), and in the keys from {key['name']} ({key['value']:+.2f})."
        )

    def chart(self, side: str) -> Chart:
        """The largest parts of one `side`, "query" or "key", and one bar for all the others."""
        table = getattr(self, side)
        shown = largest(table, "value", _SHOWN_WRITERS).reset_index(drop=True)
        if len(shown) < len(table):
            shown.loc[len(shown)] = ("all others", self.lead - shown["value"].sum())
        return signed_bars(f"who-wrote-the-{side}", list(shown["name"]), shown, "value", "Part of the lead")


def attention_score(
    setup: Setup, head: Component, ask: Ask, active: Intervention, query: int | None = None, key: int | None = None
) -> Query[AttentionScore]:
    """By default the query is the last token, and the key is the one that it attends to most after the first."""

    def run() -> AttentionScore:
        explanation = explain(setup, ask, active).compute()
        tokens = explanation.sequence
        reader = len(tokens) - 1 if query is None else query
        if not 0 <= reader < len(tokens):
            raise RasteerError(f"There is no token {reader} to be the query. Choose from 0 to {len(tokens) - 1}.")
        window = setup.runner.model.modules.windows.get(head.layer, len(tokens))
        seen = range(max(0, reader + 1 - window), reader + 1)
        _, pattern = passes.reading.read_component(setup.runner, tokens, active, head)
        assert pattern is not None
        attention = pattern[reader]
        read = max(filter(None, seen), key=attention.__getitem__, default=0) if key is None else key
        if read not in seen:
            raise RasteerError(
                f"In {head.name}, token {reader} cannot see a token {read}. Choose a key from {seen[0]} to {reader}."
            )
        others = [position for position in seen if position not in (0, read)]
        if not others:
            raise RasteerError(
                f"Token {reader} sees no other token after the first, so there is no score to compare this one with. "
                "Choose a later token as the query."
            )
        weights = {read: 1.0} | dict.fromkeys(others, -1 / len(others))

        def writers(side: Literal["q", "k"]) -> pd.DataFrame:
            parts = passes.attending.score_parts(setup.runner, tokens, active, head, side, reader, weights)
            values = {"embedding": parts.embedding} | heads_and_mlps(parts.heads, parts.mlps)
            # Those of the earlier layers, of the norms, and of the head's own projection.
            values["biases"] = parts.lead - sum(values.values())
            return pd.DataFrame(sorted(values.items(), key=lambda row: -abs(row[1])), columns=["name", "value"])

        by_query = writers("q")
        return AttentionScore(
            query_position=reader,
            key_position=read,
            query_token=explanation.tokens[reader],
            key_token=explanation.tokens[read],
            attention=float(attention[read]),
            lead=float(by_query["value"].sum()),
            query=by_query,
            key=writers("k"),
        )

    settings = ask.settings(component=head.name, query=query, key=key, **active.settings)
    return setup.query("attention-score", settings, AttentionScore, run)


@dataclass(frozen=True, eq=False)
class HeadTypes(Result):
    # In the order of `TYPES`.
    scores: Float[np.ndarray, "layer head type"]

    def of(self, head: Component) -> dict[str, float]:
        return dict(zip(TYPES, self.scores[head.layer, head.number].tolist(), strict=True))

    @property
    def table(self) -> pd.DataFrame:
        """A row for each head: its three scores, and the `type` of the largest if that is large enough."""
        names = head_names(*self.scores.shape[:2])
        scores = pd.DataFrame(self.scores.reshape(len(names), -1), pd.Index(names, name="name"), list(TYPES))
        return scores.assign(type=scores.idxmax(axis=1).map(TYPES).where(scores.max(axis=1) >= TYPICAL, ""))

    @property
    def sentence(self) -> str:
        table = self.table
        found = []
        for column, title in TYPES.items():
            if names := list(table[table["type"] == title].sort_values(column, ascending=False).index):
                found.append(f"{len(names)} {title} head{'s' * (len(names) > 1)} ({some_of(names, 3)})")
        return f"The model has {listed(found) or 'no previous-token, duplicate-token or induction head'}."


def type_sentence(scores: dict[str, float]) -> str:
    best = max(scores, key=scores.__getitem__)
    kind = f"Its type is {TYPES[best]}" if scores[best] >= TYPICAL else "It is of none of the three common types"
    previous, duplicate, induction = scores.values()
    return (
        f"{kind}: on random tokens said twice, {previous:.0%} of its attention goes to the previous token, "
        f"{duplicate:.0%} to the same token's earlier place, and {induction:.0%} to the token after that."
    )


def repeated_sequences(setup: Setup) -> list[tuple[int, ...]]:
    tokenizer = setup.tokenizer
    start = tokenizer.encode("", bos=True)
    ordinary = np.setdiff1d(np.arange(setup.runner.model.sizes.vocabulary), [*start, *tokenizer.ends])
    length = min(REPEATED_TOKENS, (tokenizer.context_length - 1) // 2)
    generator = np.random.default_rng(setup.seed)
    return [start + 2 * tuple(generator.choice(ordinary, length, replace=False).tolist()) for _ in range(SEQUENCES)]


def head_types(setup: Setup, intervention: Intervention = UNSTEERED) -> Query[HeadTypes]:
    def run() -> HeadTypes:
        sequences = repeated_sequences(setup)
        half = len(sequences[0]) // 2
        distances = (1, half, half - 1)
        return HeadTypes(passes.attending.attention_back(setup.runner, sequences, intervention, half, distances))

    settings = intervention.settings | {"sequences": SEQUENCES, "tokens": REPEATED_TOKENS}
    return setup.query("head-types", settings, HeadTypes, run)


@dataclass(frozen=True, eq=False)
class Patterns(Result):
    """Every head's attention on a prompt. On a long one, a cell stands for a run of tokens."""

    attention: Float[np.ndarray, "layer head query key"]
    # The first token of each cell.
    starts: list[int]


def patterns(setup: Setup, ask: Ask, intervention: Intervention = UNSTEERED) -> Query[Patterns]:
    def run() -> Patterns:
        tokens = explain(setup, ask, intervention).compute().sequence
        cells = min(len(tokens), int((_MOST_CELLS / (setup.shape.layers * setup.shape.heads)) ** 0.5))
        cell_of = np.arange(len(tokens)) * cells // len(tokens)
        membership = np.eye(cells)[:, cell_of]
        pooled = passes.attending.pooled_patterns(setup.runner, tokens, intervention, membership)
        return Patterns(pooled, membership.argmax(1).tolist())

    return setup.query("patterns", ask.settings(**intervention.settings), Patterns, run)
