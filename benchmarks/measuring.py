"""Clocks, memory gauges and the table that every benchmark prints."""

import os
import platform
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, Generic, TypeVar

import psutil

from rasteer_core.text.labels import size_label

T = TypeVar("T")


@dataclass(frozen=True)
class Measured(Generic[T]):
    value: T
    seconds: float
    start_bytes: int
    peak_bytes: int

    @property
    def extra_bytes(self) -> int:
        return self.peak_bytes - self.start_bytes


def measure(work: Callable[[], T]) -> Measured[T]:
    process = psutil.Process()
    finished = threading.Event()
    samples = [process.memory_info().rss]

    def sample() -> None:
        while not finished.wait(0.05):
            samples.append(process.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    start = time.perf_counter()
    value = work()
    seconds = time.perf_counter() - start
    finished.set()
    return Measured(value, seconds, samples[0], max(samples))


@contextmanager
def empty_cache() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RASTEER_CACHE"] = folder
        yield Path(folder)


def hardware() -> str:
    name = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next(line.split(": ")[1] for line in lines if line.startswith("model name"))
    return f"{name}, {psutil.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"


def header(*columns: str) -> None:
    print(f"\n{hardware()}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def tabulate_rounds(rounds: list[dict[str, Measured[Any]]], baseline: str) -> dict[str, float]:
    """Print each work's time as a share of the baseline's in the same round, and return the median shares.

    A shared machine's speed drifts by more than the room under a limit, so one round is not enough.
    """
    shares = {name: [runs[name].seconds / runs[baseline].seconds for runs in rounds] for name in rounds[0]}
    header(f"Work (median of {len(rounds)})", "Time", "Against the baseline", "Range", "Peak above the loaded process")
    for name, share in shares.items():
        seconds = median(runs[name].seconds for runs in rounds)
        peak = size_label(max(runs[name].extra_bytes for runs in rounds))
        row(name, f"{seconds:.2f} s", f"{median(share):.2f}", f"{min(share):.2f} to {max(share):.2f}", peak)
    return {name: median(share) for name, share in shares.items()}


def require(condition: bool, failure: str) -> None:
    if not condition:
        raise SystemExit(f"The benchmark failed: {failure}")
