"""Whatever happens to the cache, a result is right or there is a clear message."""

import contextlib
import io
import json
import multiprocessing
import os
import pickle
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import diskcache
import numpy as np
import pandas as pd
import pytest

from rasteer_core import RasteerError, Study
from rasteer_core.analyses.common.query import cached
from rasteer_core.analyses.scan.passes import scanning
from rasteer_core.analyses.steer.evaluation import evaluate, outcomes
from rasteer_core.cli import main
from rasteer_core.engine.progress import Progress, reporting_to
from rasteer_core.engine.store.bundle import import_bundle
from rasteer_core.engine.store.cache import Store, open_store
from rasteer_core.engine.store.codec import size_in_memory
from rasteer_core.errors import CancelledError
from rasteer_core.intervention import UNSTEERED, Intervention
from rasteer_core.study import setup_of
from rasteer_core.teaching.sharing import export_results
from tests.tiny import small_task, write_model

BIG = {"values": np.random.RandomState(0).rand(20_000)}


@pytest.mark.slow
def test_a_cached_view_takes_no_torch(study, tiny, task_file):
    expected = Study(tiny(), task_file).scan().rank().components[0].name
    code = (
        "import sys; from rasteer_core import Study; import rasteer_core.dashboard.frame\n"
        "print(Study(*sys.argv[1:]).scan().rank().components[0].name, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tiny(), task_file], text=True).split() == [
        expected,
        "False",
    ]


def test_the_memory_counts_arrays_at_any_depth():
    nested = {"measured": {"direct": np.zeros(10**6)}, "tables": [pd.DataFrame({"x": np.zeros(10**6)})]}
    assert 16e6 < size_in_memory(nested) < 16.1e6


def test_every_setting_is_part_of_the_key(tiny):
    studies = [
        Study(tiny()),
        Study(tiny(), bos=False),
        Study(tiny(), dtype="bfloat16"),
        Study(tiny(), seed=1),
        Study(tiny(), "add"),
        Study(tiny("llama")),
    ]
    assert len({setup_of(study).key("scan", {}) for study in studies}) == len(studies)


def test_identical_requests_are_computed_once(cache_folder):
    store, calls, together = Store(cache_folder), [], threading.Barrier(4)

    def request(_):
        together.wait(30)
        return cached(store, "key", dict, lambda: calls.append(threading.Event().wait(0.1)) or {"value": 1}).compute()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(request, range(4))) == [{"value": 1}] * 4
    assert len(calls) == 1


