"""Turns, preemption, running out of memory, and devices."""

import itertools
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rasteer_core.analyses.common.question import Ask
from rasteer_core.analyses.inspect.inspection import inspect
from rasteer_core.analyses.scan.activity import activity
from rasteer_core.components import Component
from rasteer_core.engine.models.hooks import Edit
from rasteer_core.engine.models.packing import pad_rows
from rasteer_core.engine.progress import Progress, notebook_progress, reporting_to, stage
from rasteer_core.engine.scheduler import SCHEDULER, Scheduler
from rasteer_core.errors import CancelledError, RasteerError
from rasteer_core.study import Study, setup_of
from tests.tiny import small_task


def test_interactive_requests_go_first_and_unwanted_ones_not_at_all():
    queue, order, busy, release = Scheduler(), [], threading.Event(), threading.Event()

    def submit(name, **progress):
        with reporting_to(Progress(**progress)):
            queue.run(lambda: order.append(name))

    with ThreadPoolExecutor(4) as pool:
        pool.submit(queue.run, lambda: (busy.set(), release.wait(30)))
        busy.wait(30)
        for count, (name, interactive) in enumerate([("scan", False), ("sweep", False), ("slider", True)], 1):
            pool.submit(submit, name, interactive=interactive)
            while len(queue) < count:
                release.wait(0.01)
        release.set()
    with pytest.raises(CancelledError):
        submit("dropped", wanted=lambda: False)
    assert order == ["slider", "scan", "sweep"]


def test_a_background_forward_is_preempted_once_and_loses_nothing(setup):
    model, batch, layers = setup.runner.model, pad_rows([(5, 9, 2)]), []
    expected = setup.runner.call(lambda: model.forward(batch).logits)

    class Interrupted(Edit):
        """In each attempt's first layer, a slider arrives."""

        def apply(self, kind, layer, z):
            if kind == "neuron":
                return z
            layers.append(layer)
            if layer == 0:
                pool.submit(SCHEDULER.run, lambda: layers.append("slider"))
                while not len(SCHEDULER):
                    time.sleep(0.01)
            return z

    with ThreadPoolExecutor(2) as pool, reporting_to(Progress(interactive=False)):
        logits = setup.runner.call(lambda: model.forward(batch, Interrupted()).logits)
    assert layers == [0, "slider", 0, 1, 2, "slider"]
    assert torch.equal(logits, expected)


@pytest.mark.slow
def test_work_that_is_stopped_in_every_forward_gives_the_same_results(tiny, cache_folder, monkeypatch):
    undisturbed = everything(Study(tiny(), small_task(4), device="cpu"))
    monkeypatch.setenv("RASTEER_CACHE", str(cache_folder / "disturbed"))
    monkeypatch.setattr("rasteer_core.engine.scheduler._DRAWING_SECONDS", 0)
    layers = itertools.count(1)
    monkeypatch.setattr(SCHEDULER, "_is_awaited", lambda: next(layers) % 3 == 0)
    with reporting_to(Progress(interactive=False)):
        disturbed = everything(Study(tiny(), small_task(4), device="cpu"))
    assert next(layers) > 100
    for name, values in disturbed.items():
        np.testing.assert_array_equal(values, undisturbed[name], err_msg=name)


def test_out_of_memory_halves_the_chunk_and_goes_on(study, setup, tiny, cache_folder, monkeypatch):
    expected, forward = study.evaluate().steered.said, setup.runner.model.forward
    monkeypatch.setenv("RASTEER_CACHE", str(cache_folder / "other"))
    monkeypatch.setattr(setup.runner, "chunk_tokens", 160)

    def cramped(batch, *arguments, **options):
        if batch.tokens.size > 45:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return forward(batch, *arguments, **options)

    monkeypatch.setattr(setup.runner.model, "forward", cramped)
    assert Study(tiny(), small_task(), device="cpu").evaluate().steered.said == expected
    assert setup.runner.chunk_tokens == 40
    with pytest.raises(RasteerError, match="ran out of memory"):
        study.explain("x(" * 40)
    assert setup.runner.chunk_tokens == 40
    monkeypatch.setattr("rasteer_core.engine.runner._REGROW_SECONDS", 0)
    study.explain("f(1")
    assert setup.runner.chunk_tokens == 160


