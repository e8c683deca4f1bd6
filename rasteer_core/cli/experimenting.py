"""sweep, experiment, humaneval and report."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import TypeVar

import pandas as pd

from rasteer_core.cli.inputs import plan_of, scoring_of, study_of
from rasteer_core.cli.output import Output, records, tell
from rasteer_core.display import duration_label
from rasteer_core.errors import RasteerError
from rasteer_core.experiments.estimates import Cost, estimate_seconds
from rasteer_core.experiments.registry import EXPERIMENTS, REPORTED, find_experiment
from rasteer_core.experiments.trial import Finding
from rasteer_core.humaneval.benchmark import first_problems, score_samples
from rasteer_core.humaneval.problems import load_samples
from rasteer_core.humaneval.results import HumanEval
from rasteer_core.progress import if_cached
from rasteer_core.steering.search import effort_of
from rasteer_core.store.results import FORMAT, digest
from rasteer_core.study import Study, workbench_of

T = TypeVar("T")


def _announced(study: Study, costs: list[Cost], quick: bool, run: Callable[[], T], **grid: object) -> T:
    """Run it, first saying how long it will take unless it is cached."""
    if (found := if_cached(run)) is not None:
        return found
    effort = replace(effort_of(quick), **grid)  # type: ignore[arg-type]
    seconds = sum(estimate_seconds(workbench_of(study), each, effort) for each in costs)
    hint = "" if quick or seconds < 120 else " --quick is several times faster."
    tell(f"This should take about {duration_label(seconds)}, or less if parts are cached.{hint}")
    return run()


def _shown(found: Finding, rows: list[object]) -> Output:
    details = {name: records(table) for name, table in found.details.items()}
    shown: list[str | pd.DataFrame] = [found.sentence, found.table]
    for name, table in found.details.items():
        shown += [f"{name.title()}:", table.head(20)]
    fields = {"rows": rows, "sentence": found.sentence, "details": details, "notes": found.notes}
    return Output(fields | {"provenance": found.provenance}, shown, found.notes)


def sweep(arguments: Namespace) -> Output:
    study = study_of(arguments)
    options = {name: getattr(arguments, name) for name in ("top_k", "scale", "kind", "quick")}
    grid: dict[str, object] = {"top_ks": (0, *arguments.top_k)} if arguments.top_k else {}
    grid |= {} if arguments.scale is None else {"scales": ()}
    cost = Cost(curves=1, patched_positions=arguments.ranking == "circuit")
    found = _announced(
        study,
        [cost],
        arguments.quick,
        lambda: study.sweep(arguments.ranking, scoring=scoring_of(arguments), **options),
        **grid,
    )
    rows: list[object] = []
    for _, own in found.table.groupby("top_k", sort=False):
        first = records(own)[0]
        by_subtask = {name: dict(zip(own["subtask"], own[name], strict=True)) for name in ("accuracy", "low", "high")}
        rows.append({"ranking": first["series"], "top_k": first["top_k"], "scale": first["scale"], **by_subtask})
    return _shown(found, rows)


def experiment(arguments: Namespace) -> Output:
    chosen, plan, scoring = find_experiment(arguments.name), plan_of(arguments), scoring_of(arguments)
    study, quick = study_of(arguments), arguments.quick
    found = _announced(
        study, [chosen.cost], quick, lambda: study.experiment(arguments.name, plan, quick=quick, scoring=scoring)
    )
    return _shown(found, records(found.table))


def report(arguments: Namespace) -> Output:
    study, quick, scoring = study_of(arguments), arguments.quick, scoring_of(arguments)
    reported = [EXPERIMENTS[name].cost for name in REPORTED]
    path = _announced(study, reported, quick, lambda: study.report(arguments.out, quick=quick, scoring=scoring))
    provenance = workbench_of(study).provenance("report", {"quick": quick, **asdict(scoring)})
    return Output({"path": str(path), "provenance": provenance}, [f"Wrote {path} and its CSVs."])


def humaneval(arguments: Namespace) -> Output:
    if (arguments.model is None) == (arguments.samples is None) or (arguments.samples and arguments.plan):
        raise RasteerError("Give either MODEL, with or without --plan, or --samples FILE.")
    if arguments.samples:
        found = _scored_file(arguments)
    else:
        plan = plan_of(arguments)
        options = {name: getattr(arguments, name) for name in ("problems", "limit", "max_new_tokens", "save_samples")}
        found = study_of(arguments).humaneval(plan, **options)
    runs = records(found.table)
    fields = {"pass@1": runs[-1]["pass@1"], "problems": runs[-1]["problems"], "runs": runs}
    return Output(fields | {"grades": records(found.grades), "provenance": found.provenance}, [found.table])


def _scored_file(arguments: Namespace) -> HumanEval:
    samples, problems = load_samples(arguments.samples), first_problems(arguments.problems, arguments.limit)
    names = {problem.task_id for problem in problems}
    if arguments.limit is not None:
        samples = [sample for sample in samples if sample.task_id in names]
    if missing := names - {sample.task_id for sample in samples}:
        tell(f"Note: {len(missing)} of the {len(names)} problems have no sample, and are left out of pass@1.")
    contents = {"problems": digest(list(map(asdict, problems))), "samples": digest(list(map(asdict, samples)))}
    provenance = {"format": FORMAT, "result": "humaneval", "settings": contents}
    return replace(score_samples(problems, {"given": samples}), provenance=provenance)
