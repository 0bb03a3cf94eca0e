"""Memory with a new spec and another batch size at each step: `python -m benchmarks.churn`."""

import os
from pathlib import Path

import jax
import numpy as np
import torch

import dualloss

STEPS, SIZES = 5000, range(16, 48)
SPEC = dualloss.ArcFace(embedding_dim=16, n_classes=10)


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def in_torch(spec, x, y, weight):
    spec(
        torch.tensor(x, requires_grad=True),
        torch.tensor(y),
        params={"weight": torch.tensor(weight)},
    ).backward()


def in_jax(spec, x, y, weight):
    jax.grad(lambda x: spec(x, y, params={"weight": weight}))(x).block_until_ready()


def main():
    rng, weight = np.random.default_rng(0), SPEC.init(0)["weight"]
    print("| MB after step |", " | ".join(map(str, range(1000, STEPS + 1, 1000))), "|")
    print("|---" * (1 + STEPS // 1000) + "|")
    for name, step in (("torch", in_torch), ("JAX", in_jax)):
        readings = []
        for number in range(1, STEPS + 1):
            size, spec = SIZES[number % len(SIZES)], SPEC.replace(margin=number / (2 * STEPS))
            step(spec, rng.standard_normal((size, 16), np.float32), np.arange(size) % 10, weight)
            readings += [f"{resident_megabytes():.0f}"] if number % 1000 == 0 else []
        print(f"| {name} | {' | '.join(readings)} |", flush=True)


if __name__ == "__main__":
    main()
