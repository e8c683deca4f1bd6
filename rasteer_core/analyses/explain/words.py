"""One prompt in words and figures: what the model says, the verdict, and a close look at one component."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from rasteer_core.analyses.common.parts import Charts, by_component, largest
from rasteer_core.analyses.explain import figures as explanation
from rasteer_core.drawing.style import signed_head_maps
from rasteer_core.method.judge import LATE
from rasteer_core.text.labels import counted, listed, quoted, some_of

if TYPE_CHECKING:
    from rasteer_core.analyses.explain.explanation import Explanation
    from rasteer_core.analyses.explain.line import Line
    from rasteer_core.analyses.explain.prediction import Prediction

_SHOWN_PARTS = 10


def statement(prediction: "Prediction") -> str:
    """What the model says, as the start of a sentence."""
    said = quoted(prediction.said)
    if prediction.forced:
        return _forced_statement(prediction)
    if prediction.is_right is False:
        return f"The model says {said} instead of {quoted(prediction.answer or '')}"
    start = f"The model is right: it says {said}" if prediction.is_right else f"The model says {said}"
    if prediction.predicted != prediction.subject:
        return start
    where = "" if prediction.said == prediction.subject else f" with {quoted(prediction.subject)}"
    return f"{start},{where} ahead of {quoted(prediction.rival)} by {prediction.margin:.2f}"


def _forced_statement(prediction: "Prediction") -> str:
    right = quoted(prediction.answer or "")
    wrong = quoted(prediction.wrong_answer or "")
    whole = prediction.whole_margin
    words = f"In a forced choice the model takes {wrong} instead of {right}"
    if prediction.is_right:
        words = f"The model is right in a forced choice: it prefers {right} to {wrong} by {whole:.2f}"
    if (prediction.margin > 0) != prediction.is_right:
        pair = f"{quoted(prediction.subject)} over {quoted(prediction.rival)}"
        words += f" (the whole answers' margin is {whole:+.2f}, but that of {pair} is {prediction.margin:+.2f})"
    if prediction.predicted not in (prediction.subject, prediction.rival):
        words += f" (its likeliest token of all is {quoted(prediction.predicted)})"
    return words


def deciding_note(answer: str, length: int, token: str, fed: str) -> str:
    after = f", once the model has been fed {quoted(fed)}" if fed else ""
    return f"{quoted(answer)} takes {length} tokens. It is judged whole, and explained at {quoted(token)}{after}."


def line_ending(line: "Line") -> str:
    """The text and what became of the brackets, for a sentence."""
    if line.balanced:
        return f"{quoted(line.text)}, which balances"
    return f"{quoted(line.text)}, which {'does not balance' if line.broken else 'leaves brackets open'}"


def headline_of(result: "Explanation", is_steered: bool = False) -> str:
    """What the model says, without the verdict."""
    words = statement(result)
    return f"With the plan, {words[0].lower()}{words[1:]}." if is_steered else f"{words}."


def sentence(result: "Explanation") -> str:
    """What the model says, and the verdict."""
    if result.is_right and result.expects_closers and result.line and not result.line.balanced:
        return f"{headline_of(result)} But it goes on {result.line.ending}."
    if result.is_right is not False:
        return headline_of(result)
    sentences = [headline_of(result), verdict_sentence(result), culprits_sentence(result)]
    if result.bracket_outcome == LATE:
        sentences.insert(
            1, "It closes the rest later, so this is a mistake only by the paper's rule of closing all at once."
        )
    return " ".join(filter(None, sentences))


def _mends(result: "Explanation") -> str:
    return "closes every bracket at once" if result.bracket_outcome == LATE else "makes it right"


def verdict_sentence(result: "Explanation") -> str:
    """What turning up the reliable heads did to a wrong answer."""
    mends = _mends(result)
    if result.rescue:
        ranks = "ranks" if len(result.rescuers) == 1 else "rank"
        heads = f"{some_of(result.rescuers, 6)}, which {ranks} highest over the whole task,"
        scale = result.rescue.scale
        return f"Its reliable heads are overshadowed: multiplying the output of {heads} by {scale:g} {mends}."
    if result.verdict and not result.reliable_heads:
        return "There is no reliable support: the scan found no reliable head on this task."
    if result.verdict:
        heads = counted(len(result.reliable_heads or ()), "reliable head")
        return f"There is no reliable support: no tried way of turning up the task's {heads} {mends}."
    if result.in_task is False:
        task = result.provenance.get("task", "")
        return (
            f"There is no verdict: the heads were ranked on the task {task}, and none of its rows has the answer "
            f"{quoted(result.answer or '')}. Choose a task that has it."
        )
    return f"A verdict needs {'a scan of this task' if result.reliable_heads is None else 'the weights'}."


def culprits_sentence(result: "Explanation") -> str:
    if not result.culprits:
        return ""
    also = "also " if result.rescue else ""
    return f"Halving {listed(result.culprits)}, chosen knowing the answer, {also}{_mends(result)}."


def pushes_sentence(result: "Explanation", groups: Mapping[str, float]) -> str:
    """The group of parts that writes most for each of the margin's two tokens."""
    pushes = []
    for token, sign in ((result.subject, 1), (result.rival, -1)):
        name = max(groups, key=lambda group: sign * groups[group])
        if sign * round(groups[name], 2) > 0:
            pushes.append(f"towards {quoted(token)} comes from “{name}” ({groups[name]:+.2f})")
    if not pushes:
        return f"No group of parts favours {quoted(result.subject)} or {quoted(result.rival)} by as much as 0.01."
    return f"The largest push {'; the largest '.join(pushes)}."


def summary(result: "Explanation") -> tuple[str, pd.DataFrame]:
    table = result.parts.rename(columns={"value": "direct effect"})
    if result.sensitivity is not None:
        table = table.merge(result.sensitivity.rename(columns={"value": "sensitivity"}), how="left")
    return result.sentence, largest(table, "direct effect", 5).round(3)


def charts(result: "Explanation") -> Charts:
    shown = largest(result.parts, "value", _SHOWN_PARTS)
    others = pd.DataFrame({"name": ["all others"], "value": [result.margin - shown["value"].sum()]})
    parts = pd.concat([shown, others], ignore_index=True).assign(tag="")
    named: Charts = {
        "parts": lambda: explanation.waterfall({"": parts}, {"": (result.subject, result.rival)}),
        "heads": lambda: signed_head_maps("direct-effects", {"Direct effect": result.heads}, "Direct effect"),
        "layers": lambda: explanation.running_margin({"Unsteered": result.running_margin}),
        "probabilities": lambda: explanation.probabilities({"Unsteered": result.top}, result.expected),
    }
    if result.sources is not None:
        named["sources"] = partial(explanation.sources, result.tokens, result.sources, result.in_template)
    gradient = result.gradient
    if gradient is not None:
        heads = by_component(result.heads, "head")
        named["sensitivity"] = lambda: signed_head_maps("sensitivity", {"": gradient.heads}, "Sensitivity")
        named["neurons"] = lambda: explanation.largest_neurons(by_component(gradient.neurons, "neuron", _SHOWN_PARTS))
        named["scatter"] = lambda: explanation.part_against_sensitivity(heads, gradient.heads.ravel())
    return named


def margin_sentence(prediction: "Prediction") -> str:
    pair = f"{quoted(prediction.subject)} minus that of {quoted(prediction.rival)}"
    return f"The margin, {prediction.margin:+.2f}, is the logit of {pair}."
