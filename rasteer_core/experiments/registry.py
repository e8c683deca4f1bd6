"""The experiments by name, and their cache."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from rasteer_core.analyses.common.query import Derivation, Query, derived
from rasteer_core.engine.progress import current_progress
from rasteer_core.errors import RasteerError, require_choice
from rasteer_core.experiments import answers, circuit, extensions, objections, rankings, verdicts
from rasteer_core.experiments.as_published import as_published
from rasteer_core.experiments.baselines import baselines
from rasteer_core.experiments.estimates import CODE_PROMPT, FIT, SCAN, Cost, estimate_seconds
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.trial import Trial
from rasteer_core.tasks.brackets import read_brackets
from rasteer_core.tasks.task import Task
from rasteer_core.text.labels import counted, duration_label

PAPER, OBJECTIONS, EXTENSIONS = "From the paper", "From the paper's reviews", "Our extension"
# It runs generated code, so it has a command of its own, and the dashboard only shows what that stored.
HUMANEVAL = "humaneval"
# None is a yes-or-no question, or an experiment's answer would be read as that of its group.
QUESTIONS = {
    "How well does steering work?": ("top-k", "guard", "few-heads"),
    "How does it compare with simpler fixes?": ("controls", "baselines", "mean-output", "restricted"),
    "What difference does the ranking make?": ("metrics", "tau", "threshold", "circuit", "circuit-by-position"),
    "How far does it carry beyond the task?": ("transfer", "fitted-transfer", "arithmetic", HUMANEVAL),
    "How far can the measurements be trusted?": ("random-network", "verdicts", "as-published"),
}


@dataclass(frozen=True)
class Experiment:
    title: str
    # It can be answered with yes or no.
    question: str
    origin: str
    run: Callable[[Trial], Finding]
    answer: Callable[[Finding], Finding]
    cost: Cost
    takes_plan: bool = False
    in_report: bool = True
    # What its result depends on besides the trial. It goes into the cache key.
    settings: Callable[[], dict[str, Any]] = dict


EXPERIMENTS = {
    "top-k": Experiment(
        "Heads and neurons",
        "Does turning up the most reliable heads raise accuracy?",
        PAPER,
        rankings.kinds,
        answers.top_k,
        Cost(curves=3),
    ),
    "metrics": Experiment(
        "F1, recall or precision",
        "Does F1 rank the heads better than recall and precision do?",
        PAPER,
        rankings.metrics,
        answers.metrics,
        Cost(curves=3),
    ),
    "tau": Experiment(
        "What counts as promoting",
        "Does accuracy depend on τ, which says how high a head must put a token to promote it?",
        PAPER,
        rankings.promotion_thresholds,
        partial(answers.dependence, "the promotion threshold τ"),
        Cost(points=6),
    ),
    "threshold": Experiment(
        "What counts as reliable",
        "Does accuracy depend on the threshold, which says how often a head must be right to be reliable?",
        PAPER,
        rankings.accuracy_thresholds,
        partial(answers.dependence, "what counts as reliable"),
        Cost(points=5),
    ),
    "circuit": Experiment(
        "Patching",
        "Do the most reliable heads steer better than those that activation patching finds?",
        PAPER,
        circuit.circuit,
        answers.circuit,
        Cost(curves=2, patched_positions=1),
    ),
    "circuit-by-position": Experiment(
        "Patching by position (for a GPU)",
        "Do the most reliable heads steer better than those found by patching one position at a time?",
        PAPER,
        partial(circuit.circuit, each_position=True),
        answers.circuit,
        Cost(curves=2, patched_positions=5),
        in_report=False,
    ),
    "arithmetic": Experiment(
        "Arithmetic",
        "Does steering raise accuracy on adding, subtracting, multiplying and dividing?",
        PAPER,
        rankings.arithmetic,
        answers.arithmetic,
        Cost(points=4, prompts=4 * SCAN),
    ),
    "as-published": Experiment(
        "The authors' code",
        "Do three choices that the authors' code makes, and the paper does not state, change accuracy?",
        EXTENSIONS,
        as_published,
        answers.as_published,
        Cost(points=2, tests=4, prompts=1.5 * SCAN),
        in_report=False,
    ),
    "controls": Experiment(
        "Other heads",
        "Do the most reliable heads steer better than random heads and the least reliable ones?",
        OBJECTIONS,
        objections.any_components,
        answers.controls,
        Cost(curves=2.7, prompts=FIT / 2),
    ),
    "random-network": Experiment(
        "An untrained network",
        "Does it take training to make heads reliable?",
        OBJECTIONS,
        objections.random_network,
        answers.random_network,
        Cost(points=2, prompts=SCAN),
    ),
    "mean-output": Experiment(
        "Constant outputs",
        "Does turning heads up beat adding their mean output, which is the same on every prompt?",
        OBJECTIONS,
        objections.mean_output,
        answers.mean_output,
        Cost(curves=1.3),
    ),
    "restricted": Experiment(
        "Allowing only the answers",
        "Does steering beat letting the model say only the task's answers?",
        OBJECTIONS,
        objections.restricted_output,
        answers.restricted,
        Cost(curves=1),
        takes_plan=True,
    ),
    "transfer": Experiment(
        "Other templates and real code",
        "Does the plan help on other templates and on real code?",
        OBJECTIONS,
        objections.transfer,
        partial(answers.transfer, "steered"),
        Cost(curves=1, tests=2 * (6 + CODE_PROMPT)),
        takes_plan=True,
    ),
    "verdicts": Experiment(
        "Explain's verdict",
        "Do the reliable heads rescue real mistakes more often than random heads do, and than they do wrong answers?",
        EXTENSIONS,
        verdicts.verdicts,
        answers.verdicts,
        Cost(tests=50),
    ),
    "guard": Experiment(
        "Steering only at a fault",
        "Do more lines come out balanced if we steer only where the model is about to get a bracket wrong?",
        EXTENSIONS,
        extensions.guard,
        answers.guard,
        Cost(curves=1, tests=45),
        takes_plan=True,
        in_report=False,
    ),
    "baselines": Experiment(
        "Every method",
        "Does RaSTEER beat token biases, solved examples and a steering vector, at the same limit on cost?",
        EXTENSIONS,
        baselines,
        answers.baselines,
        Cost(curves=3, tests=9 * (6 + CODE_PROMPT), prompts=SCAN + 8 * FIT),
        in_report=False,
    ),
    "few-heads": Experiment(
        "Fitted plans with few heads",
        "Does a fitted plan do as well with only a few heads?",
        EXTENSIONS,
        extensions.few_heads,
        answers.few_heads,
        Cost(prompts=len(extensions.HEAD_BUDGETS) * FIT),
        in_report=False,
        settings=extensions.fit_settings,
    ),
    "fitted-transfer": Experiment(
        "Fitted plans on unseen text",
        "Does a plan fitted on a mix of templates and code help on other templates and other code?",
        EXTENSIONS,
        extensions.fitted_transfer,
        partial(answers.transfer, "fitted on mixed"),
        Cost(tests=3 * (6 + CODE_PROMPT), prompts=3.5 * FIT),
        in_report=False,
        settings=extensions.fit_settings,
    ),
}
REPORTED = [name for name, experiment in EXPERIMENTS.items() if experiment.in_report]


def finding_query(trial: Trial, name: str, options: dict[str, Any], compute: Callable[[], Finding]) -> Query[Finding]:
    def with_label() -> Finding:
        found = compute()
        notes = [trial.effort.label, *found.notes]
        heads = len(trial.setup.shape.all_heads())
        if "top_k" in found.table and found.table["top_k"].max() > heads:
            notes.append(f"This model has only {counted(heads, 'head')}, so a plan of more heads takes them all.")
        return replace(found, notes=notes)

    given = None if trial.given is None else trial.given.scales
    settings = {"name": name, "effort": asdict(trial.effort), "scoring": asdict(trial.scoring), "plan": given}
    settings |= {"biases": trial.given.biases} if trial.given and trial.given.biases else {}
    return trial.setup.query("experiment", settings | options, Finding, with_label)


def find_experiment(name: str) -> Experiment:
    require_choice("The experiment", name, tuple(EXPERIMENTS))
    return EXPERIMENTS[name]


def run_experiment(trial: Trial, name: str) -> Query[Finding]:
    experiment = find_experiment(name)
    if trial.given is not None and not experiment.takes_plan:
        raise RasteerError(f"The experiment {name} chooses its own plans. Leave the plan out.")
    patching = trial.setup.task.patching_settings if experiment.cost.patched_positions else {}

    def run() -> Finding:
        if reason := obstacle(name, trial.setup.task):
            raise RasteerError(f"{name} cannot run. {reason} Use another task, such as parentheses.")
        return experiment.run(trial)

    return _answered(name, finding_query(trial, name, experiment.settings() | patching, run))


@derived
def _answered(name: str, measured: Query[Finding]) -> Derivation[Finding]:
    return EXPERIMENTS[name].answer((yield from measured))


def obstacle(name: str, task: Task) -> str | None:
    """Why an experiment cannot run on a task, where that is known without running it."""
    if name.startswith("circuit") and not task.has_counterfactuals:
        return "This task has no counterfactuals to patch in."
    if name == "guard" and not any(read_brackets(example.prompt).closers for example in task.split("test")):
        return "This task's prompts leave no bracket open."
    is_contrast = any(example.wrong or example.other_answers for example in task.examples)
    if name == "as-published" and (len(task.subtasks) < 2 or is_contrast):
        return "It needs several sub-tasks, and one answer to a prompt."
    return None


def announce(trial: Trial, costs: list[Cost]) -> None:
    """Say how long the work will take, if anyone is listening."""
    tell = current_progress().tell
    if tell and costs and trial.setup.weights.available:
        seconds = sum(estimate_seconds(trial.setup, cost, trial.effort).compute() for cost in costs)
        hint = "" if trial.effort.test_limit or seconds < 120 else " --quick is several times faster."
        tell(f"This should take about {duration_label(seconds)}, or less if parts are cached.{hint}")