@pytest.mark.parametrize("damage", ["cut entry", "changed entry", "missing entry", "garbage database", "cut database"])
def test_damage_is_recomputed(cache_folder, damage):
    first = Store(cache_folder)
    first.put("key", BIG)
    first.disk._cache.close()
    path = next(cache_folder.rglob("cache.db" if "database" in damage else "*.val"))
    data = path.read_bytes()
    path.write_bytes(
        data[: len(data) // 2] if "cut" in damage else data[::-1] if "garbage" in damage else data[:-9] + b"123456789"
    )
    if "missing" in damage:
        path.unlink()
    assert cached(Store(cache_folder), "key", dict, lambda: {"fresh": True}).compute() == {"fresh": True}
    assert Store(cache_folder).get("key", dict) == {"fresh": True}


def test_nothing_is_ever_unpickled(cache_folder, monkeypatch):
    store = Store(cache_folder)
    store.put("sound", {"value": 1})
    with diskcache.Cache(store.disk.folder) as plain:
        plain["key"], plain["pickled", "key"] = {"pickled": True}, b""
    monkeypatch.setattr(pickle, "load", lambda *_: pytest.fail("unpickled"))
    assert store.get("key", dict) is None
    assert store.disk.keys() == ["sound", "key"]


@pytest.mark.parametrize(
    "error", [OSError(28, "No space left on device"), sqlite3.OperationalError("attempt to write a readonly database")]
)
def test_a_full_or_read_only_disk_still_gives_the_result(study, setup, monkeypatch, error):
    def fail(*_, **__):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(diskcache.Cache, "set", fail)
        table = study.scan().rank().table
    assert str(error).split("] ")[-1] in setup.store.disk.problem
    setup.store.forget()
    assert study.scan().rank().table.equals(table)


def test_a_cache_that_cannot_be_created_is_reported(tiny, tmp_path, monkeypatch, rasteer, caplog):
    (tmp_path / "file").write_text("")
    monkeypatch.setenv("RASTEER_CACHE", str(tmp_path / "file" / "cache"))
    assert rasteer("explain", tiny(), "--prompt", "f(1")["expected"] == ")"
    assert "RASTEER_CACHE" in caplog.text


@pytest.mark.slow
def test_the_size_limit_holds(cache_folder, monkeypatch):
    monkeypatch.setenv("RASTEER_CACHE_GB", "0.003")
    store = Store(cache_folder)
    for number in range(60):
        store.put(str(number), BIG)
    assert 10**6 < store.disk.size() < 3.3 * 10**6
    assert not store.disk.write("huge", bytes(4 * 10**6))
    assert "size limit" in store.disk.problem


@pytest.mark.slow
def test_changed_weights_under_one_path_are_never_stale(tmp_path):
    folder = write_model(tmp_path / "model", "gpt2")
    stamp, loaded, unloaded = (folder / "model.safetensors").stat(), Study(folder), Study(folder, dtype="bfloat16")
    before = loaded.explain("f(1").margin
    other = write_model(tmp_path / "other", "gpt2", seed=1)
    shutil.copyfile(other / "model.safetensors", folder / "model.safetensors")
    os.utime(folder / "model.safetensors", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert Study(folder).explain("f(1").margin == Study(other).explain("f(1").margin != before
    assert loaded.explain("f(1", expect=")").margin == before
    with pytest.raises(RasteerError, match="have changed"):
        unloaded.explain("f(1")


@pytest.mark.slow
def test_an_interrupted_scan_and_sweep_resume(study, setup, cache_folder, tiny, monkeypatch):
    model = setup.runner.model

    def work(own):
        return own.scan().promotion, own.sweep(top_k=[2, 4], quick=True).table

    start = model.forwards
    expected, whole = work(study), model.forwards - start
    monkeypatch.setenv("RASTEER_CACHE", str(cache_folder / "again"))
    again, start = Study(tiny(), small_task(), device="cpu"), model.forwards
    for stop in (1, whole // 2):
        with (
            reporting_to(Progress(wanted=lambda stop=stop: model.forwards - start < stop)),
            pytest.raises(CancelledError),
        ):
            work(again)
    promotion, table = work(again)
    assert np.array_equal(promotion, expected[0])
    assert table.equals(expected[1])
    assert whole <= model.forwards - start < whole + 3
    assert not [key for key in open_store().disk.keys("") if "/partial/" in key]


@pytest.mark.slow
def test_a_killed_scan_resumes_and_two_processes_share_a_cache(tiny, task_file, cache_folder, monkeypatch, rasteer):
    arguments = ["scan", str(tiny()), "--task", str(task_file)]

    def scan(out):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            main([*arguments, "--json"])
        out.write_text(printed.getvalue())

    def killed(out):
        scanning.read_neurons = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        scan(out)

    def exit_codes(work, outs):
        """A forked process has torch imported already."""
        processes = [multiprocessing.get_context("fork").Process(target=work, args=(out,)) for out in outs]
        for process in processes:
            process.start()
        for process in processes:
            process.join(300)
        return [process.exitcode for process in processes]

    outs = [task_file.with_name("first.json"), task_file.with_name("second.json")]
    assert exit_codes(killed, outs[:1]) == [-signal.SIGKILL]
    assert [key for key in open_store().disk.keys("") if "/partial/" in key]
    assert exit_codes(scan, outs) == [0, 0]
    monkeypatch.setenv("RASTEER_CACHE", str(cache_folder / "alone"))
    assert [json.loads(out.read_text()) for out in outs] == [rasteer(*arguments)] * 2


def test_bundles_are_whole_or_refused(study, setup, tmp_path):
    with pytest.raises(RasteerError, match="holds nothing"):
        export_results(setup.store, "someone/else", tmp_path / "good.zip")
    study.scan()
    export_results(setup.store, setup.name, tmp_path / "good.zip")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "good.zip").read_bytes()[:-200])
    with zipfile.ZipFile(tmp_path / "newer.zip", "w") as newer:
        newer.writestr("manifest.json", '{"format": 2}')
    target = Store(tmp_path / "target")
    for name, words in (("cut.zip", "damaged"), ("newer.zip", "format 2"), ("absent.zip", "Cannot read")):
        with pytest.raises(RasteerError, match=words):
            import_bundle(target, tmp_path / name)
    assert target.disk.keys() == []


def test_results_stored_in_format_1_still_open(rasteer, tmp_path, monkeypatch):
    """The file holds DistilGPT2's results on a small task. Never regenerate it: a new format must migrate it."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "no weights"))
    data = Path(__file__).parents[2] / "data"
    rasteer("cache", "import", data / "format-1.zip")
    study = Study("distilbert/distilgpt2", data / "format-1-task.csv")
    plan = study.scan().rank().top(3, 1.5)
    stored = json.loads((data / "format-1-expected.json").read_text())
    assert list(plan.scales) == stored["top"]
    assert study.evaluate(plan).after == stored["after"]
    assert study.explain("f(g(1", plan).margin == stored["margin"]
    assert study.sweep(top_k=[3], scale=1.5).table["accuracy"].tolist() == list(stored["after"].values())
    assert study.fit(steps=2).plan.scales == stored["fitted"]
    assert not setup_of(study).weights.loaded


def test_a_derived_result_is_there_when_all_its_parts_are(setup):
    query = evaluate(setup, Intervention({"L0H0": 2.0}), "dev")
    outcomes(setup, UNSTEERED, "dev").compute()
    forwards = setup.runner.model.forwards
    assert query.stored() is None
    assert setup.runner.model.forwards == forwards
    assert query.compute().after == query.stored().after
    assert (
        query.key
        == evaluate(setup, Intervention({"L0H0": 2.0}), "dev").key
        != evaluate(setup, Intervention({"L0H0": 2.0}), "test").key
    )
