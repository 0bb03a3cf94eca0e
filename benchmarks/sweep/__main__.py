"""Times every loss through every interface on the CPU: `python -m benchmarks.sweep [LOSS ...]`."""

import argparse
import fnmatch
import itertools
import json
import os
import statistics
import sys
import traceback
from pathlib import Path

os.environ.setdefault("DUALLOSS_FUSE", "always")  # where a running loop ends up, without the wait
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import jax
import numpy as np

from benchmarks.harness import keep_freed_memory, seconds
from benchmarks.sweep.interfaces import INTERFACES
from benchmarks.sweep.problems import SIZES, names, problem


def measure(ours, theirs, rounds):
    """Both medians in seconds, and the median of each round's ratio."""
    for actual, wanted in zip(ours(), theirs(), strict=True):
        actual, wanted = (
            np.asarray(getattr(x, "detach", lambda x=x: x)()) for x in (actual, wanted)
        )
        error = np.linalg.norm(actual - wanted) / (np.linalg.norm(wanted) + 1e-30)
        if not error < 1e-2:
            raise AssertionError(f"ours and the peer differ by {error:.1e}")
    repeats = [range(1 + int(0.002 / min(seconds(x), seconds(x)))) for x in (ours, theirs)]
    times = [
        [
            statistics.median(seconds(x) for _ in n)
            for x, n in zip((ours, theirs), repeats, strict=True)
        ]
        for _ in range(rounds if len(repeats[0]) < 4 else 4 * rounds)  # short calls vary more
    ]
    ours, theirs = np.array(times).T
    return {"ours": np.median(ours), "peer": np.median(theirs), "ratio": np.median(ours / theirs)}


def report(case, path):
    times = f"{case['ours'] * 1e3:9.3f} ms against {case['peer'] * 1e3:9.3f}: {case['ratio']:5.2f}"
    print(f"{case['loss']:18} {case['size']:6} {case['interface']:14} {times}", flush=True)
    if path is not None:
        with path.open("a") as file:
            print(json.dumps(case), file=file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("losses", nargs="*", help="unset, all")
    parser.add_argument("--interfaces", nargs="+", default=["*"], help=", ".join(INTERFACES))
    parser.add_argument("--sizes", nargs="+", default=SIZES, choices=SIZES)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, help="append a line for each case here")
    options = parser.parse_args()
    keep_freed_memory()
    chosen = [x for x in INTERFACES if any(fnmatch.fnmatch(x, each) for each in options.interfaces)]
    failures = 0
    for name, size in itertools.product(options.losses or names(), options.sizes):
        given = problem(name, size)
        for interface in chosen:
            case = {"loss": name, "size": size, "interface": interface}
            try:
                steps = INTERFACES[interface](given)
                if steps is not None:
                    report(case | measure(*steps, options.rounds), options.json)
            except Exception:  # an hour's run should not end at its first fault
                failures += 1
                print(f"FAILED {case}\n{traceback.format_exc()}", file=sys.stderr)
        jax.clear_caches()
    sys.exit(1 if failures else 0)


main()
