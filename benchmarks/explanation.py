"""A whole explanation, its line aside, in bare forwards' time."""

import statistics

from benchmarks.measuring import empty_cache, header, measure, require, row
from benchmarks.sliders import bare_forward
from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.explain.layer_lens import layer_lens
from rasteer_core.analyses.explain.verdict import diagnose, ladder_heads
from rasteer_core.engine.scheduler import SCHEDULER
from rasteer_core.intervention import UNSTEERED
from rasteer_core.study import Study, setup_of
from rasteer_core.tasks.parentheses import paper_template

NUMBERS = (527, 325, 241, 778, 479, 592, 311)


def run() -> None:
    setup = setup_of(study := Study())
    heads = ladder_heads(study.scan().rank())
    forward = SCHEDULER.run(bare_forward)
    asks = [Ask(paper_template(4, number)) for number in NUMBERS]
    verdicts = [measure(diagnose(setup, ask, UNSTEERED, heads, with_line=False).compute) for ask in asks]
    require(all(each.value.interventions is not None for each in verdicts), "a verdict needed no interventions")
    lenses = [measure(layer_lens(setup, ask).compute) for ask in asks]
    header(f"One wrong prompt (median of {len(asks)})", "Ours", "Baseline", "Result")
    for title, runs in (
        ("Parts, sources, sensitivity, ladder and culprits", verdicts),
        ("The layer × token lens", lenses),
    ):
        seconds = statistics.median(each.seconds for each in runs)
        row(title, f"{seconds:.2f} s", f"{forward:.2f} s forward", f"{seconds / forward:.1f} forwards")


if __name__ == "__main__":
    with empty_cache():
        run()