def everything(study):
    setup = setup_of(study)
    plan = study.scan().rank().top(6, kind="both")
    inspect(setup, Component.parse("L1H1"), Ask("f(1")).compute()
    inspect(setup, Component.parse("L1N1"), Ask("f(1")).compute()
    activity(setup).compute()
    study.sweep("circuit", top_k=[2], scale=1.5, quick=True)
    study.experiment("mean-output", quick=True)
    return {
        "gated": study.scan().gated,
        "correct": study.evaluate(plan).steered.correct,
        "parts": study.explain("f(1", plan).parts["value"].to_numpy(),
        "cost": study.perplexity(plan, passages=2)["change"].to_numpy(),
        "text": np.array(list(study.generate("f(1", plan, max_new_tokens=4, guard=True).text.encode())),
        "hinge": study.fit(steps=2, max_heads=3).curve["hinge"].to_numpy(),
    }


@pytest.mark.slow
def test_no_tensor_is_made_on_the_default_device(study, setup):
    """With the default device set to `meta`, a tensor that does not follow the model has no values."""
    setup.weights.load()

    def on_meta():
        with torch.device("meta"):
            with pytest.raises((RuntimeError, NotImplementedError)):
                float((torch.ones(1) + setup.runner.model.tensor([1.0])).sum())
            return everything(study)

    assert all(np.isfinite(values).all() for values in SCHEDULER.run(on_meta).values())


@pytest.mark.gpu
def test_cuda_equals_cpu(tiny, cache_folder, monkeypatch):
    on_cpu = everything(Study(tiny(), small_task(), device="cpu"))
    monkeypatch.setenv("RASTEER_CACHE", str(cache_folder / "cuda"))
    for name, values in everything(Study(tiny(), small_task(), device="cuda")).items():
        np.testing.assert_allclose(values, on_cpu[name], atol=2e-3, err_msg=name)


@pytest.mark.gpu
def test_each_family_scans_and_explains_alike_on_cuda(pair, tiny, family, cache_folder, monkeypatch):
    monkeypatch.setenv("RASTEER_CACHE", str(cache_folder / "cuda"))
    on_gpu = Study(tiny(family), small_task())
    assert setup_of(on_gpu).runner.model.device.type == "cuda"
    np.testing.assert_allclose(on_gpu.scan().promotion, pair[0].scan().promotion, atol=1e-3)
    np.testing.assert_allclose(on_gpu.explain("f(1").heads, pair[0].explain("f(1").heads, atol=1e-3)


def test_idle_work_goes_last_and_what_is_given_up_while_waiting_is_dropped():
    queue, order, busy, release = Scheduler(), [], threading.Event(), threading.Event()

    def submit(name, progress):
        with reporting_to(Progress(interactive=False, **progress)):
            queue.run(lambda: order.append(name))

    waiting = {"last": {"idle": 2}, "idle": {"idle": 1}, "gone": {"wanted": lambda: not release.is_set()}, "scan": {}}
    with ThreadPoolExecutor(5) as pool:
        pool.submit(queue.run, lambda: (busy.set(), release.wait(30)))
        busy.wait(30)
        sent = {}
        for name, progress in waiting.items():
            sent[name] = pool.submit(submit, name, progress)
            while len(queue) < len(sent):
                release.wait(0.01)
        release.set()
    assert order == ["scan", "idle", "last"]
    assert isinstance(sent["gone"].exception(), CancelledError)


FORKING = """
import gc, multiprocessing, sys
gc.disable()  # torch is imported sooner
from rasteer_core import Study

def work(n):
    return study.explain(f"f({n}").margin, study.effects(prompts=n).margin

study = Study(sys.argv[1], sys.argv[2], device="cpu")
work(4)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(len(set(pool.map_async(work, [5, 6]).get(120))), work(7) != work(4))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_a_process_forked_after_a_study_has_run_works(tiny, task_file, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    done = subprocess.run(
        [sys.executable, "-c", FORKING, tiny(), task_file], capture_output=True, text=True, timeout=300
    )
    assert done.stdout == "2 True\n", done.stderr


def test_a_notebook_shows_progress_and_a_script_does_not(capsys, monkeypatch):
    monkeypatch.setattr("rasteer_core.engine.progress._QUIET_SECONDS", 0)

    def printed(seconds):
        out, deadline = "", time.monotonic() + seconds
        with notebook_progress(), stage("Scanning", 2) as scanning:
            scanning.done = 1
            while "50%" not in out and time.monotonic() < deadline:
                out += capsys.readouterr().out
                time.sleep(0.05)
        return out

    assert printed(0.5) == ""
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1)))
    assert "Scanning:  50%" in printed(30)
