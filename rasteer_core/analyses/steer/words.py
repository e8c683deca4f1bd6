"""What a plan does, in words and figures: to accuracy, to a continuation, and how a fit went."""

from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.steer.figures import accuracy_bars
from rasteer_core.analyses.steer.generation_figures import continuations
from rasteer_core.drawing.style import Chart
from rasteer_core.intervention import Intervention
from rasteer_core.method.intervals import is_significant
from rasteer_core.tasks.task import FORCED_CHOICE, accuracy_name
from rasteer_core.text.labels import counted, listed, plain_html, quoted, some_of

if TYPE_CHECKING:
    from rasteer_core.analyses.steer.evaluation import Evaluation
    from rasteer_core.analyses.steer.generation import Generation

_MOST_NAMED = 4
_SHOWN_CHARACTERS = 100


def accuracy_sentence(evaluation: "Evaluation") -> str:
    """The verb and the figures are both of the mean over sub-tasks. A sub-task that fell is named."""
    was = evaluation.unsteered
    now = evaluation.steered
    what = f"mean {accuracy_name(evaluation.provenance['settings']['split'], evaluation.measure)}"
    if evaluation.by:
        what += f", with each level of {evaluation.by} counted equally,"
    is_forced = evaluation.measure == FORCED_CHOICE
    if not evaluation.is_steered:
        top1 = f" Top-1 accuracy is {was.by_top1().mean:.1%}." if is_forced else ""
        return f"Unsteered, {what} is {was.mean:.1%}.{top1}"
    fixed = int((now.correct & ~was.correct).sum())
    broken = int((was.correct & ~now.correct).sum())
    verb = "had no clear effect"
    # The sign test counts prompts, so where sub-tasks differ in size it may point the other way.
    agrees = f"{was.mean:.1%}" != f"{now.mean:.1%}" and (fixed > broken) == (now.mean > was.mean)
    if is_significant(fixed, broken) and agrees:
        verb = "helped" if fixed > broken else "did harm"
    counts = f"{counted(fixed, 'prompt')} fixed, {broken:,} broken"
    sentences = [f"Steering {verb}: {what} went from {was.mean:.1%} to {now.mean:.1%} ({counts})."]
    before = evaluation.before
    after = evaluation.after
    fell = sorted((name for name in before if after[name] < before[name]), key=lambda name: after[name] - before[name])
    if fell and len(before) > 1:
        factor = f"{evaluation.by} " if evaluation.by else ""
        falls = [f"{factor}{name} ({before[name]:.1%} to {after[name]:.1%})" for name in fell]
        sentences.append(f"It fell on {some_of(falls, _MOST_NAMED)}.")
    if is_forced:
        sentences.append(f"Top-1 accuracy went from {was.by_top1().mean:.1%} to {now.by_top1().mean:.1%}.")
    return " ".join(sentences)


def against_random(evaluation: "Evaluation", random: pd.DataFrame, plan: Intervention) -> str:
    mean = random["accuracy"].mean()
    control = f"Steering {counted(len(plan.scales), 'random component')} instead"
    biases = ", with the same biases," if plan.biases else ""
    return f"{control}{biases} gives {'at least as much: ' if mean >= evaluation.steered.mean else ''}{mean:.1%}."


def accuracy_chart(
    evaluation: "Evaluation", random: pd.DataFrame | None = None, biased: "Evaluation | None" = None
) -> Chart:
    split = evaluation.provenance["settings"]["split"]
    steered = evaluation.steered.table if evaluation.is_steered else None
    chart = accuracy_bars(split, evaluation.unsteered.table, steered, random, biased.steered.table if biased else None)
    chart.figure.layout.yaxis.title.text = f"{split.title()} accuracy, {evaluation.measure}"
    if evaluation.by:
        chart.figure.update_xaxes(title_text=plain_html(evaluation.by), type="category")
    return replace(chart, data=chart.data.assign(measure=evaluation.measure))


def accuracy_charts(evaluation: "Evaluation") -> Charts:
    return {"accuracy": evaluation.chart}


def accuracy_summary(evaluation: "Evaluation") -> tuple[str, pd.DataFrame]:
    sides = ["before", "after"] if evaluation.is_steered else ["before"]
    table = evaluation.table.filter(["subtask", *sides, *(f"top1_{side}" for side in sides), "n"]).head(8)
    shares = {name: table[name].map("{:.1%}".format) for name in table.columns.drop(["subtask", "n"])}
    return evaluation.sentence, table.assign(**shares).rename(columns={"subtask": evaluation.by or "subtask"})


def generation_sentence(generation: "Generation") -> str:
    """What steering changed, and whether the line's brackets balance, where either applies."""
    sentences = []
    place = generation.first_difference
    if place is not None:
        steered, unsteered = (
            quoted(pieces[place]) if place < len(pieces) else "the end of the text"
            for pieces in (generation.pieces, generation.unsteered_pieces)
        )
        sentences.append(f"Token {place + 1} is the first to differ: {steered}, not {unsteered}.")
    elif generation.is_steered:
        sentences.append("Steering changed nothing.")
    if generation.has_brackets:
        state = "balanced" if generation.balanced else "unbalanced"
        sentences.append(f"The prompt's line ends with its brackets {state}.")
    return " ".join(sentences) or f"The model added {counted(len(generation.pieces), 'token')}."


def _sides(generation: "Generation") -> dict[str, list[str]]:
    steered = {"Steered": generation.pieces} if generation.is_steered else {}
    return {"Unsteered": generation.unsteered_pieces} | steered


def generation_summary(generation: "Generation") -> tuple[str, pd.DataFrame]:
    texts = {side: "".join(pieces) for side, pieces in _sides(generation).items()}
    shown = [
        repr(text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…") for text in texts.values()
    ]
    return generation.sentence, pd.DataFrame({"side": list(texts), "continuation": shown})


def generation_charts(generation: "Generation") -> Charts:
    return {"tokens": lambda: continuations(_sides(generation), generation.first_difference)}


def changed(plan: Intervention) -> str:
    """Such as "5 components and the logits of 4 tokens"."""
    biases = [f"the logit{'s' if len(plan.biases) > 1 else ''} of {counted(len(plan.biases), 'token')}"]
    components = [counted(len(plan.scales), "component")]
    return listed((components if plan.scales or not plan.biases else []) + (biases if plan.biases else []))
