"""One prompt's margin, split into the direct effect of every component, and what the verdict adds to that."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Float

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.parts import Charts, by_component, heads_and_mlps, largest
from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.question import Ask, encode_ask
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.explain import figures, passes
from rasteer_core.analyses.explain.line import FinishedLine
from rasteer_core.analyses.explain.prediction import Prediction, describe
from rasteer_core.components import Component
from rasteer_core.drawing.style import signed_head_maps
from rasteer_core.engine.models.facts import warnings_about
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.judge import LATE, bracket_outcome
from rasteer_core.method.verdict import CULPRIT_SCALE
from rasteer_core.text.labels import counted, listed, quoted, some_of

TOKEN_BIASES = "token biases"
READOUT = "read-out"
_SHOWN_PARTS = 10


@dataclass(frozen=True, eq=False)
class Sensitivity(Result):
    heads: Float[np.ndarray, "layer head"]
    neurons: Float[np.ndarray, "layer neuron"]

    def of(self, component: Component) -> float:
        return float((self.heads if component.kind == "head" else self.neurons)[component.layer, component.number])


@dataclass(frozen=True)
class Rescue:
    """The first rung of the ladder that makes the model right."""

    top_k: int
    scale: float


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Displayed, Prediction):
    """What the model says on one prompt, why, and what would change it.

    Attributes:
        is_right, answer, said: Whether the model gives the whole answer; that answer; and what it gives.
        predicted, expected, rival, margin: At the deciding token: the tokens, and the expected one's lead in logits.
        fed: The answer's text before the deciding token.
        bracket_outcome: Where closers are expected, "right", "late" or "wrong". Otherwise it is None.
        verdict: "right", "overshadowed", "no reliable support", or None where there can be none.
        sentence: The verdict in words.
        rescue, rescuers: The `top_k` and `scale` that made the model right, or None; and those heads.
        rescue_path: How the rescue changes the direct effects: those heads' `own`, and those of later MLPs and heads.
        culprits: The heads that made it right when they were halved, if any did.
        interventions: Every plan that was tried for those two, with what the model then said.
        line: On brackets, the greedy continuation's `text`, and whether it is `balanced`.
        parts: The direct effects, which sum to the margin.
        sources: For each of the `tokens`, the heads' parts that were read from it.
        sensitivity: ∂margin/∂scale of every head.

    >>> found = study.explain("print(str(42")
    >>> bool(abs(found.parts["value"].sum() - found.margin) < 1e-3)
    True
    """

    embedding: float
    heads: Float[np.ndarray, "layer head"]
    neurons: Float[np.ndarray, "layer neuron"]
    layer_biases: Float[np.ndarray, " layer"]
    final_bias: float
    # In bfloat16 arithmetic the model's own sums are rounded, and this is what that adds. It is 0 in float32.
    rounding: float
    # What a model's soft cap on its logits adds to the margin.
    cap: float = 0.0
    # What the plan's biases add to it, and its read-out.
    token_biases: float = 0.0
    readout: float = 0.0
    head_sources: Float[np.ndarray, "layer head token"] | None = None
    # These take more than the one forward, and `diagnose` fills them in.
    verdict: str | None = None
    reliable_heads: list[str] | None = None
    gradient: Sensitivity | None = None
    rescue: Rescue | None = None
    rescuers: list[str] = field(default_factory=list)
    rescue_path: dict[str, float] | None = None
    # Where the task lacks the answer: built-in tasks that have it.
    tasks_with_answer: list[str] = field(default_factory=list)
    culprits: list[str] | None = None
    interventions: pd.DataFrame | None = None
    line: FinishedLine | None = None

    @property
    def bracket_outcome(self) -> str | None:
        if not self.expects_closers or self.is_right is None or not (self.is_right or self.line):
            return None
        return bracket_outcome(self.is_right, bool(self.line and self.line.balanced))

    @property
    def sources(self) -> list[float] | None:
        return None if self.head_sources is None else self.head_sources.sum((0, 1), dtype=np.float64).tolist()

    @property
    def sensitivity(self) -> pd.DataFrame | None:
        return None if self.gradient is None else by_component(self.gradient.heads, "head")

    @property
    def biases(self) -> float:
        return float(self.layer_biases.sum()) + self.final_bias

    @property
    def corrections(self) -> dict[str, float]:
        """The parts that only some models or plans have, and that no component writes."""
        values = {
            "logit cap": self.cap,
            "rounding": self.rounding,
            TOKEN_BIASES: self.token_biases,
            READOUT: self.readout,
        }
        return {name: value for name, value in values.items() if value}

    def part(self, component: Component) -> float:
        bank = (self.heads if component.kind == "head" else self.neurons)[component.layer]
        return float(bank[component.units].sum(dtype=np.float64))

    @property
    def parts(self) -> pd.DataFrame:
        """The embedding, each head, each MLP layer and the biases. Their values sum to the margin."""
        components = heads_and_mlps(self.heads, self.neurons.sum(1, dtype=np.float64))
        values = {"embedding": self.embedding, **components, "biases": self.biases, **self.corrections}
        return pd.DataFrame(values.items(), columns=["name", "value"])

    @property
    def running_margin(self) -> pd.DataFrame:
        """The sum of the parts so far: after the embedding, each layer, and the final biases."""
        layers = self.heads.sum(1) + self.neurons.sum(1, dtype=np.float64) + self.layer_biases
        added = [self.embedding, *layers, self.final_bias + sum(self.corrections.values())]
        after = ["embed", *map(str, range(len(layers))), "out"]
        return pd.DataFrame({"after": after, "added": added, "margin": np.cumsum(added)})

    @property
    def sentence(self) -> str:
        """What the model says, and the verdict."""
        if self.is_right and self.expects_closers and self.line and not self.line.balanced:
            return f"{self.outcome}. But it goes on {self.line.ending}."
        if self.is_right is not False:
            return f"{self.outcome}."
        sentences = [f"{self.outcome}.", self.verdict_sentence, self.culprits_sentence]
        if self.bracket_outcome == LATE:
            sentences.insert(1, "It closes the rest in a later token. The paper counts that as an error.")
        return " ".join(filter(None, sentences))

    @property
    def _mends(self) -> str:
        return "closes every bracket at once" if self.bracket_outcome == LATE else "makes it right"

    @property
    def verdict_sentence(self) -> str:
        """What turning up the reliable heads did to a wrong answer."""
        mends = self._mends
        if self.rescue:
            ranks = "ranks" if len(self.rescuers) == 1 else "rank"
            heads = f"{some_of(self.rescuers, 6)}, which {ranks} highest over the whole task,"
            scale = self.rescue.scale
            rescue = f"Its reliable heads are overshadowed: multiplying the output of {heads} by {scale:g} {mends}."
            return f"{rescue} {_path_sentence(self.rescue_path)}" if self.rescue_path else rescue
        if self.verdict and not self.reliable_heads:
            return "There is no reliable support: the scan found no reliable head on this task."
        if self.verdict:
            heads = counted(len(self.reliable_heads or ()), "reliable head")
            return f"There is no reliable support: no tried way of turning up the task's {heads} {mends}."
        if self.in_task is False:
            task = self.provenance.get("task", "")
            others = self.tasks_with_answer
            advice = f"Choose a task that has it: {', '.join(others)}."
            if not others:
                advice = "No built-in task has it either, so a verdict needs a file of your own with such answers."
            return (
                f"There is no verdict: the heads were ranked on the task {task}, and none of its rows has the answer "
                f"{quoted(self.answer or '')}. {advice}"
            )
        return f"A verdict needs {'a scan of this task' if self.reliable_heads is None else 'the weights'}."

    @property
    def culprits_sentence(self) -> str:
        if not self.culprits:
            return ""
        also = "also " if self.rescue else ""
        return f"Halving {listed(self.culprits)}, chosen knowing the answer, {also}{self._mends}."

    def summary(self) -> tuple[str, pd.DataFrame]:
        table = self.parts.rename(columns={"value": "direct effect"})
        if self.sensitivity is not None:
            table = table.merge(self.sensitivity.rename(columns={"value": "sensitivity"}), how="left")
        return self.sentence, largest(table, "direct effect", 5).round(3)

    def procedure(self) -> str:
        sentences = [
            f"On one prompt of {len(self.tokens)} tokens we took the logit difference of {quoted(self.subject)} and "
            f"{quoted(self.rival)}. We split it by direct logit attribution, with the final norm's divisor held at its "
            "true value."
        ]
        if self.gradient is not None:
            sentences.append("We took its gradient with respect to a scale on each head and neuron, at all positions.")
        if self.interventions is not None:
            halvings = int(self.interventions["intervention"].str.endswith(f"× {CULPRIT_SCALE}").sum())
            tried = {
                "turned up the heads that were most reliable on the training split": len(self.interventions) - halvings,
                "halved the heads of most negative gradient": halvings,
            }
            sentences += [f"In {counted(count, 'further run')} we {what}." for what, count in tried.items() if count]
        return " ".join(sentences)

    def charts(self) -> Charts:
        shown = largest(self.parts, "value", _SHOWN_PARTS)
        others = pd.DataFrame({"name": ["all others"], "value": [self.margin - shown["value"].sum()]})
        parts = pd.concat([shown, others], ignore_index=True).assign(tag="")
        named: Charts = {
            "parts": lambda: figures.waterfall({"": parts}, {"": (self.subject, self.rival)}),
            "heads": lambda: signed_head_maps("direct-effects", {"Direct effect": self.heads}, "Direct effect"),
            "layers": lambda: figures.running_margin({"Unsteered": self.running_margin}),
            "probabilities": lambda: figures.probabilities({"Unsteered": self.top}, self.expected),
        }
        if self.sources is not None:
            named["sources"] = partial(figures.sources, self.tokens, self.sources, self.in_template)
        gradient = self.gradient
        if gradient is not None:
            heads = by_component(self.heads, "head")
            named["sensitivity"] = lambda: signed_head_maps("sensitivity", {"": gradient.heads}, "Sensitivity")
            named["neurons"] = lambda: figures.largest_neurons(by_component(gradient.neurons, "neuron", _SHOWN_PARTS))
            named["scatter"] = lambda: figures.part_against_sensitivity(heads, gradient.heads.ravel())
        return named


def _path_sentence(path: dict[str, float]) -> str:
    through = max(path, key=path.__getitem__)
    if through == "own":
        return (
            f"That acts mostly through what they write to the margin themselves, which changes by {path['own']:+.2f}."
        )
    return (
        f"That acts mostly through {through}, whose direct effect changes by {path[through]:+.2f}. What the heads "
        f"write themselves changes by {path['own']:+.2f}."
    )


def explain(setup: Setup, ask: Ask, intervention: Intervention = UNSTEERED) -> Query[Explanation]:
    """All that one forward can tell."""

    def run() -> Explanation:
        row = encode_ask(setup, ask).row
        judgement, parts, head_sources = passes.explaining.judge_with_parts(setup.runner, row, intervention)
        fields = describe(setup, ask, judgement)
        about_the_model = warnings_about(setup.weights.source, setup.facts, setup.weights.dtype)
        fields["warnings"] = [*about_the_model, *fields["warnings"]]
        by_token = {setup.tokenizer.token_of(text): bias for text, bias in intervention.biases.items()}
        pushed = by_token.get(fields["subject_id"], 0.0) - by_token.get(fields["rival_id"], 0.0)
        rounding = 0.0 if setup.weights.arithmetic == "float32" else fields["margin"] - parts.total - pushed
        return Explanation(**fields, **vars(parts), rounding=rounding, token_biases=pushed, head_sources=head_sources)

    return setup.query("explanation", ask.settings(**intervention.settings), Explanation, run)


def sensitivity(setup: Setup, ask: Ask, intervention: Intervention = UNSTEERED) -> Query[Sensitivity]:
    def run() -> Sensitivity:
        explanation = explain(setup, ask, intervention).compute()
        gradients = passes.explaining.sensitivities(
            setup.runner, explanation.sequence, intervention, explanation.deciding
        )
        return Sensitivity(gradients["head"], gradients["neuron"])

    return setup.query("sensitivity", ask.settings(**intervention.settings), Sensitivity, run)
