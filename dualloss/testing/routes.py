"""Runs a case by each route, such as fused torch or Linen, and gives what came out in numpy."""

import importlib.util
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dualloss import tree, tuning
from dualloss.ops import Array
from dualloss.spec import Spec
from dualloss.testing.cases import Case, is_floating
from dualloss.testing.oracle import upstream_for

# XLA maps pages for each kernel that it compiles, and crashes at Linux's limit of 65,530 maps.
_MOST_JAX_PROGRAMS = 1000


class Outcome(NamedTuple):
    values: dict[str, Array]
    """The loss and the state; for the random case, the scores and logits too."""
    gradients: dict[str, Array]


class Route(NamedTuple):
    name: str
    framework: str
    run: Callable[[Spec, Case, str, str], Outcome]
    settings: dict[str, Any]

    def devices(self) -> list[str]:
        """Of "cpu" and "gpu", those that it can run on here."""
        packages = ("torch",) if self.framework == "torch" else ("jax", "flax")
        if not all(importlib.util.find_spec(package) for package in packages):
            return []
        framework = importlib.import_module(self.framework)
        if self.framework == "torch":
            return ["cpu", "gpu"] if framework.cuda.is_available() else ["cpu"]
        return ["cpu", "gpu"] if framework.default_backend() == "gpu" else ["cpu"]

    def __call__(self, spec: Spec, case: Case, dtype: str, device: str) -> Outcome:
        with tuning.override(strict=True, **self.settings):
            return self.run(spec, case, dtype, device)


def run_numpy(spec: Spec, case: Case) -> tuple[dict[str, Array], dict[str, Any]]:
    """The reference values, and the state that they were computed with."""
    state = _advanced(spec, case.inputs, case.params, case.options)
    loss = spec(*case.inputs, params=case.params, state=state, **case.options)
    values = _values(
        spec,
        case,
        loss,
        state,
        lambda name: getattr(spec, name)(case.inputs[0], params=case.params),
    )
    return values, state


def _advanced(spec: Spec, inputs: Any, params: Any, options: dict[str, Any]) -> dict[str, Any]:
    state = spec.init_state()
    return spec.update(state, *inputs, params=params, mask=options.get("mask")) if state else {}


def _values(spec: Spec, case: Case, loss: Array, state: Any, ask: Any) -> dict[str, Array]:
    values = {"loss": loss, **tree.by_path({"state": state})}
    # Past two axes, only the targets may have told which holds the classes.
    if spec.takes_logits() and case.name == "random" and np.ndim(case.inputs[0]) <= 2:
        values |= {"scores": ask("get_score"), "logits": ask("get_logits")}
    return values


def _converted(spec: Spec, case: Case, dtype: str, convert: Any) -> tuple[Any, dict[str, Any]]:
    """Inputs in `dtype`; parameters and weights in at least float32, as in mixed precision."""
    wide = "float64" if dtype == "float64" else "float32"

    def to(wanted: str, arrays: Any) -> Any:
        return tree.map_leaves(lambda x: convert(x, wanted if is_floating(x) else None), arrays)

    given = case.differentiable(spec)
    arguments = {
        "inputs": to(dtype, given["inputs"]),
        "params": to(dtype if case.half_params else wide, given["params"]),
    }
    return arguments, to(wide, case.options)


