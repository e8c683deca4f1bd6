"""Steering, evaluation, generation, fitting and export equal their naive forms, and leave nothing behind."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from rasteer_core import Plan, RasteerError, Study
from rasteer_core.analysis.prediction import predict
from rasteer_core.backend.edits import Scales
from rasteer_core.backend.inference import each_next_logits, mean_loss, next_logits
from rasteer_core.backend.packing import pack_tree, pad_rows
from rasteer_core.backend.queue import QUEUE
from rasteer_core.backend.streams import Streams
from rasteer_core.steering import generation
from rasteer_core.steering.controls import random_scales
from rasteer_core.steering.evaluation import Evaluation, Outcomes, outcomes
from rasteer_core.steering.generation import complete_all
from rasteer_core.steering.intervals import is_significant, wilson
from rasteer_core.steering.search import QUICK, best_setting, margin_map, top_scales
from rasteer_core.study import workbench_of
from rasteer_core.tasks.task import Task
from tests.reference import Reference
from tests.tiny import small_task

SCALES = {"L0H1": 2.5, "L1H3": 0.0, "L2H0": 1.5, "L1N7": 3.0, "L2N40": 0.2}
PROMPT = "print(str(str(42"


def plan_for(study, scales=SCALES):
    return Plan(workbench_of(study).name, scales)


def test_rows_with_their_own_plans_and_lengths_equal_separate_forwards(pair):
    study, reference = pair
    requests = [(tuple(reference.encode(text)), scales) for text in (PROMPT, "f(1") for scales in (SCALES, {})]
    for logits, (tokens, scales) in zip(each_next_logits(workbench_of(study).model, requests), requests, strict=True):
        np.testing.assert_allclose(logits, reference.logits(list(tokens), scales), atol=2e-4)


def test_steering_leaves_nothing_behind_even_when_it_fails(pair):
    model, tokens = workbench_of(pair[0]).model, tuple(pair[1].encode(PROMPT))
    before = next_logits(model, tokens, {})
    assert np.abs(next_logits(model, tokens, SCALES) - before).max() > 0.1
    with pytest.raises(IndexError):
        next_logits(model, (*tokens, 10**6), SCALES)
    assert np.array_equal(next_logits(model, tokens, {}), before)


def test_concurrent_plans_do_not_meet_and_share_a_forward(bench):
    model, tokens = bench.model, bench.model.tokenizer.prompt(PROMPT, bos=True)
    plans = [{"L0H1": 1 + step / 2} for step in range(6)]
    alone = [next_logits(model, tokens, scales) for scales in plans]
    busy, release, before = threading.Event(), threading.Event(), model.forwards
    with ThreadPoolExecutor(7) as pool:
        pool.submit(QUEUE.run, lambda: (busy.set(), release.wait(30)))
        busy.wait(30)
        together = pool.map(lambda scales: next_logits(model, tokens, scales), plans)
        while len(QUEUE) < len(plans):
            release.wait(0.01)
        release.set()
        np.testing.assert_allclose(list(together), alone, atol=1e-4)
    assert model.forwards == before + 1


def test_evaluation_equals_naive(pair):
    study, reference = pair
    found = study.evaluate(plan_for(study))
    for run, scales in ((found.unsteered, {}), (found.steered, SCALES)):
        tokens = [
            int(reference.logits(reference.encode(e.prompt), scales).argmax()) for e in small_task().split("test")
        ]
        assert run.said == [reference.tokenizer.decode([token]) for token in tokens]
        assert run.correct.tolist() == [
            said == e.answer for said, e in zip(run.said, small_task().split("test"), strict=True)
        ]


def layers_run(model, work):
    """What `work` gives, and the layers whose heads it computed."""
    seen = set()

    def noting(self, layer, z):
        seen.add(layer)
        return heads(self, layer, z)

    with pytest.MonkeyPatch.context() as patch:
        heads = Scales.heads
        patch.setattr(Scales, "heads", noting)
        return model.call(work), seen


def test_a_rerun_starts_at_the_plans_first_layer_and_changes_no_bit(pair):
    model, batch = workbench_of(pair[0]).model, pad_rows([tuple(pair[1].encode(text)) for text in (PROMPT, "g(7")])
    model.streams.clear()
    plans = [({"L1H0": 2}, 0), ({"L2N3": 0}, 1), ({"L2H1": 3}, 2), ({"L1N3": 5, "L2H1": 3}, 1), (SCALES, 0), ({}, 2)]
    for scales, start in plans:
        edit = Scales.of(model, [scales])
        logits, layers = layers_run(model, partial(model.rerun, batch, edit))
        whole, every = layers_run(model, partial(model.forward, batch, edit))
        assert (layers, every) == (set(range(start, 3)), {0, 1, 2})
        assert torch.equal(logits, whole.logits)


def test_kept_streams_stay_within_their_limit_and_belong_to_one_batch(bench, monkeypatch):
    model, unsteered = bench.model, Scales()
    # The same tokens, as one sequence and as two that share a first token.
    chain, fork = pack_tree([(1, 2, 3)], 9), pack_tree([(1, 2), (1, 3)], 9)
    monkeypatch.setattr(model, "streams", Streams(3, limit_bytes=2 * 3 * 32 * 4))
    for batch, start in ((chain, 0), (chain, 2), (fork, 0), (chain, 0)):
        assert layers_run(model, partial(model.rerun, batch, unsteered))[1] == set(range(start, 3))
        assert model.streams.size == 2 * 3 * 32 * 4


def test_a_long_answer_is_right_only_if_every_token_is(tiny):
    reference, examples = Reference(tiny()), []
    for example in small_task().examples:
        own = reference.tokenizer.decode(reference.greedy(reference.encode(example.prompt), 2))
        examples.append(replace(example, answer=own + "x" * (len(examples) % 2), subtask="all"))
    task = Task("long", tuple(e for e in examples if e.answer.isascii()))
    bench = workbench_of(Study(tiny(), task))
    items = bench.encoded.split("test")
    expected = [tuple(reference.greedy(list(item.prompt), len(item.answer))) == item.answer for item in items]
    assert outcomes(bench, {}, "test").correct.tolist() == expected
    assert 0 < sum(expected) < len(expected)


def test_loss_equals_naive(pair):
    study, reference = pair
    windows = [reference.encode(text) for text in ("the string is", "print(x) and more text")]
    losses = [
        torch.nn.functional.cross_entropy(reference.run(w, SCALES)[0][:-1], torch.tensor(w[1:]), reduction="none")
        for w in windows
    ]
    ours = mean_loss(workbench_of(study).model, list(map(tuple, windows)), SCALES)
    assert ours == pytest.approx(float(torch.cat(losses).mean()), abs=1e-4)


def test_cached_batched_generation_equals_naive(pair):
    study, reference = pair
    prompts = [PROMPT, "f(1", "#print the string"]
    expected = [reference.tokenizer.decode(reference.greedy(reference.encode(p), 6, SCALES)) for p in prompts]
    assert complete_all(workbench_of(study), prompts, SCALES, 6, lambda _: False) == expected
    seen = []
    found = study.generate(PROMPT, plan_for(study), max_new_tokens=6, on_step=lambda so_far: seen.append(so_far.text))
    assert found.text == expected[0] == seen[-1]
    assert all(found.text.startswith(text) for text in seen)
    assert found.unsteered_text == reference.tokenizer.decode(reference.greedy(reference.encode(PROMPT), 6))


def test_rows_that_finish_early_do_not_disturb_the_others(bench):
    prompts = [PROMPT, "f(1", "#print the string", "is are"]

    def finished(text):
        return sum(map(ord, text)) % 3 == 0

    together = complete_all(bench, prompts, SCALES, 8, finished)
    assert together == [complete_all(bench, [prompt], SCALES, 8, finished)[0] for prompt in prompts]
    assert len(set(map(len, together))) > 1


def test_the_guard_steers_only_at_a_fault(study, tiny, monkeypatch):
    reference = Reference(tiny())
    monkeypatch.setattr(generation, "is_bracket_fault", lambda text, addition: False)
    calm = study.generate(PROMPT, plan_for(study), max_new_tokens=5, guard=True)
    assert (calm.text, calm.guarded_steps, calm.first_difference) == (calm.unsteered_text, [], None)
    monkeypatch.setattr(generation, "_needs_steering", lambda bench, row, token: not row.tokens)
    found = study.generate("f(1", plan_for(study), max_new_tokens=4, guard=True)
    first = reference.greedy(reference.encode("f(1"), 1, SCALES)
    assert found.guarded_steps == [0]
    assert found.text == reference.tokenizer.decode(first + reference.greedy(reference.encode("f(1") + first, 3))


def test_the_margin_map_equals_single_forwards(study, bench):
    order = study.scan().rank().of_kind("heads")
    found = margin_map(bench, PROMPT, None, order, {"L1N7": 0.5})
    single = predict(bench, PROMPT, top_scales(order, 5, 1.3) | {"L1N7": 0.5})
    assert found.margins[found.scales.index(1.3), found.top_ks.index(5)] == pytest.approx(single.margin, abs=1e-4)


def test_settings_are_chosen_on_dev_and_ties_go_to_the_smaller(study, bench, monkeypatch):
    order, splits = study.scan().rank().of_kind("heads"), set()

    class Run:
        def __init__(self, _, scales, split, limit):
            splits.add(split)
            self.mean = float(len(scales) >= 5 and max(scales.values()) >= 1.3)

    monkeypatch.setattr("rasteer_core.steering.search.outcomes", Run)
    assert best_setting(bench, order, QUICK) == (5, 1.3)
    assert splits == {"dev"}


def test_the_random_control_matches_the_plan(bench):
    drawn = random_scales(bench.shape, SCALES, 0)
    assert sorted(drawn.values()) == sorted(SCALES.values())
    assert sum("N" in name for name in drawn) == 2
    assert drawn == random_scales(bench.shape, SCALES, 0) != random_scales(bench.shape, SCALES, 1)


def test_intervals():
    assert wilson(0.54, 150) == pytest.approx((0.4602, 0.6178), abs=1e-4)
    assert wilson(0, 150) == pytest.approx((0, 0.025), abs=1e-4)
    assert (is_significant(6, 0), is_significant(5, 0), is_significant(0, 0)) == (True, False, False)


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ((0, 0), (9, 0), "helped"),
        ((9, 9), (0, 9), "did harm"),
        ((3, 3), (4, 3), "did not clearly help"),
        ((0, 30), (30, 22), "but it harmed b"),
    ],
)
def test_the_sentence_says_what_happened(before, after, words):
    def run(counts):
        correct = np.concatenate([np.arange(30) < count for count in counts])
        provenance = {"settings": {"split": "dev", "scales": SCALES}}
        return Outcomes(["a", "b"], np.arange(60), np.arange(60) // 30, correct, correct, [], [], provenance=provenance)

    assert words in Evaluation(run(before), run(after)).sentence


def test_fitting_lowers_the_loss_is_seeded_and_keeps_the_weights(pair, cache_folder, monkeypatch):
    study, reference = pair
    bench, found = workbench_of(study), study.fit(steps=16, max_heads=6)
    assert 0 < len(found.scales) <= 6
    assert "not RaSTEER" in found.plan.provenance["note"]

    def hinge(scales):
        rows = [
            (reference.logits(tokens, scales), answer)
            for e in bench.task.split("dev")
            for tokens, answer in reference.steps(e)
        ]
        return np.mean([max(0, 1 - float(row[own] - np.delete(row.numpy(), own).max())) for row, own in rows])

    assert hinge(found.scales) < hinge({})
    tokens = reference.encode(PROMPT)
    np.testing.assert_allclose(next_logits(bench.model, tuple(tokens), {}), reference.logits(tokens), atol=2e-4)
    monkeypatch.setenv("RASTEER_CACHE", str(cache_folder / "again"))
    assert Study(bench.name, bench.task, device="cpu").fit(steps=16, max_heads=6).scales == found.scales


def test_an_exported_model_gives_the_hooked_logits(pair, tmp_path):
    study, reference = pair
    model, tokens = workbench_of(study).model, reference.encode(PROMPT)
    exported = Reference(study.export(plan_for(study), tmp_path / "out"))
    np.testing.assert_allclose(
        exported.logits(exported.encode(PROMPT)), next_logits(model, tuple(tokens), SCALES), atol=2e-4
    )
    assert "| L0H1 | 2.5 |" in (tmp_path / "out" / "README.md").read_text()
    assert (tmp_path / "out" / "model.safetensors").is_file()
    np.testing.assert_allclose(Reference(workbench_of(study).name).logits(tokens), reference.logits(tokens))


def test_export_neither_overwrites_nor_leaves_half_a_folder(study, tmp_path, monkeypatch):
    parent = tmp_path / "exports"
    (parent / "mine").mkdir(parents=True)
    (parent / "mine" / "notes.txt").write_text("keep")
    with pytest.raises(RasteerError, match="not an empty folder"):
        study.export(plan_for(study), parent / "mine")

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("rasteer_core.steering.export._model_card", full_disk)
    with pytest.raises(RasteerError, match="No space"):
        study.export(plan_for(study), parent / "new")
    assert sorted(path.name for path in parent.rglob("*")) == ["mine", "notes.txt"]
