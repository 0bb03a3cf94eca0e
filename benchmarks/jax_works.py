"""The JAX benchmarks. Every contender runs under `jit`, so the peer is the compiled version too."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax

import dualloss
from benchmarks.harness import Work, median_seconds, peer_module, work


def step(loss, *arguments, leaves=1):
    """`loss(*arguments)` and its gradients for the first `leaves` of them."""
    jitted = jax.jit(jax.value_and_grad(loss, tuple(range(leaves))))

    def run():
        value, gradients = jax.block_until_ready(jitted(*arguments))
        return value, *gradients

    run.analyse = lambda: jitted.lower(*arguments).compile().memory_analysis()
    return run


def jax_work(name, peer_name, steps, floor, tolerance=1e-3):
    def peak_bytes(run):
        memory = run.analyse()
        return memory.temp_size_in_bytes + memory.output_size_in_bytes

    to_numpy = functools.partial(np.asarray, dtype=np.float32)
    return Work(f"JAX {name}", peer_name, steps, floor, peak_bytes, to_numpy, tolerance)


def bandwidth_floor(x, y):
    """Two arrays read and a new one written."""
    add = jax.jit(jnp.add)
    return median_seconds(lambda: add(x, y).block_until_ready())


def head_floor(x, weight, dtype):
    a = jnp.ones((2048 if jax.default_backend() == "cpu" else 8192, 4096), dtype)
    product = jax.jit(lambda a: a @ a.T)
    rate = len(a) ** 2 * 4096 / median_seconds(lambda: product(a).block_until_ready())
    return 3 * len(x) * weight.size / rate


def normal(*shape):
    return jnp.asarray(np.random.default_rng(shape).standard_normal(shape, np.float32))


@work("jax-focal", "cpu", "gpu")
def focal(device):
    x = normal(16384 if device == "gpu" else 4096, 4096)
    t = (x[::-1] > 1.3).astype(x.dtype)
    steps = {
        "ours": step(dualloss.SigmoidFocal(), x, t),
        "peer": step(lambda x, t: optax.sigmoid_focal_loss(x, t, alpha=0.25).mean(), x, t),
    }
    name = f"SigmoidFocal, {x.size >> 20}M elements"
    return jax_work(name, "optax", steps, lambda: bandwidth_floor(x, t))


def arcface(batch, dim, classes, device):
    spec = dualloss.ArcFace(embedding_dim=dim, n_classes=classes)
    dtype = jnp.bfloat16 if device == "gpu" else jnp.float32
    x, weight = normal(batch, dim).astype(dtype), normal(classes, dim)
    y = jnp.asarray(np.random.default_rng(0).integers(classes, size=batch))

    def peer(x, weight, y):
        unit = [(v / jnp.linalg.norm(v, axis=1, keepdims=True)).astype(dtype) for v in (x, weight)]
        cos = jnp.dot(unit[0], unit[1].T, preferred_element_type=jnp.float32)
        target = jnp.take_along_axis(cos, y[:, None], 1)
        target = target * math.cos(spec.margin) - jnp.sqrt(1 - target**2) * math.sin(spec.margin)
        logits = spec.scale * jnp.where(y[:, None] == jnp.arange(classes), target, cos)
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    def ours(x, weight, y):
        return spec(x, y, params={"weight": weight})

    steps = {"ours": step(ours, x, weight, y, leaves=2), "peer": step(peer, x, weight, y, leaves=2)}
    name = f"ArcFace, {batch} × {dim} × {classes:,}"
    floor = functools.partial(head_floor, x, weight, dtype)
    return jax_work(name, "optax", steps, floor, 5e-2 if device == "gpu" else 1e-3)


work("jax-arcface", "cpu")(functools.partial(arcface, 512, 128, 50_000))
work("jax-arcface-1024", "gpu")(functools.partial(arcface, 1024, 512, 360_232))
work("jax-arcface-4096", "gpu")(functools.partial(arcface, 4096, 512, 360_232))


@work("jax-ssim", "cpu", "gpu")
def ssim(device):
    dm_pix = peer_module("dm_pix")
    size = (1080, 1920) if device == "gpu" else (512, 512)
    y = jax.nn.sigmoid(normal(4, *size, 3))
    x = y + 0.1 * normal(4, *size, 3)[::-1]
    steps = {
        "ours": step(dualloss.SSIM(), x, y),
        "peer": dm_pix and step(lambda x, y: 1 - dm_pix.ssim(x, y).mean(), x, y),
    }
    name = "SSIM, 4 × {} × {} × 3".format(*size)
    return jax_work(name, "dm-pix", steps, lambda: bandwidth_floor(x, y), 1e-2)