def _run_torch(spec: Spec, case: Case, dtype: str, device: str) -> Outcome:
    import torch

    from dualloss.torch import Loss

    place = "cuda" if device == "gpu" else "cpu"

    def convert(x: Array, wanted: str | None) -> Any:
        return torch.tensor(
            x.copy(), dtype=getattr(torch, wanted) if wanted else None, device=place
        )

    arguments, options = _converted(spec, case, dtype, convert)
    module = Loss(spec, device=place)
    module.load_state_dict(module.state_dict() | tree.by_path(arguments["params"]), assign=True)
    arguments["params"] = module.get_params()
    leaves = {
        p: x.requires_grad_() for p, x in tree.by_path(arguments).items() if x.is_floating_point()
    }
    inputs = list(arguments["inputs"].values())
    with torch.autocast(place, torch.bfloat16, enabled=case.autocast):
        loss = module(*inputs, **options)
    loss.backward(loss.new_tensor(upstream_for(loss.shape)))
    with torch.no_grad():
        values = _values(
            spec, case, loss, module.get_state(), lambda f: getattr(module, f)(inputs[0])
        )
    gradients = {p: torch.zeros_like(x) if x.grad is None else x.grad for p, x in leaves.items()}
    return Outcome(
        {name: x.detach().cpu().numpy() for name, x in values.items()},
        {path: x.double().cpu().numpy() for path, x in gradients.items()},
    )


def _on_jax(bind: Any) -> Callable[[Spec, Case, str, str], Outcome]:
    """`bind(spec, params)` gives a function that calls a method and returns the state too."""

    def run(spec: Spec, case: Case, dtype: str, device: str) -> Outcome:
        import jax
        import jax.numpy as jnp

        if len(jax.devices(device)[0].client.live_executables()) > _MOST_JAX_PROGRAMS:
            jax.clear_caches()
        with jax.enable_x64(dtype == "float64"), jax.default_device(jax.devices(device)[0]):
            arguments, options = _converted(spec, case, dtype, jnp.asarray)
            leaves: list[Array] = []
            structure = tree.flatten(arguments, leaves)

            def loss_of(leaves: list[Array]) -> Any:
                given = tree.unflatten(structure, leaves)
                return bind(spec, given["params"])("__call__", *given["inputs"].values(), **options)

            loss, pull_back, state = jax.vjp(loss_of, leaves, has_aux=True)
            (gradients,) = pull_back(jnp.asarray(upstream_for(loss.shape), loss.dtype))
            call, first = bind(spec, arguments["params"]), next(iter(arguments["inputs"].values()))
            values = _values(spec, case, loss, state, lambda name: call(name, first)[0])
        by_path = zip(tree.paths(structure), gradients, strict=True)
        return Outcome(
            {name: np.asarray(x) for name, x in values.items()},
            {
                path: np.asarray(x, np.float64)
                for path, x in by_path
                if x.dtype != jax.dtypes.float0
            },
        )

    return run


def _pure(spec: Spec, params: Any) -> Any:
    def call(method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__":
            return getattr(spec, method)(*inputs, params=params), None
        state = _advanced(spec, inputs, params, options)
        return spec(*inputs, params=params, state=state, **options), state

    return call


def _nnx(spec: Spec, params: Any) -> Any:
    from flax import nnx

    from dualloss.nnx import Loss

    module = Loss(spec, rngs=nnx.Rngs(0))
    nnx.update(module, params)
    return lambda method, *x, **options: (
        getattr(module, method)(*x, **options),
        module.get_state(),
    )


def _linen(spec: Spec, params: Any) -> Any:
    from dualloss.linen import Loss

    def call(method: str, *inputs: Any, **options: Any) -> Any:
        variables = {"params": params, "batch_stats": spec.init_state()}
        apply: Any = Loss(spec).apply
        result, changed = apply(variables, *inputs, method=method, mutable="batch_stats", **options)
        return result, changed["batch_stats"]

    return call


# Blocks of two columns send the smallest head through the log-sum-exp primitive.
ROUTES = {
    backend.name: backend
    for backend in (
        Route("torch eager", "torch", _run_torch, {"fuse": "never"}),
        Route("torch fused", "torch", _run_torch, {"fuse": "always", "block_columns": 2}),
        Route("jax", "jax", _on_jax(_pure), {"fuse": "always"}),
        Route("jax blocked", "jax", _on_jax(_pure), {"fuse": "always", "block_columns": 2}),
        Route("nnx", "jax", _on_jax(_nnx), {"fuse": "always"}),
        Route("linen", "jax", _on_jax(_linen), {"fuse": "always"}),
    )
}
