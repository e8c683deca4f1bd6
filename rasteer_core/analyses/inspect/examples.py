"""What a head or neuron fires on: the field's max-activating examples, from prose, code and the task.

A neuron's activation is its own. A head's is the length of what it writes to the stream. The first token is left out,
since most components are far more active there whatever it is. One pass serves every component.
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from rasteer_core.analyses.common.query import Derivation, Query, derived
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.inspect import passes
from rasteer_core.analyses.inspect.attention import head_types
from rasteer_core.analyses.mechanism.component_tuning import Tuning, tuning
from rasteer_core.analyses.steer.controls import WINDOW_TOKENS, text_fingerprint, text_windows
from rasteer_core.components import Component
from rasteer_core.engine.models.architectures import ARCHITECTURES, UNLISTED
from rasteer_core.engine.progress import steps
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.row import Tokens, shared_start
from rasteer_core.tasks.corpus import GENRES
from rasteer_core.text.labels import counted, quoted, visible

PASSAGES = 48
KEPT = 3
# Tokens shown before the marked one, and after it.
_BEFORE = 12
_AFTER = 4


@dataclass(frozen=True, eq=False)
class Firing(Result):
    """Each field is by source: "prose", "code" and "task"."""

    texts: dict[str, list[str]]
    tokens: dict[str, list[list[str]]]
    # See `passes.firing.Peaks`.
    peaks: dict[str, np.ndarray]
    heads: int

    def examples(self, component: Component) -> pd.DataFrame:
        """The strongest first. In `context` the token is marked, and `reads` is where a head attends most from it."""
        is_head = component.kind == "head"
        rows: list[dict[str, Any]] = []
        for source, peaks in self.peaks.items():
            own = peaks[:, :, component.layer, component.number + (0 if is_head else self.heads)]
            for activation, passage, position, read in zip(own[0].tolist(), *own[1:].astype(int).tolist(), strict=True):
                tokens = self.tokens[source][passage]
                row = {"source": source, "text": self.texts[source][passage], "position": position}
                row |= {"token": tokens[position], "activation": activation, "context": _marked(tokens, position)}
                rows.append(row | ({"reads": tokens[read], "read_position": read} if is_head else {}))
        return pd.DataFrame(rows).sort_values("activation", key=abs, ascending=False, kind="stable", ignore_index=True)

    @property
    def extent(self) -> str:
        """How little text the examples come from."""
        count = sum(len(passage) for passages in self.tokens.values() for passage in passages)
        prose, code, task = (len(self.texts.get(source, ())) for source in (*GENRES, "task"))
        return (
            f"The examples come from very little text, {count:,} tokens: {counted(prose, 'passage')} of Python's "
            f"documentation, {code} of its library's code, and {counted(task, 'prompt')} of the task. On other text "
            "it may fire more, and for other reasons."
        )


def _marked(tokens: list[str], position: int) -> str:
    def plain(some: list[str]) -> str:
        return visible("".join(some)).replace("␣", " ") if some else ""

    start = max(0, position - _BEFORE)
    before = f"{'…' if start else ''}{plain(tokens[start:position])}"
    return f"{before}{quoted(tokens[position])}{plain(tokens[position + 1 :][:_AFTER])}"


def _task_prompts(setup: Setup) -> list[Tokens]:
    """A sample, cut to about as many tokens as the passages of one genre have."""
    rows = setup.encoded.sample("train", PASSAGES) or setup.encoded.sample("all", PASSAGES)
    used = np.cumsum([0, *(len(row.prompt) for row in rows)])
    return [row.prompt for row, before in zip(rows, used, strict=False) if before < PASSAGES * WINDOW_TOKENS]


def firing(setup: Setup, intervention: Intervention = UNSTEERED) -> Query[Firing]:
    def run() -> Firing:
        tokenizer = setup.tokenizer
        sources = {genre: text_windows(setup, genre, "test", PASSAGES) for genre in GENRES}
        sources["task"] = _task_prompts(setup)
        # A gated neuron fires with either sign. Any other is only ever slightly negative, which is being off.
        signed = ARCHITECTURES.get(setup.weights.source.config["model_type"], UNLISTED).gated_mlp
        found = Firing({}, {}, {}, setup.shape.heads)
        for source in steps("Finding what fires", list(sources)):
            passages: list[Tokens] = []
            starts = []
            # Passages that begin alike would give the same example, so only the first of them has that beginning.
            for passage in sources[source]:
                start = max([1, *(len(shared_start(passage, other)) for other in passages)])
                if start < len(passage):
                    passages.append(passage)
                    starts.append(start)
            if passages:
                found.peaks[source] = passes.firing.strongest(
                    setup.runner, passages, starts, intervention, KEPT, signed
                )
                found.tokens[source] = list(map(tokenizer.texts, passages))
                found.texts[source] = [
                    tokenizer.decode(each[setup.bos and each[0] == tokenizer.bos :]) for each in passages
                ]
        return found

    text = {"text": list(map(text_fingerprint, GENRES)), "windows": [PASSAGES, WINDOW_TOKENS], "kept": KEPT}
    return setup.query("firing", intervention.settings | text, Firing, run)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Profile(Tuning):
    """A component over the whole task, as `Tuning` has it, and outside the task.

    Attributes:
        examples: For a head or neuron, the `text`, `position` and `activation` at which it fires most.
        extent: How little text those come from.
        head_type: For a head, its `previous_token`, `duplicate_token` and `induction` scores.

    >>> list(study.inspect("L1N3").examples)[:5]
    ['source', 'text', 'position', 'token', 'activation']
    """

    examples: pd.DataFrame | None = None
    extent: str | None = None
    head_type: dict[str, float] | None = None

    def summary(self) -> tuple[str, pd.DataFrame]:
        if self.examples is None:
            return super().summary()
        sentence = f"{self.sentence} It fires most at the marked tokens. {self.extent}"
        return sentence, self.examples[["source", "activation", "context"]].round(2)

    def procedure(self) -> str:
        if self.examples is None:
            return super().procedure()
        measure = "norm of its output" if "reads" in self.examples else "size of its activation"
        return f"{super().procedure()} We ranked all tokens but the first by the {measure}. {self.extent}"


@derived
def profile(setup: Setup, component: Component, by: str | None, intervention: Intervention) -> Derivation[Profile]:
    tuned = yield from tuning(setup, component.name, by, intervention)
    found = {field.name: getattr(tuned, field.name) for field in fields(tuned)}
    if component.kind != "mlp":
        fired = yield from setup.if_possible(firing(setup, intervention))
        found["examples"] = fired and fired.examples(component)
        found["extent"] = fired.extent if fired else "Finding what it fires on needs the weights."
    if component.kind == "head" and (types := (yield from setup.if_possible(head_types(setup, intervention)))):
        found["head_type"] = types.of(component)
    return Profile(**found)
