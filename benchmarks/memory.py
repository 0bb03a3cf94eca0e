"""Peak memory of one step whose logits would not fit: `python -m benchmarks.memory`.

Each measurement has a process of its own, and includes the first call's compilation.
"""

import argparse
import subprocess
import sys

import numpy as np

import dualloss
from benchmarks.harness import host_peak_bytes, seconds


def torch_step(spec, params, inputs):
    import torch

    leaves = {name: torch.tensor(value, requires_grad=True) for name, value in params.items()}
    x, *rest = (torch.tensor(value) for value in inputs)
    return lambda: spec(x.requires_grad_(), *rest, params=leaves).backward()


def jax_step(spec, params, inputs):
    import jax

    arguments = jax.block_until_ready(jax.tree.map(jax.numpy.array, (params, *inputs)))
    step = jax.jit(jax.value_and_grad(lambda params, *x: spec(*x, params=params), (0, 1)))
    return lambda: jax.block_until_ready(step(*arguments))


def measure(name, framework, batch, dim, classes):
    rng, cls = np.random.default_rng(0), dualloss.LOSS_REGISTRY.get(name)
    has_head = "embedding_dim" in cls.field_kinds
    spec = cls(embedding_dim=dim, n_classes=classes) if has_head else cls()
    x, labels = rng.standard_normal((batch, dim), np.float32), rng.integers(classes, size=batch)
    inputs = x, x[::-1] + x if spec.input_names[1] == "keys" else labels
    params = spec.init(0)
    step, times = {"torch": torch_step, "jax": jax_step}[framework](spec, params, inputs), []
    peak = host_peak_bytes(lambda: times.append(seconds(step)))
    beyond = peak - sum(value.nbytes for value in params.values())
    size = f"{batch} × {dim}" + f" × {classes:,}" * has_head
    print(f"| {name}, {size} | {framework} | {beyond / 1e6:.0f} | {times[0]:.1f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("losses", nargs="*", default=["ArcFace", "CrossEntropy"])
    parser.add_argument(
        "--size",
        type=int,
        nargs=3,
        default=[4096, 128, 500_000],
        metavar="N",
        help="batch, dimension and classes",
    )
    parser.add_argument("--framework", choices=["torch", "jax"])
    options = parser.parse_args()
    if options.framework:
        for name in options.losses:
            measure(name, options.framework, *options.size)
        return
    print(
        "| work | framework | MB beyond parameters and gradients | first step, s |\n"
        + "|---" * 4
        + "|",
        flush=True,
    )
    for name in options.losses:
        for framework in ("torch", "jax"):
            arguments = [name, "--framework", framework, "--size", *map(str, options.size)]
            subprocess.run([sys.executable, "-m", "benchmarks.memory", *arguments], check=True)


if __name__ == "__main__":
    main()
