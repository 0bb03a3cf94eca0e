"""How each loss grows, and whether it stops compiling: `python -m benchmarks.sweep.growth`."""

import argparse
import os

os.environ.setdefault("DUALLOSS_FUSE", "always")
os.environ.setdefault("JAX_PLATFORMS", "cpu")


import jax
import numpy as np

from benchmarks.harness import host_peak_bytes, keep_freed_memory, seconds
from benchmarks.sweep.interfaces import INTERFACES
from benchmarks.sweep.problems import names, problem
from dualloss import tuning
from dualloss.spec import Labelled, Paired
from dualloss.torch_runtime import cache


def tenfold(name, interface):
    """How our time, the peer's time and our memory grow when the job is ten times as large."""
    in_pairs = isinstance(problem(name, "small").spec, (Labelled, Paired))
    figures = []
    for stretch in (0.6, 0.6 * 10**0.5) if in_pairs else (1 / 3, 10 / 3):
        given = problem(name, "large", stretch)
        ours, theirs = INTERFACES[interface](given)
        work = len(given.inputs[0]) ** (1 + in_pairs)
        # The least: the first calls at a new size pay for growing the heap.
        times = [min(seconds(step) for _ in range(5)) for step in (ours, theirs)]
        figures.append(np.array([*times, max(2**20, host_peak_bytes(ours))]) / work)
    return 10 * figures[1] / figures[0]


def compilations(name, steps=40):
    """The steps at which torch compiles, when each step has another batch size."""
    compiled, original = [], cache.Graph

    def counted(*arguments):
        compiled.append(step)
        return original(*arguments)

    cache.Graph = counted
    smallest = len(problem(name, "small").inputs[0])
    with tuning.override(inductor=False):
        for step in range(steps):
            batch = 2 + step * 17 % steps
            INTERFACES["torch call"](problem(name, "small", batch / smallest))[0]()
    cache.Graph = original
    return compiled


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("losses", nargs="*", help="unset, all")
    keep_freed_memory()
    print("time, the peer's time and memory in torch; the same in JAX; the steps that compile")
    for name in parser.parse_args().losses or names():
        factors = [*tenfold(name, "torch call"), *tenfold(name, "jax call")]
        print(f"{name:18}", *(f"{x:5.1f}" for x in factors), compilations(name), flush=True)
        jax.clear_caches()


main()
