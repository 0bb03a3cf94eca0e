"""Times the contenders of one piece of work in turns, after checking that they agree."""

import ctypes
import dataclasses
import gc
import importlib
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

Step = Callable[[], tuple]
"""Computes a loss and its gradients, waits for them, and returns (loss, *gradients)."""


@dataclasses.dataclass
class Work:
    name: str
    peer_name: str
    steps: dict[str, Step]
    """By column: "ours", and any of "peer", "compiled" and "user"."""
    floor: Callable[[], float]
    """Measures the least seconds that the hardware allows."""
    peak_bytes: Callable[[Step], int]
    to_numpy: Callable
    tolerance: float = 1e-3


WORKS: dict[str, Callable[[str], Work]] = {}
DEVICES: dict[str, tuple[str, ...]] = {}


def work(name: str, *devices: str):
    """Registers a function from a device, "cpu" or "gpu", to its `Work`."""

    def register(function):
        WORKS[name], DEVICES[name] = function, devices
        return function

    return register


def peer_module(name: str):
    """A peer's module, or None if it is not installed."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return None


def keep_freed_memory() -> None:
    """Stop glibc from handing memory back, so that no call pays for page faults by chance."""
    trim_threshold, mmap_max, arena_max = -1, -4, -8
    for option, value in ((trim_threshold, -1), (mmap_max, 0), (arena_max, 1)):
        ctypes.CDLL("libc.so.6").mallopt(option, value)


def seconds(step: Callable) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def median_seconds(step: Callable, rounds: int = 7) -> float:
    step()
    return statistics.median(seconds(step) for _ in range(rounds))


def measure(job: Work, rounds: int) -> dict:
    job.steps = {column: step for column, step in job.steps.items() if step}
    repeats = {}
    for column, step in job.steps.items():
        # A running loop: long enough for every contender to have settled.
        times = [seconds(step)]
        while len(times) < 8 or (sum(times) - max(times) < 4 and len(times) < 6000):
            times.append(seconds(step))
        repeats[column] = max(1, int(0.02 / times[-1]))
    _check_agreement(job)
    samples = {column: [] for column in job.steps}
    for _ in range(rounds):
        for column, step in job.steps.items():
            step()  # untimed: JAX is still freeing the last contender's memory
            total = sum(seconds(step) for _ in range(repeats[column]))
            samples[column].append(total / repeats[column])
    ours = np.array(samples["ours"])
    return {
        "work": job.name,
        "peer": job.peer_name,
        "seconds": {column: statistics.median(times) for column, times in samples.items()}
        | {"floor": job.floor()},
        "ratio": {column: float(np.median(times / ours)) for column, times in samples.items()},
        "peak_bytes": {column: job.peak_bytes(step) for column, step in job.steps.items()},
    }


def _check_agreement(job: Work) -> None:
    expected = [
        job.to_numpy(x)
        for x in job.steps.get("peer", job.steps.get("compiled", job.steps["ours"]))()
    ]
    for column, step in job.steps.items():
        for index, (actual, wanted) in enumerate(zip(step(), expected, strict=True)):
            error = np.linalg.norm(job.to_numpy(actual) - wanted) / np.linalg.norm(wanted)
            if not error < job.tolerance:
                raise AssertionError(
                    f"{job.name}: output {index} of {column} is off by {error:.1e}"
                )


def host_peak_bytes(step: Callable) -> int:
    """How far one step raises the process's resident memory. Linux with glibc only."""

    def status(key: str) -> int:
        return 1024 * int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # restarts the high-water mark
    before = status("VmRSS")
    step()
    return status("VmHWM") - before
