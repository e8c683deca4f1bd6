"""A methods paragraph is prose, and says what was run."""

import re

from rasteer_core import Scoring, Study
from rasteer_core.engine import judging
from rasteer_core.text.methods import methods_paragraph
from tests.tiny import plan_for, small_task


def test_it_names_the_model_the_task_and_the_plan(study, tiny):
    text = study.evaluate(plan_for(study, {"L0H1": 2.5, "L1H0": 2.5, "L1N7": 0}), split="dev").methods
    assert text.startswith(f"We ran {tiny().name} in float32") and str(tiny().parent) not in text
    for part in ("task was small, with 48 train", "seed was 0", "L0H1 and L1H0 by 2.5; L1N7 by 0."):
        assert part in text
    assert "not steered" in study.evaluate().methods
    assert "task" not in study.generate("f(1", max_new_tokens=1).methods
    from_hub = study.provenance | {"model": "me/model", "revision": "607a30d783dfa663caf39e06633721c8d4cfcd7e"}
    assert methods_paragraph(from_hub).startswith("We ran me/model (revision 607a30d) in")


def test_it_names_the_arithmetic_beside_smaller_weights(tiny):
    methods = Study(tiny(), dtype="bfloat16").explain("f(1").methods
    assert "bfloat16 weights and float32 arithmetic" in methods
    assert "checked" not in methods


def test_a_sweep_gives_the_prompts_that_were_judged_and_the_settings_that_were_used(tiny, small_grids, monkeypatch):
    judged = {"train": set(), "dev": set(), "test": set()}
    judge = judging.judge

    def watched(runner, cases, *arguments, **options):
        for row, _ in cases:
            judged[row.split].add(row.example)
        return judge(runner, cases, *arguments, **options)

    monkeypatch.setattr(judging, "judge", watched)
    # It has fewer prompts than the quick setting's limits.
    study = Study(tiny(), small_task(2))
    text = study.sweep("recall", top_k=[2, 7], quick=True, scoring=Scoring(accuracy_threshold=0.6)).methods
    assert f"chosen from 1.3 and 2 by mean accuracy on {len(judged['dev'])} dev prompts" in text
    assert f"one sub-task and {len(judged['test']) // 4} held-out cases" in text
    assert re.search("60% accuracy, and then by recall.*the top 2 and 7 were", text)
    fixed = study.sweep("random", top_k=[2], scale=1.5, quick=True).methods
    assert "multiplied by 1.5. As many random" in fixed and "2 draws" in fixed and "dev prompt" not in fixed
