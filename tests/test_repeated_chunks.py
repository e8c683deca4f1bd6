"""When memory runs out, a chunk is run again. Wherever that happens, every analysis gives the same result."""

import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode

import rasteer_core
from benchmarks.every_analysis import ANALYSES, differences, numbers_of, telling_task
from rasteer_core import Study
from rasteer_core.engine.models.model import Model
from rasteer_core.engine.runner import Runner
from rasteer_core.study import setup_of
from tests.small import shrink_searches

SOURCE = str(Path(rasteer_core.__file__).parent)
pytestmark = pytest.mark.slow


class Failing(TorchFunctionMode):
    """In each pass, every line of ours that makes a tensor runs out of memory once, and so does a chunk's end."""

    def __init__(self):
        super().__init__()
        self.failed = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and not any(result is each for each in args):
            frame = sys._getframe(1)
            while frame and not frame.f_code.co_filename.startswith(SOURCE):
                frame = frame.f_back
            self.fail_once(frame and (frame.f_code, frame.f_lineno))
        return result

    def fail_once(self, place):
        if (self.caller, place) not in self.failed:
            self.failed.add((self.caller, place))
            self.runner.chunk_tokens = 2 * self.usual  # so that halving never reaches the smallest chunk
            raise torch.OutOfMemoryError("CUDA out of memory")

    def install(self, patch):
        call = Runner.call

        def failing_call(runner, work):
            frame = sys._getframe(1)
            while "/engine/" in frame.f_code.co_filename and frame.f_back:
                frame = frame.f_back
            caller = frame.f_code

            def failing_work():
                self.runner = runner
                self.usual = runner.chunk_tokens
                self.caller = caller
                with self:
                    result = work()
                self.fail_once("the end")
                return result

            return call(runner, failing_work)

        patch.setattr(Runner, "call", failing_call)


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    """An analysis's numbers, from an empty cache."""
    task = telling_task(tiny())

    def numbers(name):
        with ExitStack() as undo:
            patch = undo.enter_context(pytest.MonkeyPatch.context())
            patch.setenv("RASTEER_CACHE", str(tmp_path_factory.mktemp("cache")))
            shrink_searches(patch)
            study = Study(tiny(), task, device="cpu")
            runner = setup_of(study).runner
            runner.residuals.kept.clear()
            patch.setattr(runner, "chunk_tokens", 128)
            patch.setattr(runner, "_shrunk", None)
            return numbers_of(ANALYSES[name](study))

    return numbers


@pytest.fixture(scope="module")
def undisturbed(run):
    return cache(run)


@pytest.mark.parametrize("name", ANALYSES)
def test_memory_that_runs_out_at_any_allocation_changes_no_result(run, undisturbed, name, monkeypatch):
    expected = undisturbed(name)
    failing = Failing()
    failing.install(monkeypatch)
    assert not differences(run(name), expected, 1e-3)
    assert failing.failed or name == "export"


@pytest.mark.parametrize("name", [name for name in ANALYSES if name.split()[0] in ("circuit", "trace", "mechanism")])
def test_a_retry_takes_a_smaller_chunk(run, undisturbed, name, monkeypatch):
    forward = Model.forward
    refused = []

    def only_small(model, batch, *arguments, **options):
        if batch.tokens.size > 24:
            refused.append(batch)
            raise torch.OutOfMemoryError("CUDA out of memory")
        return forward(model, batch, *arguments, **options)

    expected = undisturbed(name)
    monkeypatch.setattr(Model, "forward", only_small)
    assert not differences(run(name), expected, 1e-3)
    assert refused
