"""Pass@1, unsteered and steered, in a sandbox."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict, replace

from rasteer_core.cli.inputs import plan_of, study_of
from rasteer_core.cli.output import Output, fields_of, records
from rasteer_core.cli.progress import tell
from rasteer_core.engine.store.cache import FORMAT, digest
from rasteer_core.errors import RasteerError
from rasteer_core.humaneval.benchmark import first_problems, score_samples
from rasteer_core.humaneval.problems import load_samples
from rasteer_core.humaneval.results import HumanEval
from rasteer_core.version import VERSION

OPTIONS = "json run plan"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", nargs="?")
    parser.add_argument("--samples", metavar="FILE", help="score these completions instead of a model's")
    parser.add_argument("--problems", metavar="FILE", help="default: from the Hugging Face hub")
    parser.add_argument("--limit", type=int, metavar="N", help="only the first N problems")
    parser.add_argument("--max-new-tokens", type=int, default=256, metavar="N")
    parser.add_argument("--save-samples", metavar="DIR", help="also write the completions here")


def run(arguments: Namespace) -> Output:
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
    return Output(fields | fields_of(found, "grades"), [found.table])


def _scored_file(arguments: Namespace) -> HumanEval:
    samples = load_samples(arguments.samples)
    problems = first_problems(arguments.problems, arguments.limit)
    names = {problem.task_id for problem in problems}
    if arguments.limit is not None:
        samples = [sample for sample in samples if sample.task_id in names]
    if missing := names - {sample.task_id for sample in samples}:
        tell(f"Note: {len(missing)} of the {len(names)} problems have no sample, and are left out of pass@1.")
    contents = {"problems": digest(list(map(asdict, problems))), "samples": digest(list(map(asdict, samples)))}
    provenance = {"format": FORMAT, "version": VERSION, "result": "humaneval", "settings": contents}
    return replace(score_samples(problems, {"given": samples}), provenance=provenance)
