"""The public API: one model, one task, cached results."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numpy as np
import pandas as pd

from rasteer_core.analyses.ablate.ablation import Ablation, ablate
from rasteer_core.analyses.circuit import edge_scores
from rasteer_core.analyses.circuit.circuit import Circuit, circuit
from rasteer_core.analyses.common.calling import public
from rasteer_core.analyses.common.query import Query
from rasteer_core.analyses.common.question import Ask, encode_ask
from rasteer_core.analyses.common.setup import Setup, open_setup
from rasteer_core.analyses.effects.effects import PROMPTS, Effects, effects
from rasteer_core.analyses.explain.explanation import Explanation
from rasteer_core.analyses.explain.verdict import diagnose, ladder_heads
from rasteer_core.analyses.fit.fit import Fit, fit
from rasteer_core.analyses.fit.rivals import can_be_fitted, closes_brackets, early_closes, token_biases
from rasteer_core.analyses.inspect.examples import Profile, profile
from rasteer_core.analyses.inspect.inspection import Inspection, inspect_closely
from rasteer_core.analyses.mechanism.contrasts import chosen_answers
from rasteer_core.analyses.mechanism.mechanism import Mechanism, mechanism, top_heads
from rasteer_core.analyses.mechanism.survey import Survey
from rasteer_core.analyses.probe.probe import Probe, probe
from rasteer_core.analyses.scan.pace import announce_scan
from rasteer_core.analyses.scan.ranking import Ranking, Scoring
from rasteer_core.analyses.scan.scan import Scan, can_be_scanned, scan
from rasteer_core.analyses.steer.controls import WINDOWS, perplexity_cost, random_control
from rasteer_core.analyses.steer.evaluation import Evaluation, Outcomes, evaluate
from rasteer_core.analyses.steer.export import export
from rasteer_core.analyses.steer.generation import Generation, generate
from rasteer_core.analyses.steer.notes import notes_with, space_advice
from rasteer_core.analyses.steer.search import best_setting, effort_of
from rasteer_core.analyses.trace.counterfactuals import Change
from rasteer_core.analyses.trace.routes import Routes
from rasteer_core.analyses.trace.scores import Route
from rasteer_core.analyses.trace.trace import trace
from rasteer_core.engine import lazy
from rasteer_core.engine.models import lazy as lazy_models
from rasteer_core.engine.models.catalog import DEFAULT_MODEL
from rasteer_core.errors import RasteerError, require_count, require_type
from rasteer_core.experiments.experiment import estimate_seconds
from rasteer_core.experiments.finding import Finding
from rasteer_core.experiments.registry import REPORTED, announce_experiments, find_experiment, run_experiment
from rasteer_core.experiments.report import write_report
from rasteer_core.experiments.sweep import sweep
from rasteer_core.experiments.trial import Trial
from rasteer_core.humaneval.benchmark import first_problems, run_humaneval
from rasteer_core.humaneval.results import HumanEval
from rasteer_core.method.recipe import Recipe
from rasteer_core.plan import Plan
from rasteer_core.tasks.notes import reuse_notes
from rasteer_core.tasks.preview import first_rows
from rasteer_core.tasks.registry import DEFAULT_TASK, load_task
from rasteer_core.tasks.task import Task
from rasteer_core.teaching.demo import demo_page
from rasteer_core.teaching.warming import visitors_held, warm
from rasteer_core.text.documents import render
from rasteer_core.text.saving import check_writable, user_path, write_file

_MOST_SCANNED_UNASKED = 5000
T = TypeVar("T")
Noted = TypeVar("Noted", Ablation, Circuit, Scan, Effects, Outcomes, Survey)


class Study:
    """A model and a task. Weights load on first need, so a cached result takes no weights and no network.

    Bad input raises RasteerError. In the methods' examples, `study` and `plan` are those made here.

    Args:
        model: A Hugging Face id, ID@REVISION, a folder written by `save_pretrained`, or a LoRA adapter.
        task: A built-in task's name, or a file, a DataFrame or a list of dicts with prompts and answers.
        device: "auto", "cpu", "cuda" or "cuda:N".
        dtype: How the weights are kept: "auto", "float32", "bfloat16" or "int8".
        bos: Whether to put the tokenizer's BOS token before each prompt.
        seed: Seeds the splits and fitting.
        add_space: Whether to put a space before a file's answers that lack one.
        columns: Which column is the "prompt", "answer", "wrong", "counterfactual", "subtask" or "split", such as
            {"prompt": "clean"} or a path, {"answer": "target.str"}. The usual names need none of this.
        template: Makes each prompt from its row, as in "The capital of {subject} is".
        shots: How many solved training rows go before each prompt.
        chat: Whether to put each prompt through the model's chat template, with the answer as the start of the reply.
        base: The model that an adapter is merged onto, in place of the one that it names.
        own_shots: Whether each sub-task has its own shots, which may give its answers away. By default all share them.

    >>> study = Study("openai-community/gpt2")
    >>> plan = study.scan().rank().top(5, scale=1.5)
    >>> study
    Study('openai-community/gpt2', 'parentheses')
    """

    @public
    def __init__(
        self,
        model: str | Path = DEFAULT_MODEL,
        task: str | Path | pd.DataFrame | Sequence[Mapping[str, Any]] = DEFAULT_TASK,
        *,
        device: str = "auto",
        dtype: str = "auto",
        bos: bool = True,
        seed: int = 0,
        add_space: bool = False,
        columns: Mapping[str, str] | str | None = None,
        template: str | None = None,
        shots: int = 0,
        chat: bool = False,
        base: str | Path | None = None,
        own_shots: bool = False,
    ) -> None:
        require_type("The model", model, str | Path, "an id or a folder")
        require_type("The device", device, str, "a text")
        options = {"add_space": add_space, "columns": columns, "template": template, "shots": shots, "chat": chat}
        options["own_shots"] = own_shots
        loaded = task if isinstance(task, Task) else load_task(task, seed, **options)  # type: ignore[arg-type]
        self._setup = open_setup(model, loaded, device, dtype, bos, seed, base).compute()

    def __repr__(self) -> str:
        return f"Study({self._setup.name!r}, {self._setup.task.name!r})"

    def _repr_html_(self) -> str:
        """How the task was read, and its first rows."""
        task = self._setup.task
        sentence = f"{self._setup.name} on {task.name}: {task.outline}"
        return render("summary", sentence=sentence, data=first_rows(task, 3), figures=[], notes=task.notes)

    @property
    def provenance(self) -> dict[str, Any]:
        """The model and the task, as every result records them."""
        return self._setup.provenance("study", {})

    @public
    def scan(self) -> Scan:
        """Measure every component on the training split.

        Returns:
            The record, whose `.rank().top(k, scale)` is RaSTEER's plan.

        >>> study.scan().subtasks
        ['1-paren', '2-paren', '3-paren', '4-paren']
        """
        announce_scan(self._setup)
        return self._noted(scan(self._setup).compute())

    @public
    def effects(self, *, prompts: int = PROMPTS) -> Effects:
        """Measure how much every head and neuron matters to the margin: by patching, sensitivity and direct effect.

        If there is a cached scan, `.plot("reliability")` sets them against it.

        Args:
            prompts: How many training prompts to average over. The sub-tasks take turns.

        Returns:
            The signed effects, whose `.top(k, scale)` is a plan.

        >>> sorted(study.effects(prompts=8).available)
        ['direct', 'patching', 'sensitivity']
        """
        return self._noted(effects(self._setup, prompts).compute()).beside(self._stored_ranking())

    @public
    def mechanism(
        self,
        plan: Plan | None = None,
        *,
        answers: Sequence[str] | None = None,
        by: str | None = None,
        scoring: Scoring | None = None,
    ) -> Mechanism:
        """Split the margin between two answers into separation and prior, and find which heads carry the separation.

        It scans first, to try the scan's top five heads too. On over 5,000 training rows it uses only a cached scan.

        Args:
            plan: What to steer with. The result then says what the plan changed.
            answers: Two of the task's answers. By default the pairs are neighbouring or most confused ones.
            by: The factor whose levels get figures of their own, and that the curves are drawn against.
            scoring: How the scan is scored.

        Returns:
            A finding for each pair, each part's separation and prior, and what the model's answer follows.

        >>> study.mechanism(plan, answers=[")))", "))"]).table["first"].tolist()
        [')))']
        """
        setup = self._setup
        arguments = (setup, setup.intervention_of(plan), chosen_answers(setup.task, answers))
        mechanism(*arguments, None, by).compute()  # so that bad input is refused before the scan
        is_quick = can_be_scanned(setup.task) and len(setup.task.split("train")) <= _MOST_SCANNED_UNASKED
        ranking = scan(setup).compute().rank(scoring) if is_quick else self._stored_ranking(scoring)
        result = mechanism(*arguments, top_heads(ranking), by).compute()
        return replace(result, survey=self._noted(result.survey))

    @public
    def probe(self, *, by: str | None = None) -> Probe:
        """Fit a linear probe to each layer, beside an untrained copy, length alone and the model's own output.

        Args:
            by: The factor to read. By default it is the answer.

        Returns:
            Accuracy by layer, and one finding. It shows what can be read, and not what the model uses.

        >>> Study(task="counting").probe().by_class["class"].tolist()
        [')', '))', ')))', '))))']
        """
        return probe(self._setup, by).compute()

    @public
    def circuit(self, *, prompts: int = edge_scores.PROMPTS, steps: int = edge_scores.STEPS) -> Circuit:
        """Score every edge between components, and measure how much of the behaviour the largest keep.

        Args:
            prompts: How many training prompts to score on. As many are held out for faithfulness, and at least 16.
            steps: The steps of integrated gradients. One is plain edge attribution patching.

        Returns:
            The edges and the curve of faithfulness. It draws itself in a notebook, and `.save` writes it for EAP-IG.

        >>> study.circuit(prompts=8).sentence
        'The 32 largest of ... edges ...'
        """
        return self._noted(circuit(self._setup, prompts, steps).compute())

    @public
    def trace(
        self,
        prompt: str,
        plan: Plan | None = None,
        *,
        counterfactual: str | None = None,
        bracket: int | None = None,
        expect: str | None = None,
        against: str | None = None,
        block: Sequence[int | tuple[int, int] | str] = (),
    ) -> Routes:
        """Score every route from one token to another, and confirm the largest by really cutting them.

        Args:
            prompt: The text to continue.
            plan: What to steer with.
            counterfactual: A text of as many tokens. By default it is the row's own, or has one open ( as +.
            bracket: The position of the ( that is changed. By default it is the outermost that matters. BOS is 0.
            expect: The right continuation. By default it is the task's answer, or the open brackets' closers.
            against: The rival. By default it is the counterfactual's answer, or else the likeliest other token.
            block: Routes to mask in every head, as (source, destination), and positions to hide from later tokens.

        Returns:
            The routes, each one's `.heads`, the curve of faithfulness, any blocked margin, and the patching map.

        >>> study.trace("print(str(42", bracket=2, block=[2]).counterfactual
        'print+str(42'
        """
        setup = self._setup
        require_type("The blocks", block, list | tuple, "a list, such as [9, (11, 13)]")
        ask = Ask(prompt, expect, against).on(setup.task)
        blocks = list(map(Route.parse, block))
        return trace(setup, ask, Change(counterfactual, bracket), blocks, setup.intervention_of(plan)).compute()

    @public
    def ablate(
        self,
        components: Sequence[str],
        plan: Plan | None = None,
        *,
        replacement: str = "mean",
        keep: bool = False,
        at: str | int = "all",
        split: str = "test",
        prompts: int | None = None,
    ) -> Ablation:
        """Remove a set of components, and compare with random sets of that size.

        Args:
            components: Any heads, neurons and whole MLPs, such as ["L9H10", "L6N705", "MLP8"].
            plan: What to steer with, before and after.
            replacement: What takes their place: "mean", "zero" or "counterfactual", which is activation patching.
            keep: Whether to keep these heads, and remove all the others.
            at: "all" positions, the "last", or one by its number. BOS is 0, and -2 is the token before the last.
            split: "train", "dev", "test" or "all".
            prompts: How many of its prompts to measure on. By default it is all.

        Returns:
            Accuracy and margin, before and after.

        >>> study.ablate(["L1H1"], replacement="zero").sentence
        'With L1H1 at zero values, ...'
        """
        steering = self._setup.intervention_of(plan)
        query = ablate(self._setup, components, replacement, keep, prompts, at=at, split=split, steering=steering)
        return self._noted(query.compute())

    @public
    def activations(
        self, prompt: str, plan: Plan | None = None, *, sites: Sequence[str] | None = None
    ) -> dict[str, np.ndarray]:
        """Run one prompt, and return what the model computed on it.

        Args:
            prompt: The text. It gets the BOS and any template, as in every analysis.
            plan: What to steer with.
            sites: Which of the sites below to return. By default it is all.

        Returns:
            `tokens`, and an array for each site. `stream` is [layer, position, d_model] as it enters each layer, with
            one more layer for what leaves the last. `attention` and `mlp` are what each layer adds to it. `z` is
            [layer, position, head, d_head], `neurons` [layer, position, neuron], and `pattern`
            [layer, head, query, key].

        >>> list(study.activations("print(str(42", sites=["z", "pattern"]))
        ['tokens', 'z', 'pattern']
        """
        setup = self._setup
        require_type("The sites", sites, str | Sequence | None, "a list of names")
        steering = setup.intervention_of(plan)
        tokens = encode_ask(setup, Ask(prompt).on(setup.task)).row.prompt
        wanted = [sites] if isinstance(sites, str) else sites
        return lazy.activations.activations(setup.runner, tokens, steering, wanted)

    @public
    def hooked_model(self) -> Any:
        """Hand over the model as a TransformerLens `TransformerBridge`, for hooks of your own.

        It is yours to change: no hook or edited weight reaches a result of ours, since the study loads the weights
        again when it next needs them. So each call gives a new copy, and takes the memory for one.

        Returns:
            The unsteered model, with its tokenizer.

        >>> logits, cache = study.hooked_model().run_with_cache("print(str(42")
        >>> cache["blocks.1.attn.hook_z"].ndim
        4
        """
        weights = self._setup.weights
        model = weights.load().model
        weights.release()
        family = weights.source.config["model_type"]
        return lazy_models.lending.hand_over(model, family, bos=self._setup.bos, is_float32=weights.dtype == "float32")

    @public
    def evaluate(
        self, plan: Plan | None = None, *, split: str = "test", by: str | Sequence[str] | None = None
    ) -> Evaluation:
        """Measure accuracy on each sub-task.

        Args:
            plan: What to steer with.
            split: "train", "dev", "test" or "all". Choose settings on dev.
            by: A factor, whose levels then take the sub-tasks' place. Two factors give a heatmap.

        Returns:
            Accuracy before and after steering, with intervals, and `.prompts`: which were fixed and which broke.

        >>> study.evaluate(plan, split="dev").sentence
        'Steering ... mean dev accuracy (top-1) went from ...'
        """
        by = ",".join(map(str, by)) if isinstance(by, list | tuple) else cast(str | None, by)
        evaluation = evaluate(self._setup, self._setup.intervention_of(plan), split, by=by).compute()
        steered = self._noted(evaluation.steered)
        reuse = reuse_notes(self._setup.task, split, plan.provenance if plan else {})
        return replace(evaluation, steered=replace(steered, notes=[*reuse, *steered.notes]))

    @public
    def random_control(self, plan: Plan, *, split: str = "test", draws: int = 3, by: str | None = None) -> pd.DataFrame:
        """Measure accuracy with a plan's scales given to random components instead.

        Args:
            plan: Whose scales to use.
            split: "train", "dev" or "test".
            draws: How many random sets to average.
            by: A factor, whose levels then take the sub-tasks' place.

        Returns:
            A row for each sub-task.

        >>> list(study.random_control(plan, draws=2))
        ['subtask', 'accuracy', 'low', 'high', 'n', 'lowest_draw', 'highest_draw']
        """
        require_count("The number of draws", draws, 1, 1000)
        return random_control(self._setup, self._setup.intervention_of(plan), split, draws, by=by).compute()

    @public
    def token_biases(self, *, split: str = "test", by: str | None = None) -> Evaluation | None:
        """Measure accuracy under the best token biases alone, which any plan should be set beside.

        Args:
            split: "train", "dev", "test" or "all".
            by: A factor, whose levels then take the sub-tasks' place.

        Returns:
            As `evaluate` does. It is None without train and dev rows, or without both weights and a cached result.

        >>> study.token_biases().before == study.evaluate().before
        True
        """
        return self._if_possible(token_biases(self._setup, split, by=by)) if can_be_fitted(self._setup.task) else None

    @public
    def early_closes(self, plan: Plan) -> pd.DataFrame | None:
        """Measure how often the model closes a bracket in real code where the code goes on.

        Args:
            plan: What to steer with.

        Returns:
            One row. It is None unless the task's answers are closers, or without both weights and a cached result.

        >>> list(study.early_closes(plan))
        ['places', 'before', 'after', 'low', 'high']
        """
        query = early_closes(self._setup, self._setup.intervention_of(plan))
        return self._if_possible(query) if closes_brackets(self._setup.task) else None

    @public
    def perplexity(self, plan: Plan, *, passages: int = WINDOWS) -> pd.DataFrame:
        """Measure what a plan costs on held-out prose and code.

        Args:
            plan: What to steer with.
            passages: How many passages of each.

        Returns:
            A row for prose and one for code. `change` is relative.

        >>> list(study.perplexity(plan, passages=2))
        ['text', 'before', 'after', 'change']
        """
        require_count("The number of passages", passages, 1, 10_000)
        return perplexity_cost(self._setup, self._setup.intervention_of(plan), passages).compute()

    @public
    def explain(
        self,
        prompt: str,
        plan: Plan | None = None,
        *,
        expect: str | None = None,
        against: str | None = None,
        scoring: Scoring | None = None,
    ) -> Explanation:
        """Say why the model answers as it does, and test that by intervention.

        The verdict uses a cached scan, and never starts one.

        Args:
            prompt: The text to continue.
            plan: What to steer with.
            expect: The right continuation. By default it is the task's answer, or the open brackets' closers.
            against: The rival. By default it is the likeliest other token.
            scoring: How the scan is scored.

        Returns:
            The prediction, its margin and parts, every head's sensitivity, and the verdict.

        >>> found = study.explain("print(str(42", expect="))", against=")")
        >>> found.expected, found.rival
        ('))', ')')
        """
        heads = ladder_heads(self._stored_ranking(scoring))
        ask = Ask(prompt, expect, against).on(self._setup.task)
        return diagnose(self._setup, ask, self._setup.intervention_of(plan), heads).compute()

    @overload
    def inspect(
        self,
        component: str,
        prompt: str,
        plan: Plan | None = None,
        *,
        expect: str | None = None,
        against: str | None = None,
        query: int | None = None,
        key: int | None = None,
    ) -> Inspection: ...

    @overload
    def inspect(self, component: str, *, plan: Plan | None = None, by: str | None = None) -> Profile: ...

    @public
    def inspect(
        self,
        component: str,
        prompt: str | None = None,
        plan: Plan | None = None,
        *,
        expect: str | None = None,
        against: str | None = None,
        query: int | None = None,
        key: int | None = None,
        by: str | None = None,
    ) -> Inspection | Profile:
        """Look closely at one component, on one prompt or over the whole task.

        Args:
            component: Its name, such as "L9H10", "L6N705" or "MLP8".
            prompt: The text to continue.
            plan: What to steer with.
            expect: The right continuation. By default it is the task's answer, or the open brackets' closers.
            against: The rival. By default it is the likeliest other token.
            query: For a head, the position that attends, with BOS at 0. By default it is the last.
            key: The position attended to. By default it is the query's favourite after the first.
            by: With no prompt, the factor to go by. By default it is the one that decides the answer.

        Returns:
            On a prompt, its three effects, the tokens that it promotes, its pathways, and where and why a head
            attends. With none, its lens logits against the factor, where a head attends, and the text that it fires on.

        >>> list(study.inspect("L1H1", "print(str(42").through)
        ['name', 'change', 'opens']
        """
        setup = self._setup
        require_type("The component", component, str, "a name such as L9H10")
        if (by is not None) if prompt is not None else (expect, against, query, key) != (None,) * 4:
            raise RasteerError("`expect`, `against`, `query` and `key` go with a prompt, and `by` goes with none.")
        require_type("The query", query, int | None, "a position")
        require_type("The key", key, int | None, "a position")
        if prompt is None:
            result = profile(setup, setup.shape.find(component), by, setup.intervention_of(plan)).compute()
            return replace(result, survey=self._noted(result.survey))
        ask = Ask(prompt, expect, against).on(setup.task)
        return inspect_closely(
            setup, setup.shape.find(component), ask, setup.intervention_of(plan), query, key
        ).compute()

    @public
    def best_plan(self, *, kind: str = "heads", quick: bool = False, scoring: Scoring | None = None) -> Plan:
        """Choose k and the scale on dev.

        Args:
            kind: "heads", "neurons" or "both".
            quick: Whether to try fewer settings on fewer prompts.
            scoring: How the scan is scored.

        Returns:
            The top-k plan with the best mean dev accuracy.

        >>> study.best_plan(quick=True).model
        'openai-community/gpt2'
        """
        ranking = self.scan().rank(scoring)
        return ranking.top(*best_setting(self._setup, ranking.of_kind(kind), effort_of(quick)).compute(), kind)

    @public
    def fit(
        self,
        *,
        steps: int = Recipe.steps,
        max_heads: int | None = None,
        max_cost: float = Recipe.max_cost,
        learn: str = Recipe.learn,
    ) -> Fit:
        """Learn a scale for each head, a bias for each answer token, both, or a read-out. This is ours, not RaSTEER.

        Args:
            steps: The most rounds. The fit ends sooner once it reaches 95% on dev, or stops improving.
            max_heads: The most heads that may change.
            max_cost: The most that perplexity may rise, on prose and on code: 0.05 is 5%.
            learn: "scales", "biases", "both", or "readout": a vector added to each answer token's unembedding row.

        Returns:
            The fit, whose `.plan` is the result and whose `.sentence` says what it reached.

        >>> len(study.fit(steps=2, max_heads=3).plan.scales) <= 3
        True
        """
        return fit(self._setup, Recipe(steps, max_heads, max_cost, learn)).compute()

    @public
    def generate(
        self,
        prompt: str,
        plan: Plan | None = None,
        *,
        max_new_tokens: int = 32,
        guard: bool = False,
        on_step: Callable[[Generation], None] | None = None,
    ) -> Generation:
        """Continue a prompt greedily.

        Args:
            prompt: The text to continue.
            plan: What to steer with.
            max_new_tokens: The most tokens to add.
            guard: Whether to steer only where a bracket check finds a fault.
            on_step: Called with the continuation so far after each token, unless the result is cached.

        Returns:
            The steered continuation, beside the unsteered one.

        >>> len(study.generate("print(str(42", plan, max_new_tokens=1).pieces)
        1
        """
        prompt = Ask(prompt).on(self._setup.task).prompt
        return generate(
            self._setup, prompt, self._setup.intervention_of(plan), max_new_tokens, guard, on_step
        ).compute()

    @public
    def sweep(
        self,
        ranking: str | None = None,
        *,
        top_k: Sequence[int] | None = None,
        scale: float | None = None,
        kind: str = "heads",
        quick: bool = False,
        scoring: Scoring | None = None,
    ) -> Finding:
        """Measure test accuracy against k.

        Args:
            ranking: A metric, an effect ("patching", "sensitivity" or "direct"), or "circuit", "random" or "bottom".
            top_k: The values of k. By default they are the paper's.
            scale: One scale for all. By default it is chosen on dev for each k.
            kind: "heads", "neurons" or "both".
            quick: Whether to try fewer settings on fewer prompts.
            scoring: How the scan is scored.

        Returns:
            A finding with a row for each k and sub-task.

        >>> study.sweep("recall", top_k=[2, 5], scale=1.5).table["top_k"].unique().tolist()
        [2, 5]
        """
        require_type("top_k", top_k, Iterable | None, "a list of whole numbers")
        return sweep(self._trial(quick, scoring), ranking, top_k, scale, kind).compute()

    @public
    def experiment(
        self, name: str, plan: Plan | None = None, *, quick: bool = False, scoring: Scoring | None = None
    ) -> Finding:
        """Run one experiment.

        Args:
            name: Its name, as `rasteer experiment --help` lists them.
            plan: For the experiments that test one plan. By default they take the best on dev.
            quick: Whether to try fewer settings on fewer prompts.
            scoring: How the scan is scored.

        Returns:
            What it found.

        >>> study.experiment("controls", quick=True).table["series"].unique().tolist()
        ['RaSTEER', 'random', 'bottom', 'token biases']
        """
        trial = self._trial(quick, scoring, plan)
        announce_experiments(trial, [name])
        return run_experiment(trial, name).compute()

    @public
    def estimate(self, name: str, *, quick: bool = False) -> float:
        """Time a few prompts, to tell how long an experiment will take.

        Args:
            name: The experiment.
            quick: Whether it would be the quick setting.

        Returns:
            About how many seconds it takes here, if none of it is cached.

        >>> study.estimate("top-k", quick=True) < study.estimate("top-k")
        True
        """
        return estimate_seconds(self._setup, find_experiment(name).cost, effort_of(quick)).compute()

    @public
    def humaneval(
        self,
        plan: Plan | None = None,
        *,
        problems: str | Path | None = None,
        limit: int | None = None,
        max_new_tokens: int = 256,
        save_samples: str | Path | None = None,
    ) -> HumanEval:
        """Measure HumanEval pass@1. Generated code runs only in a bubblewrap sandbox.

        Args:
            plan: What to steer with.
            problems: A JSON Lines file of problems. By default they come from the Hugging Face hub.
            limit: How many of the first problems to use.
            max_new_tokens: The most tokens in a completion.
            save_samples: A folder to write the completions to.

        Returns:
            Pass@1, unsteered and with the plan.

        >>> study.humaneval(plan, problems="HumanEval.jsonl", limit=1, max_new_tokens=1).table["run"].tolist()
        ['unsteered', 'steered']
        """
        intervention = self._setup.intervention_of(plan)
        return run_humaneval(self._setup, first_problems(problems, limit), intervention, max_new_tokens, save_samples)

    @public
    def report(self, out: str | Path, *, quick: bool = False, scoring: Scoring | None = None) -> Path:
        """Run the paper's experiments and the controls, and write one HTML page and the CSVs.

        Args:
            out: The folder.
            quick: Whether to try fewer settings on fewer prompts.
            scoring: How the scan is scored.

        Returns:
            The page's path.

        >>> study.report("report", quick=True).name
        'report.html'
        """
        trial = self._trial(quick, scoring)
        announce_experiments(trial, REPORTED)
        return write_report(trial, out)

    @public
    def demo(self, out: str | Path, prompts: Sequence[str] = (), *, scoring: Scoring | None = None) -> Path:
        """Write the steering board to `out`, as one HTML file that works offline.

        It shows the `prompts`, or else a few of the model's mistakes, with the heads ranked by `scoring`.

        >>> study.demo("demo.html", ["print(42"]).name
        'demo.html'
        """
        check_writable(out)
        asks = [Ask(prompt).on(self._setup.task) for prompt in ([prompts] if isinstance(prompts, str) else prompts)]
        write_file(out, demo_page(self._setup, scoring or Scoring(), asks).compute().encode())
        return user_path(out)

    @public
    def warm(self, *, experiments: bool = False) -> int:
        """Compute what the dashboard shows first, and with `experiments` the quick ones too. Then free the weights.

        Returns:
            About how many visitors this machine can hold.

        >>> study.warm() > 0
        True
        """
        self._setup.weights.may_download = True
        announce_scan(self._setup)
        warm(self._setup, experiments=experiments)
        visitors = visitors_held(self._setup)
        self._setup.weights.release()
        return visitors

    @public
    def export(self, plan: Plan, out: str | Path) -> Path:
        """Write the model with a plan baked in, as a standard Hugging Face folder.

        Args:
            plan: What to bake in.
            out: A folder that is new or empty.

        Returns:
            The folder's path.

        >>> (study.export(plan, "steered") / "model.safetensors").is_file()
        True
        """
        return export(self._setup, plan, out)

    def _stored_ranking(self, scoring: Scoring | None = None) -> Ranking | None:
        record = scan(self._setup).stored()
        return record.rank(scoring) if record else None

    def _if_possible(self, query: Query[T]) -> T | None:
        return query.compute() if self._setup.weights.at_hand else query.stored()

    def _noted(self, result: Noted) -> Noted:
        if self._setup.weights.loaded:  # advice alone is no reason to load a model
            space_advice(self._setup).compute()
        notes = notes_with(self._setup, result.notes)
        return result if notes == result.notes else replace(result, notes=notes)

    def _trial(self, quick: bool, scoring: Scoring | None, plan: Plan | None = None) -> Trial:
        require_type("The scoring", scoring, Scoring | None, "a Scoring")
        given = None if plan is None else self._setup.intervention_of(plan)
        return Trial(self._setup, effort_of(quick), scoring or Scoring(), given)


def setup_of(study: Study) -> Setup:
    """For tests and benchmarks, which look at more than the public API promises."""
    return study._setup
