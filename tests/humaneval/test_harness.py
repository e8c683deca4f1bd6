import gzip
import json
import os
import socket
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import psutil
import pytest

from rasteer_core.errors import RasteerError
from rasteer_core.humaneval import sandbox, seccomp
from rasteer_core.humaneval.grading import STOP_SEQUENCES, Grade, grade, pass_at_1, trim_completion
from rasteer_core.humaneval.problems import Problem, Sample, load_problems, load_samples, write_samples
from rasteer_core.humaneval.sandbox import run_sandboxed, sandbox_problem

DOUBLE = Problem("own/0", 'def double(x):\n    """Twice x."""\n', "def check(f):\n    assert f(3) == 6", "double")
LAST = Problem("own/1", 'def last(s):\n    """é"""\n', "def check(f):\n    assert f('ab') == 'b'\n", "last")
PROBLEMS = [DOUBLE, LAST]
RIGHT = "    return 2 * x\n"


def line(record, **changes):
    return json.dumps(asdict(record) | changes, ensure_ascii=False).encode() + b"\n"


@pytest.fixture(scope="module")
def bubblewrap():
    if reason := sandbox_problem():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"The sandbox is not tested: {reason}")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_problems_load_despite_bom_crlf_blank_lines_and_extra_keys(tmp_path, pack):
    data = b"\xef\xbb\xbf" + line(DOUBLE, extra=1) + b"\n" + line(LAST)
    (tmp_path / "p").write_bytes(pack(data.replace(b"\n", b"\r\n")))
    assert load_problems(tmp_path / "p") == PROBLEMS


BAD_FILES = {
    "is empty": b"\n",
    "line 2: not valid JSON": line(DOUBLE) + b"{oops",
    "line 1: not valid JSON .*too deep": b"[" * 200_000,
    "line 1: not valid JSON .*long": b"1" * 5000,
    "line 1: not a JSON object": b"[]",
    "line 1: prompt is missing": b'{"task_id": "a"}',
    "line 1: test is not a string": line(DOUBLE, test=None),
    "line 1: entry_point": line(DOUBLE, entry_point="a b"),
    "line 2: .*repeated": line(DOUBLE) * 2,
    "line 1: not UTF-8": "{}".encode("utf-16"),
    "damaged gzip": gzip.compress(line(DOUBLE))[:-12],
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_bad_files_are_explained(tmp_path, message):
    (tmp_path / "p").write_bytes(BAD_FILES[message])
    with pytest.raises(RasteerError, match=message):
        load_problems(tmp_path / "p")


def test_bad_paths_are_explained(tmp_path):
    for path in (tmp_path, tmp_path / "absent", "nul\0"):
        with pytest.raises(RasteerError, match="Cannot read"):
            load_samples(path)


def test_problems_come_from_the_hub(tmp_path, monkeypatch):
    def download(repo, name, repo_type):
        assert (repo, repo_type) == ("openai/openai_humaneval", "dataset")
        assert name == "openai_humaneval/test-00000-of-00001.parquet"
        return str(tmp_path / "p.parquet")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(RasteerError, match="--problems FILE"):
        load_problems(None)
    pd.DataFrame(map(asdict, PROBLEMS)).to_parquet(tmp_path / "p.parquet")
    assert load_problems(None) == PROBLEMS


@pytest.mark.parametrize("name", ["s.jsonl", "new/s.jsonl.gz"])
def test_samples_round_trip(tmp_path, name):
    samples = [Sample("a", ""), Sample("a", "é\u2028\r\n\ud800")]
    write_samples(tmp_path / name, samples)
    assert load_samples(tmp_path / name) == samples


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    write_samples(tmp_path / "s", [Sample("a", "old")])
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RasteerError, match="No space"):
        write_samples(tmp_path / "s", [Sample("a", "new")])
    assert load_samples(tmp_path / "s") == [Sample("a", "old")]
    assert os.listdir(tmp_path) == ["s"]


def test_trimming_cuts_at_the_earliest_stop():
    body = "    if x:\n        print(x)\n    # note\n    return x\n"
    assert trim_completion(body) == body
    for stop in STOP_SEQUENCES:
        assert trim_completion(f"{body}{stop} a\nclass B:") == body


def test_pass_at_1_weighs_problems_equally():
    grades = [Grade("a", passed, "") for passed in (True, False, False, False)] + [Grade("b", True, "")]
    assert pass_at_1(grades) == 0.625
    with pytest.raises(RasteerError):
        pass_at_1([])


def test_an_unknown_task_is_refused():
    with pytest.raises(RasteerError, match="own/9"):
        grade(PROBLEMS, [Sample("own/9", RIGHT)])


