"""How a fit went, and how a plan does beside token biases, in words and figures."""

from typing import TYPE_CHECKING

import pandas as pd

from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.fit.figures import bias_bars, fit_curve, scale_map
from rasteer_core.method.intervals import is_significant
from rasteer_core.text.labels import counted, listed, some_of

if TYPE_CHECKING:
    from rasteer_core.analyses.fit.fit import Fit
    from rasteer_core.analyses.steer.evaluation import Evaluation

_MOST_NAMED = 4


def against_biases(evaluation: "Evaluation", biased: "Evaluation") -> str:
    """The plan is called better or worse only where the prompts on which the two differ show it."""
    ours, theirs = evaluation.steered, biased.steered
    won = int((ours.correct & ~theirs.correct).sum())
    lost = int((theirs.correct & ~ours.correct).sum())
    verdict = "about as well as the plan"
    if is_significant(won, lost) and (won > lost) == (ours.mean > theirs.mean):
        verdict = "worse than the plan" if won > lost else "better than the plan"
    return f"Token biases alone, which change no component, do {verdict}: {theirs.mean:.1%}."


def early_sentence(early: pd.DataFrame) -> str:
    places, before, after = (early[name][0] for name in ("places", "before", "after"))
    return (
        f"At {places} places in real code where a bracket is open and the code goes on, the model closes too early at "
        f"{before:.1%} unsteered and {after:.1%} steered."
    )


def fit_sentence(fit: "Fit", with_cost: bool = True) -> str:
    settings = fit.provenance["settings"]
    raised = sum(scale > 1 for scale in fit.scales.values())
    turns = f"turns {counted(raised, 'head')} up and {len(fit.scales) - raised:,} down"
    if fit.biases:
        biases = f"adds a bias to {counted(len(fit.biases), 'token')}"
        turns = f"{turns}, {biases}" if fit.scales else biases
    if "outdated" in fit.provenance:
        return f"The fit {turns}, with no limit on its cost. {fit.provenance['outdated']}"
    if not fit.accuracy:
        return f"After {counted(len(fit.curve), 'round')}, the fit {turns}."
    target = f"{settings['target_accuracy']:.0%}"
    limit = f"{100 * settings['max_cost']:g}%"
    cost = "Dev perplexity changes by " + listed([f"{change:+.1%} on {genre}" for genre, change in fit.cost.items()])
    if fit.reached and not fit.intervention:
        return f"The model already has {target} or more on dev in every sub-task, and the fit changes nothing."
    if fit.reached:
        success = f"The fit {turns}, and reaches {target} or more on dev in every sub-task."
        return f"{success} {cost}, within the limit of {limit}." if with_cost else success
    limits = {
        f"a rise of {limit} in perplexity": fit.held_back,
        counted(len(fit.scales), "head"): len(fit.scales) == settings["max_heads"],
        counted(settings["steps"], "round"): len(fit.curve) == settings["steps"],
    }
    binding = listed([name for name, binds in limits.items() if binds])
    failure = f"The fit could not reach {target} in every sub-task{binding and f' within {binding}'}."
    missed = some_of(
        [f"{fit.accuracy[name]:.1%} on {name}" for name in fit._missed()], _MOST_NAMED, "too low on {} more"
    )
    if not fit.intervention:
        return f"{failure} It found no plan better than no steering; dev accuracy is {missed}."
    if fit.held_back:
        cost += ": the fit leaves room below the limit for text that it never saw"
    best = f"{failure} The best plan that it found {turns}; dev accuracy is {missed}."
    return f"{best} {cost}." if with_cost else best


def fit_charts(fit: "Fit") -> Charts:
    target = fit.provenance["settings"].get("target_accuracy")
    charts: Charts = {}
    if len(fit.curve):
        charts = {"scales": lambda: scale_map(fit.scales, *fit.grid), "curve": lambda: fit_curve(fit.curve, target)}
    return charts | ({"biases": lambda: bias_bars(fit.biases)} if fit.biases or not charts else {})


def fit_summary(fit: "Fit") -> tuple[str, pd.DataFrame]:
    if fit.biases and not fit.scales:
        return fit.sentence, bias_bars(fit.biases).data.head(8)
    furthest = sorted(fit.scales.items(), key=lambda item: min(item[1], 1 / (item[1] or 1e-9)))[:5]
    return fit.sentence, pd.DataFrame(furthest, columns=["head", "scale"])
