"""Fitted plans: scales for heads, biases for tokens or a read-out, learned within a limit on perplexity (ours)."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from rasteer_core.analyses.common.display import Displayed
from rasteer_core.analyses.common.parts import Charts
from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.setup import Result, Setup
from rasteer_core.analyses.fit.choosing import with_best_output
from rasteer_core.analyses.fit.figures import bias_bars, fit_curve, scale_map, trade_off
from rasteer_core.analyses.fit.search import Search
from rasteer_core.errors import RasteerError
from rasteer_core.intervention import Intervention
from rasteer_core.method.recipe import Recipe
from rasteer_core.plan import Plan
from rasteer_core.tasks.corpus import EDITION
from rasteer_core.tasks.task import FORCED_CHOICE, Task
from rasteer_core.text.labels import counted, listed, some_of

LABEL = "A fitted plan: this project's extension, not RaSTEER."
BIASES_ALONE = Recipe(learn="biases")
READOUT = Recipe(learn="readout")
# A read-out has a vector for each answer token, and each needs rows to learn from.
MOST_READOUT_ANSWERS = 32
_MOST_NAMED = 4


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Displayed, Result):
    """A learned scale for each head, a bias for each of the task's answer tokens, both, or a read-out.

    Attributes:
        plan: What was learned, as a plan.
        sentence: What was reached, and at what cost.
        reached: Whether every sub-task reached the target accuracy on dev.
        accuracy: Dev accuracy by sub-task.
        cost: The rise in perplexity on dev prose and code, as a share.
        held_back: Whether the limit on that cost kept the fit from going further.
        curve: A row for each round. From before its move: `hinge`, the mean shortfall of its training prompts' margins;
            their accuracy by sub-task; and the estimated `kl`. After it, at a check: `dev_accuracy` and `dev_cost`.
        chosen_step: The round whose scales these are, or 0 if none did as well as the unsteered model.
        trials: For biases or a read-out, a row for each `kl_weight` and `ridge` that was tried: its `dev_accuracy` and
            `dev_cost`, and whether it was `chosen`.

    >>> len(study.fit(steps=2).curve)
    2
    """

    scales: dict[str, float]
    curve: pd.DataFrame
    chosen_step: int
    text: str = ""
    # These two are empty while the fit runs.
    accuracy: dict[str, float] = field(default_factory=dict)
    cost: dict[str, float] = field(default_factory=dict)
    held_back: bool = False
    # The model's layers, and heads in a layer.
    grid: list[int] = field(default_factory=list)
    biases: dict[str, float] = field(default_factory=dict)
    readout: dict[str, list[float]] = field(default_factory=dict)
    trials: pd.DataFrame = field(default_factory=pd.DataFrame)
    # How many prompts and tokens went into it.
    used: dict[str, int] = field(default_factory=dict)

    @property
    def sentence(self) -> str:
        return fit_sentence(self)

    def summary(self) -> tuple[str, pd.DataFrame]:
        if self.readout:
            return self.sentence, self.trials
        if self.biases and not self.scales:
            return self.sentence, bias_bars(self.biases).data.head(8)
        furthest = sorted(self.scales.items(), key=lambda item: min(item[1], 1 / (item[1] or 1e-9)))[:5]
        return self.sentence, pd.DataFrame(furthest, columns=["head", "scale"])

    def charts(self) -> Charts:
        settings = self.provenance["settings"]
        charts: Charts = {}
        if len(self.curve):
            charts["scales"] = lambda: scale_map(self.scales, *self.grid)
            charts["curve"] = lambda: fit_curve(self.curve, settings.get("target_accuracy"))
        if settings.get("learn") == "readout" and len(self.trials):
            charts["settings"] = lambda: trade_off(self.trials, settings["spent"] * settings["max_cost"])
        if self.biases or not charts:
            charts["biases"] = lambda: bias_bars(self.biases)
        return charts

    def procedure(self) -> str:
        return _procedure(self) if self.used else "We fitted a plan with the model's weights frozen."

    @property
    def plan(self) -> Plan:
        provenance = self.provenance | {"note": LABEL, "text": self.text}
        return Plan(
            self.provenance["model"], self.scales, provenance, biases=self.biases, readout=self.intervention.readout
        )

    @property
    def intervention(self) -> Intervention:
        return Intervention(self.scales, biases=self.biases).with_readout(self.readout)

    @property
    def reached(self) -> bool:
        return bool(self.accuracy) and not self._missed()

    def _missed(self) -> list[str]:
        short = [
            name for name, share in self.accuracy.items() if share < self.provenance["settings"]["target_accuracy"]
        ]
        return sorted(short, key=self.accuracy.__getitem__)


def fit_sentence(fit: Fit, with_cost: bool = True) -> str:
    settings = fit.provenance["settings"]
    raised = sum(scale > 1 for scale in fit.scales.values())
    turns = f"turns {counted(raised, 'head')} up and {len(fit.scales) - raised:,} down"
    if fit.biases:
        biases = f"adds a bias to {counted(len(fit.biases), 'token')}"
        turns = f"{turns}, {biases}" if fit.scales else biases
    if fit.readout:
        turns = f"changes the unembedding's rows for {counted(len(fit.readout), 'token')}"
    if "outdated" in fit.provenance and "max_cost" not in settings:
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


def _procedure(fit: Fit) -> str:
    settings = fit.provenance["settings"]
    used = fit.used
    sentences = []
    if len(fit.curve):
        sentences.append(
            f"With the weights frozen, we fitted a scale for each attention head's output by Gauss–Newton, in "
            f"{counted(len(fit.curve), 'round')} over {counted(used['scale_prompts'], 'training prompt')}. The loss "
            f"was the KL divergence on general text, plus ½ × {settings['penalty']:g} × the mean squared shortfall of "
            f"the logit difference from {settings['margin']:g}, plus ½ × {settings['ridge']:g} × the sum of squared "
            "log-scales."
        )
    if len(fit.trials):
        is_readout = settings["learn"] == "readout"
        learned = "a vector added to the unembedding row" if is_readout else "a bias on the logit"
        among = "over the whole vocabulary and among the answer tokens" if is_readout else "over the whole vocabulary"
        if fit.provenance.get("task_description", {}).get("measure") == FORCED_CHOICE:
            among = "among each row's own answers"
        chosen = fit.trials[fit.trials["chosen"]]
        taken = [f" (KL weight {row.kl_weight:g}, ridge {row.ridge:g})" for row in chosen.itertuples()]
        sentences.append(
            f"We fitted {learned} of each answer token by L-BFGS, minimising the cross-entropy {among} on "
            f"{counted(used['output_prompts'], 'training prompt')}, plus the KL divergence on "
            f"{used['output_tokens']:,} tokens of general text and a ridge, and took "
            f"{'one' if taken else 'none'} of {len(fit.trials)} settings{''.join(taken)}."
        )
    price = ", less a price on the cost" if settings.get("learn") == "readout" else ""
    sentences.append(
        f"We chose by mean accuracy on {counted(used['dev_prompts'], 'dev prompt')}{price}, among plans that raised "
        f"perplexity on dev prose and code by at most {100 * settings['spent'] * settings['max_cost']:.3g}%."
    )
    return " ".join(sentences)


def has_few_answers(task: Task) -> bool:
    """Whether a read-out can be fitted on it."""
    return len({answer for example in task.examples for answer in example.offered}) <= MOST_READOUT_ANSWERS


def fit(setup: Setup, recipe: Recipe, on_step: Callable[[Fit], None] | None = None) -> Query[Fit]:
    """`on_step` is given the fit so far, after each round and each check."""
    grid = [setup.shape.layers, setup.shape.heads]

    def report(so_far: Intervention, curve: pd.DataFrame) -> None:
        if on_step:
            provenance = setup.provenance("fit", recipe.settings)
            on_step(Fit(dict(so_far.scales), curve, len(curve), EDITION, grid=grid, provenance=provenance))

    def run() -> Fit:
        setup.task.require_split("train")
        if recipe.learn == "readout" and not has_few_answers(setup.task):
            raise RasteerError(
                f"A read-out learns a vector for each answer, and {setup.task.name} has more than "
                f"{MOST_READOUT_ANSWERS} answers. Learn scales or biases instead."
            )
        search = Search(setup, recipe, report)
        if recipe.learn == "scales":
            best = search.run()
        elif recipe.learn == "both":
            # The scales are fitted beside the best biases, and the biases again after them.
            first = fit(setup, Recipe(learn="biases", max_cost=recipe.max_cost)).compute()
            best = with_best_output(search, search.run(first.biases), "biases")
        else:
            best = with_best_output(search, search.nothing, recipe.learn)
        plan = best.intervention
        return Fit(
            scales=dict(plan.scales),
            curve=search.curve,
            chosen_step=best.step,
            text=EDITION,
            accuracy=best.accuracy,
            cost=best.cost,
            held_back=best.held_back,
            grid=grid,
            biases=dict(plan.biases),
            readout={text: list(row) for text, row in plan.readout.items()},
            trials=pd.DataFrame(search.trials),
            used=search.used | {"dev_prompts": len(setup.encoded.split("dev", search.dev_limit))},
        )

    return setup.query("fit", recipe.settings, Fit, run)