def test_nothing_runs_without_bubblewrap(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "bubblewrap" in sandbox_problem()
    with pytest.raises(RasteerError, match="--samples FILE"):
        grade(PROBLEMS, [Sample("own/0", f"    open({str(tmp_path / 'ran')!r}, 'w')")])
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("script", ["echo 'no namespaces' >&2; exit 1", "exit 0"])
def test_a_broken_bubblewrap_is_noticed(bubblewrap, tmp_path, monkeypatch, script):
    (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "could not run Python" in sandbox_problem()


@pytest.mark.slow
def test_the_modules_import_without_unix():
    code = (
        "import os, signal, sys; sys.modules['resource'] = None; del os.killpg, signal.SIGKILL\n"
        if os.name == "posix"
        else ""
    ) + "from rasteer_core.humaneval import grading, runner"
    subprocess.run([sys.executable, "-c", code], cwd=Path(sandbox.__file__).parents[2], check=True)


def test_grades_come_in_order_with_progress(bubblewrap):
    samples = [
        Sample("own/1", "    print('é')\n    return s[-1]"),
        Sample("own/0", "    return x"),
        Sample("own/0", f"    return helper(x)\ndef helper(x):\n{RIGHT}if __name__ == '__main__':\n    1 / 0"),
    ]
    seen = []
    assert grade(PROBLEMS, samples, on_progress=lambda *step: seen.append(step)) == [
        Grade("own/1", True, "passed"),
        Grade("own/0", False, "AssertionError"),
        Grade("own/0", True, "passed"),
    ]
    assert seen == [(1, 3), (2, 3), (3, 3)]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("", "AssertionError"),
        ("pass", "AssertionError"),
        ("return (x", "SyntaxError"),
        ("return '\ud800'", "UnicodeEncodeError"),
        ("import sys; sys.exit(0)", "SystemExit"),
        ("import os; os._exit(0)", "exited before the end"),
        ("input()", "EOFError"),
        ("raise ValueError('a\\x1b\\nb')", "ValueError: a  b"),
        ("while True: print('x' * 999)", "printed more"),
        ("print('x' * 2**21); return 2 * x", "printed more"),
        ("bytes(2**31); return 2 * x", "MemoryError"),
        ("import os; os.fork(); return 2 * x", "PermissionError"),
        ("import threading; threading.Thread().start(); return 2 * x", "RuntimeError"),
        ("open('new', 'w'); return 2 * x", "OSError: [Errno 30]"),
    ],
)
def test_bad_completions_fail(bubblewrap, body, reason):
    (result,) = grade(PROBLEMS, [Sample("own/0", body and f"    {body}")])
    assert not result.passed
    assert result.reason.startswith(reason)


@pytest.mark.parametrize("source", ["while True: pass", "import os, time; os.closerange(0, 64); time.sleep(30)"])
def test_an_endless_program_is_killed(bubblewrap, monkeypatch, source):
    collect, started = sandbox._collect, set()

    def watch(*args):
        result = collect(*args)
        started.update(set(psutil.Process().children(recursive=True)) - before)
        return result

    before = set(psutil.Process().children(recursive=True))
    monkeypatch.setattr(sandbox, "_collect", watch)
    assert run_sandboxed(source, timeout=1) == sandbox.Outcome(False, "timed out after 1 s")
    assert len(started) >= 2
    # An orphan stays a zombie where the machine's init process does not reap.
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(started, 1)[1])


@pytest.mark.parametrize("filtered", [True, False])
def test_there_is_no_network(bubblewrap, monkeypatch, filtered):
    if not filtered:  # The network namespace must hold without the system call filter too.
        monkeypatch.delitem(seccomp._DENIED_CALLS, "socket")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        outcome = run_sandboxed(f"import socket; socket.socket().connect({listener.getsockname()})")
        assert outcome.reason.startswith("PermissionError" if filtered else "ConnectionRefusedError")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_the_users_files_and_environment_are_hidden(bubblewrap, tmp_path, monkeypatch):
    private = tmp_path / "private"
    private.write_text("mine")
    for mode in "rw":
        assert run_sandboxed(f"open({str(private)!r}, {mode!r})").reason.startswith("FileNotFoundError")
    assert private.read_text() == "mine"
    monkeypatch.setenv("PRIVATE", "mine")
    assert run_sandboxed("import os; assert not {'PRIVATE', 'HOME'} & set(os.environ)").finished


def test_runs_are_repeatable(bubblewrap):
    source = "import random; raise ValueError(random.random(), hash('a'))"
    assert run_sandboxed(source) == run_sandboxed(source)
