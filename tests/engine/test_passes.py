"""Batched, merged and resumed forwards equal plain ones, and leave nothing behind."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

from rasteer_core.components import Component
from rasteer_core.engine.forward import read_logits
from rasteer_core.engine.judging import judge_at_once
from rasteer_core.engine.models.edits import Intervening
from rasteer_core.engine.models.packing import pack_tree, pad_rows
from rasteer_core.engine.predicting import mean_loss
from rasteer_core.engine.residuals import ResidualCache
from rasteer_core.engine.scheduler import SCHEDULER
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.method.row import Row
from rasteer_core.replacement import EVERYWHERE, Replacement, Run, at
from rasteer_core.study import setup_of
from tests.forwards import next_logits
from tests.tiny import PROMPT, SCALES


def test_rows_with_their_own_plans_and_lengths_equal_separate_forwards(pair):
    study, reference = pair
    requests = [(tuple(reference.encode(text)), scales) for text in (PROMPT, "f(1") for scales in (SCALES, {})]
    asked = [(tokens, Intervention(scales)) for tokens, scales in requests]
    runs = read_logits(setup_of(study).runner, asked, lambda _, logits: logits)
    for logits, (tokens, scales) in zip(runs, requests, strict=True):
        np.testing.assert_allclose(logits, reference.logits(list(tokens), scales), atol=2e-4)


def test_steering_leaves_nothing_behind_even_when_it_fails(pair):
    runner, tokens = setup_of(pair[0]).runner, tuple(pair[1].encode(PROMPT))
    before = next_logits(runner, tokens, {})
    assert np.abs(next_logits(runner, tokens, SCALES) - before).max() > 0.1
    with pytest.raises(IndexError):
        next_logits(runner, (*tokens, 10**6), SCALES)
    assert np.array_equal(next_logits(runner, tokens, {}), before)


def test_concurrent_plans_do_not_meet_and_share_a_forward(setup):
    runner, tokens = setup.runner, setup.tokenizer.prompt(PROMPT, bos=True)
    plans = [{"L0H1": 1 + step / 2} for step in range(6)]
    alone = [next_logits(runner, tokens, scales) for scales in plans]
    busy, release, before = threading.Event(), threading.Event(), runner.model.forwards

    def at_once(scales):
        return judge_at_once(runner, Row(tokens, ((5,),)), Intervention(scales)).steps[()].logits

    with ThreadPoolExecutor(7) as pool:
        pool.submit(SCHEDULER.run, lambda: (busy.set(), release.wait(30)))
        busy.wait(30)
        together = pool.map(at_once, plans)
        while len(SCHEDULER) < len(plans):
            release.wait(0.01)
        release.set()
        np.testing.assert_allclose(list(together), alone, atol=1e-4)
    assert runner.model.forwards == before + 1


def layers_run(runner, work):
    """What `work` gives, and the layers whose heads it computed."""
    seen = set()

    def noting(self, kind, layer, z):
        seen.add(layer)
        return heads(self, kind, layer, z)

    with pytest.MonkeyPatch.context() as patch:
        heads = Intervening.apply
        patch.setattr(Intervening, "apply", noting)
        return runner.call(work), seen


def test_a_rerun_starts_at_the_plans_first_layer_and_changes_no_bit(pair):
    runner, batch = setup_of(pair[0]).runner, pad_rows([tuple(pair[1].encode(text)) for text in (PROMPT, "g(7")])
    runner.residuals.kept.clear()
    plans = [({"L1H0": 2}, 0), ({"L2N3": 0}, 1), ({"L2H1": 3}, 2), ({"L1N3": 5, "L2H1": 3}, 1), (SCALES, 0), ({}, 2)]
    for scales, start in plans:
        edit = Intervening(runner.model, batch, [Intervention(scales)])
        logits, layers = layers_run(runner, partial(runner.rerun, batch, edit))
        whole, every = layers_run(runner, partial(runner.model.forward, batch, edit))
        assert (layers, every) == (set(range(start, 3)), {0, 1, 2})
        assert torch.equal(logits, whole.logits)


def test_kept_residuals_stay_within_their_limit_and_belong_to_one_batch(setup, monkeypatch):
    runner = setup.runner
    # The same tokens, as one sequence and as two that share a first token.
    chain, fork = pack_tree([(1, 2, 3)], 9), pack_tree([(1, 2), (1, 3)], 9)
    monkeypatch.setattr(runner, "residuals", ResidualCache(3, limit_bytes=2 * 3 * 32 * 4))
    for batch, start in ((chain, 0), (chain, 2), (fork, 0), (chain, 0)):
        unsteered = Intervening(runner.model, batch, [UNSTEERED])
        assert layers_run(runner, partial(runner.rerun, batch, unsteered))[1] == set(range(start, 3))
        assert runner.residuals.kept.currsize == 2 * 3 * 32 * 4


def test_loss_equals_naive(pair):
    study, reference = pair
    windows = [reference.encode(text) for text in ("the string is", "print(x) and more text")]
    losses = [
        torch.nn.functional.cross_entropy(reference.run(w, SCALES)[0][:-1], torch.tensor(w[1:]), reduction="none")
        for w in windows
    ]
    ours = mean_loss(setup_of(study).runner, list(map(tuple, windows)), Intervention(SCALES))
    assert ours == pytest.approx(float(torch.cat(losses).mean()), abs=1e-4)


def test_scales_offsets_and_patches_share_a_batch_and_equal_hooks_by_hand(pair):
    study, reference = pair
    clean, source = (tuple(reference.encode(text)) for text in ("print(str(4", "print((str(4"))
    corrupt = reference.run(list(source))[1]
    head, columns = reference.slices("L1H2")
    offset = torch.arange(columns.stop - columns.start) / 4

    def patched(names, positions):
        def swap(module, value):
            for projection, units in map(reference.slices, names):
                if projection is module:
                    value[positions, units] = corrupt[module][positions, units]

        return swap

    def replacing(names, positions):
        return UNSTEERED.replacing(Replacement(tuple(map(Component.parse, names)), Run(source), positions))

    changes = {
        Intervention(offsets={"L1H2": tuple(offset.tolist())}): lambda module, z: (
            module is head and z[:, columns].add_(offset)
        ),
        replacing(["L0H1", "L2N7"], EVERYWHERE): patched(["L0H1", "L2N7"], slice(None)),
        replacing(["L0H1", "L1N3"], at(3)): patched(["L0H1", "L1N3"], 3),
        UNSTEERED: None,
    }
    runs = read_logits(setup_of(study).runner, [(clean, each) for each in changes], lambda _, logits: logits)
    for logits, change in zip(runs, changes.values(), strict=True):
        np.testing.assert_allclose(logits, reference.run(list(clean), change=change)[0][-1], atol=3e-4)
    assert all(np.abs(logits - runs[-1]).max() > 0.003 for logits in runs[:-1])


def test_an_intervention_keeps_the_key_that_its_scales_had():
    assert Intervention({"L0H0": 2.0}).settings == {"scales": {"L0H0": 2.0}}
    assert UNSTEERED.settings == {"scales": {}} != Intervention(biases={")": 1.0}).settings
    assert len({Intervention({"L0H0": 2.0, "L0H1": 3.0}), Intervention({"L0H1": 3.0, "L0H0": 2.0})}) == 1
