"""Estimates of time, on a clock that counts tokens."""

from rasteer_core.analyses.scan import pace
from rasteer_core.analyses.scan.passes import pacing
from rasteer_core.analyses.scan.passes.pacing import seconds_to_run
from rasteer_core.engine.forward import each_tree


def test_a_first_chunk_tells_the_time_of_prompts_that_share_their_starts(setup, monkeypatch):
    runner, clock = setup.runner, [0]
    forward = runner.model.forward

    def counting(batch, *arguments, **options):
        clock[0] += batch.tokens.size
        return forward(batch, *arguments, **options)

    monkeypatch.setattr(runner.model, "forward", counting)
    monkeypatch.setattr(runner, "chunk_tokens", 40)
    monkeypatch.setattr(pacing, "perf_counter", lambda: clock[0])
    prompts = [(1, 2, 3, 4, 5, 6, first, second) for first in range(10) for second in range(20)]
    estimate = seconds_to_run(runner, prompts)
    assert clock[0] <= 2 * 40
    clock[0] = 0
    list(each_tree(runner, prompts, lambda batch, _: counting(batch)))
    assert estimate == clock[0]


def test_only_a_long_scan_that_is_not_stored_is_announced(study, setup, monkeypatch):
    assert pace.scan_notice(setup) is None
    monkeypatch.setattr(pace, "_SHORT_SCAN", 0)
    ticks = iter(range(0, 10**6, 10))
    monkeypatch.setattr(pacing, "perf_counter", lambda: next(ticks))
    seconds = pace.scan_pace(setup).compute().seconds
    assert seconds > 3 * (10 + 10 + 10)  # each layer's filter, slice of likely tokens and heads
    assert f"about {round(seconds / 60)} minutes on this device (CPU)" in pace.scan_notice(setup)
    study.scan()
    assert pace.scan_notice(setup) is None
