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
from typing import Generic, TypeVar

import psutil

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


def require(condition: bool, failure: str) -> None:
    if not condition:
        raise SystemExit(f"The benchmark failed: {failure}")
