"""Runs untrusted Python inside bubblewrap, and never outside it."""

import contextlib
import functools
import json
import math
import os
import platform
import re
import secrets
import selectors
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from rasteer_core.errors import RasteerError, require_range
from rasteer_core.humaneval.seccomp import MACHINES, seccomp_filter

MEMORY_BYTES = 1 << 30
OUTPUT_BYTES = 1 << 20

_SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64")
_STARTED = b"started\n"


@dataclass(frozen=True)
class Outcome:
    """Whether the program ran to its end within the limits, and if not, why."""

    finished: bool
    reason: str


def sandbox_problem() -> str | None:
    """None if a trial program runs in the sandbox, else the reason as a sentence."""
    try:
        outcome = run_sandboxed("import hashlib, math, re", timeout=30)
    except RasteerError as error:
        return str(error)
    return None if outcome.finished else f"Python does not work inside bubblewrap ({outcome.reason})."


def run_sandboxed(source: str, *, timeout: float = 10.0) -> Outcome:
    """Run Python source that may read the standard library, and may not write, connect or fork.

    Raises RasteerError if the sandbox cannot start, so that this is not taken for the program's failure.
    """
    require_range("timeout", timeout, 0.1, 3600)
    proof = secrets.token_hex(16)  # An exit status is no proof: the program can exit with any.
    try:
        captured, overrun = _run(_bubblewrap(), source, proof, timeout)
    except (OSError, subprocess.SubprocessError) as error:
        raise RasteerError(f"bubblewrap could not be started ({error}). Check its installation.") from error
    if overrun:
        return Outcome(False, overrun)
    output, report = captured
    if not report.startswith(_STARTED):
        raise RasteerError(
            f"bubblewrap could not run Python ({_printable(output[-300:]) or 'no message'}). "
            "It needs user namespaces, which a container or an AppArmor rule may forbid."
        )
    report = report.removeprefix(_STARTED)
    if report == proof.encode():
        return Outcome(True, "")
    return Outcome(False, _printable(report[:200]).removesuffix(":") or "exited before the end")


def _bubblewrap() -> str:
    if platform.system() != "Linux":
        raise RasteerError("The sandbox needs bubblewrap, which runs only on Linux.")
    if platform.machine() not in MACHINES or sys.maxsize < 2**32:
        raise RasteerError("The sandbox needs a 64-bit Python on x86_64 or aarch64.")
    if (path := shutil.which("bwrap")) is None:
        raise RasteerError("bubblewrap is not installed (on Debian or Ubuntu: apt install bubblewrap).")
    return path


def _run(bwrap: str, source: str, proof: str, timeout: float) -> tuple[list[bytes], str | None]:
    limits = {
        "RLIMIT_AS": MEMORY_BYTES,
        "RLIMIT_CORE": 0,
        "RLIMIT_CPU": math.ceil(timeout) + 1,  # Holds even while this process is suspended.
        "RLIMIT_FSIZE": 0,
        "RLIMIT_NOFILE": 64,
    }
    runner = Path(__file__).with_name("runner.py").read_text(encoding="utf-8")
    reader, writer = os.pipe()
    with (
        open(reader, "rb"),
        open(writer, "wb") as our_end,
        tempfile.TemporaryFile() as request,
        tempfile.TemporaryFile() as rules,
    ):
        request.write(json.dumps({"source": source, "proof": proof, "report": writer, "limits": limits}).encode())
        request.seek(0)
        rules.write(seccomp_filter())
        rules.seek(0)
        isolation = ["--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent"]
        with subprocess.Popen(
            [bwrap, *isolation, "--seccomp", str(rules.fileno()), *_python_command(), runner],
            stdin=request,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=(writer, rules.fileno()),
            env={},
            start_new_session=True,  # No terminal to type into, and one group to kill.
        ) as process:
            assert process.stdout is not None
            pipes = [process.stdout.fileno(), reader]
            try:
                our_end.close()
                return _collect(pipes, timeout)
            finally:
                # The group holds the sandbox's init process, whose death ends everything inside.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                _collect(pipes, 5)  # The pipes close once the kill has taken effect.


def _collect(pipes: list[int], timeout: float) -> tuple[list[bytes], str | None]:
    """Read the pipes until all close or a limit is passed. Returns their contents, and that limit."""
    deadline = time.monotonic() + timeout
    data = {pipe: bytearray() for pipe in pipes}
    with selectors.DefaultSelector() as selector:
        for pipe in pipes:
            selector.register(pipe, selectors.EVENT_READ)
        while selector.get_map():
            if (left := deadline - time.monotonic()) <= 0:
                return [], f"timed out after {timeout:g} s"
            for key, _ in selector.select(left):
                if chunk := os.read(key.fd, 1 << 16):
                    data[key.fd] += chunk
                else:
                    selector.unregister(key.fd)
            if sum(map(len, data.values())) > OUTPUT_BYTES:
                return [], f"printed more than {OUTPUT_BYTES >> 20} MiB"
    return [bytes(data[pipe]) for pipe in pipes], None


@functools.cache
def _python_command() -> tuple[str, ...]:
    """bubblewrap's arguments for a read-only root that holds only Python, up to its `-c`.

    Python's prefix is not bound whole: it can be ~/.local or the home folder itself.
    """
    python = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    base = sysconfig.get_paths(vars={"base": sys.base_prefix, "platbase": sys.base_exec_prefix})
    stdlibs = sorted({Path(base[name]).resolve() for name in ("stdlib", "platstdlib")})
    libraries = _shared_libraries([python, *(so for lib in stdlibs for so in lib.glob("lib-dynload/*.so"))])
    args: list[str | Path] = []
    for path in map(str, (*_SYSTEM_LIBRARIES, "/etc/ld.so.cache", python, *stdlibs, *libraries)):
        args += ["--ro-bind-try", path, path]
    for packages in (lib / "site-packages" for lib in stdlibs):
        if packages.is_dir() and not packages.is_symlink():
            args += ["--tmpfs", packages, "--remount-ro", packages]
    # With no /proc, the loader cannot find libraries relative to the executable.
    if folders := sorted({str(library.parent) for library in libraries}):
        args += ["--setenv", "LD_LIBRARY_PATH", ":".join(folders)]
    args += ["--setenv", "PYTHONHASHSEED", "0", "--hostname", "sandbox", "--remount-ro", "/", "--chdir", "/"]
    return tuple(map(str, [*args, python, "-BPSu", "-X", "utf8", "-c"]))


def _shared_libraries(binaries: list[Path]) -> list[Path]:
    """What the binaries load from outside the system's folders, as under pyenv and conda."""
    if (ldd := shutil.which("ldd")) is None:
        return []
    listing = subprocess.run([ldd, *binaries], capture_output=True, timeout=60).stdout
    found = re.findall(r"^\s+(?:.+ => )?(/.*) \(0x", os.fsdecode(listing), re.MULTILINE)
    paths = {Path(os.path.normpath(path)) for path in found}
    return sorted(path for path in paths if not any(map(path.is_relative_to, _SYSTEM_LIBRARIES)))


def _printable(data: bytes) -> str:
    """One line with no control characters, since it ends up in a terminal."""
    return "".join(c if c.isprintable() else " " for c in data.decode(errors="replace")).strip()
