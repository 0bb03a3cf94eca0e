"""The ways to call a loss. Each gives our step and the peer's, or None where it does not apply."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import torch
from flax import linen, nnx

import dualloss as dl
from benchmarks.sweep import lean
from benchmarks.sweep.peers import peer
from benchmarks.sweep.toolkits import JAX, NUMPY, TORCH

_CONVERT = {id(TORCH): torch.tensor, id(JAX): jnp.asarray, id(NUMPY): np.asarray}


def arrays(problem, xp):
    convert = _CONVERT[id(xp)]
    return [convert(x) for x in problem.inputs], {k: convert(x) for k, x in problem.params.items()}


def step(xp, loss, inputs, params, trains=True):
    """Returns `loss(inputs, params)`; if it `trains`, with the first input's gradient after it."""
    if xp is NUMPY or (xp is TORCH and not trains):
        return lambda: (loss(inputs, params),)
    if not trains:
        forward = jax.jit(loss)
        return lambda: (forward(inputs, params).block_until_ready(),)
    if xp is TORCH:
        leaves = [x.requires_grad_() for x in (inputs[0], *params.values())]
        upstream = torch.ones_like(loss(inputs, params))

        def in_torch():
            value = loss(inputs, params)
            return value, *torch.autograd.grad(value, leaves, upstream)

        return in_torch

    @jax.jit
    def in_jax(inputs, params, upstream):
        value, pull = jax.vjp(lambda x, p: loss([x, *inputs[1:]], p), inputs[0], params)
        return value, *jax.tree.leaves(pull(upstream if value.ndim else jnp.ones_like(value)))

    upstream = jnp.ones(jax.eval_shape(loss, inputs, params).shape)
    return lambda: jax.block_until_ready(in_jax(inputs, params, upstream))


def pure(xp, problem, reduction="mean", masked=False, trains=True):
    spec = problem.spec
    if reduction != "mean":
        if "reduction" not in spec.fields():
            return None
        spec = spec.replace(reduction=reduction)
    mask = _CONVERT[id(xp)](np.arange(len(problem.inputs[0])) % 5 != 1) if masked else None
    theirs = peer(problem, xp, reduction, mask)
    losses = (lambda x, p: spec(*x, params=p, mask=mask)), (lambda x, p: theirs(*x, **p))
    given = arrays(problem, xp)
    return [step(xp, loss, *given, trains) for loss in losses]


def weighted_sum(xp, problem):
    """The loss, and half of its twin with the other reduction. A head's terms share parameters."""
    if "reduction" not in problem.spec.fields():
        return None
    spec = problem.spec.named("a") + 0.5 * problem.spec.replace(reduction="sum").named("b")
    mean, total = peer(problem, xp), peer(problem, xp, "sum")
    losses = [
        lambda x, p: spec(*x, params={"a": p, "b": p} if p else None),
        lambda x, p: mean(*x, **p) + 0.5 * total(*x, **p),
    ]
    given = arrays(problem, xp)
    return [step(xp, loss, *given) for loss in losses]


def score(xp, problem):
    if not problem.spec.takes_logits():
        return None
    losses = [
        lambda x, p: problem.spec.get_score(x[0], params=p),
        lambda x, p: lean.score(problem.name, xp, x[0], **p),
    ]
    return [step(xp, loss, *arrays(problem, xp), trains=False) for loss in losses]


def unjitted(problem):
    (inputs, params), theirs = arrays(problem, JAX), peer(problem, JAX)
    if problem.name == "CTC":  # op by op, its scan would compile at every call
        theirs = jax.jit(theirs)
    return [
        lambda: (problem.spec(*inputs, params=params).block_until_ready(),),
        lambda: (theirs(*inputs, **params).block_until_ready(),),
    ]


class TorchPeer(torch.nn.Module):
    def __init__(self, loss, params):
        super().__init__()
        self.loss, self.names = loss, list(params)
        for name, value in params.items():
            self.register_parameter(name, value)

    def forward(self, *inputs):
        return self.loss(*inputs, **{name: getattr(self, name) for name in self.names})


def torch_module(problem, wrap=lambda module: module):
    ours, inputs = dl.torch.Loss(problem.spec), arrays(problem, TORCH)[0]
    ours.restore(problem.params, {})
    params = dict(ours.named_parameters())
    modules = wrap(ours), wrap(TorchPeer(peer(problem, TORCH), params))
    return [step(TORCH, lambda x, _, m=m: m(*x), inputs, params) for m in modules]


def torch_compiled(problem):
    torch.compiler.reset()
    return torch_module(problem, functools.partial(torch.compile, dynamic=False))


class NnxPeer(nnx.Module):
    def __init__(self, loss, params):
        self.loss, self.names = loss, tuple(params)
        for name, value in params.items():
            setattr(self, name, nnx.Param(value))

    def __call__(self, *inputs):
        return self.loss(*inputs, **{name: getattr(self, name)[...] for name in self.names})


def nnx_module(problem):
    ours, (inputs, params) = dl.nnx.Loss(problem.spec, rngs=nnx.Rngs(0)), arrays(problem, JAX)
    ours.restore(params, {})

    @nnx.jit
    def train(module, x, *rest):
        value, grads = nnx.value_and_grad(lambda x, m: m(x, *rest), argnums=(0, 1))(x, module)
        return value, *jax.tree.leaves(grads)

    modules = ours, NnxPeer(peer(problem, JAX), params)
    return [lambda m=m: jax.block_until_ready(train(m, *inputs)) for m in modules]


def linen_module(problem):
    class Peer(linen.Module):
        def __call__(self, *inputs):
            return peer(problem, JAX)(*inputs, **self.variables.get("params", {}))

    state = {"batch_stats": problem.spec.init_state()}
    return [
        step(JAX, lambda x, p, m=m: m.apply({"params": p, **state}, *x), *arrays(problem, JAX))
        for m in (dl.linen.Loss(problem.spec), Peer())
    ]


def _for(framework, xp):
    return {
        f"{framework} call": functools.partial(pure, xp),
        f"{framework} forward": functools.partial(pure, xp, trains=False),
        f"{framework} mask": functools.partial(pure, xp, masked=True),
        f"{framework} sum": functools.partial(pure, xp, reduction="sum"),
        f"{framework} none": functools.partial(pure, xp, reduction="none"),
        f"{framework} terms": functools.partial(weighted_sum, xp),
        f"{framework} score": functools.partial(score, xp),
    }


INTERFACES = {
    **_for("torch", TORCH),
    "torch module": torch_module,
    "torch compile": torch_compiled,
    **_for("jax", JAX),
    "jax unjitted": unjitted,
    "jax nnx": nnx_module,
    "jax linen": linen_module,
    "numpy call": functools.partial(pure, NUMPY),
}
