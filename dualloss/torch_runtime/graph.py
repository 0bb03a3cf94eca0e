"""Traces a function, backward pass included, and compiles it with Inductor.

`torch.compile` cannot do this job. It fails on a gradient taken inside activation checkpointing,
shares one recompile limit among all specs, and costs more per call than a small loss does.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from dualloss import tuning
from dualloss.torch_runtime.cpu import with_huge_pages
from dualloss.torch_runtime.modes import within

# Below this many elements a graph runs on one thread: on busy cores, waking a second one can
# take a thousand times longer than the work.
_PARALLEL_ELEMENTS = 2**16
COSTLY_OPS: set[Any] = set()
"""The primitives add their ops here, which no second pass should repeat."""
_PLAIN = (Tensor, torch.nn.Parameter)
COLLECTIVE_OPS: set[Any] = set()
"""The ops that other processes take part in."""


class Graph:
    def __init__(
        self,
        function: Callable[[Sequence[Tensor]], list[Any]],
        tensors: Sequence[Tensor],
        varying: Collection[tuple[int, int]],
    ) -> None:
        """`varying` holds the (tensor, axis) pairs whose size the graph takes at run time.

        The thread must be in none of torch's modes.
        """
        from torch._guards import TracingContext, tracing
        from torch._subclasses import FakeTensorMode
        from torch.fx.experimental.proxy_tensor import make_fx
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        self.orders = [_axis_order(tensor) for tensor in tensors]
        self.parallel = _is_parallel(tensors)
        self.shapes = ShapeEnv(duck_shape=False)
        mode = FakeTensorMode(shape_env=self.shapes)
        # A GPU's backward pass would run in yet another thread.
        with torch.no_grad(), torch.autograd.set_multithreading_enabled(False), within("fusing"):
            fakes = [
                _fake(
                    mode, tensor, order, [(index, axis) in varying for axis in range(tensor.ndim)]
                )
                for index, (tensor, order) in enumerate(zip(tensors, self.orders, strict=True))
            ]
            # Inductor's disk cache restores only the guards on sizes that are inputs themselves.
            self.symbolic = sorted(varying)
            sizes = [fakes[index].shape[axis] for index, axis in self.symbolic]
            trace = make_fx(lambda *inputs: function(inputs[: len(fakes)]), tracing_mode="symbolic")
            traced = trace(*fakes, *sizes)
        self.has_primitive = any(node.target in COSTLY_OPS for node in traced.graph.nodes)
        self.has_collective = any(node.target in COLLECTIVE_OPS for node in traced.graph.nodes)
        if not self.has_primitive:
            traced = _without_repeats(traced)
        self.run: Callable[[list[Any]], Any] = lambda inputs: traced(*inputs)
        if tuning.current.inductor:
            with torch.no_grad(), tracing(TracingContext(mode)), within(None):
                self.run = _generate_code(traced, [*fakes, *sizes], self.parallel)
        self.guards = self.shapes.produce_guards_expression(_sizes(fakes), ignore_static=False)

    def accepts(self, tensors: Sequence[Tensor]) -> bool:
        return (
            self.orders == [_axis_order(tensor) for tensor in tensors]
            and self.parallel == _is_parallel(tensors)
            and (
                not self.guards
                or self.shapes.evaluate_guards_expression(self.guards, _sizes(tensors))
            )
        )

    def try_out(self, tensors: Sequence[Tensor]) -> None:
        """Whatever is amiss with the compiler's private names shows now, while we can fall back."""
        self.accepts(tensors)
        if not self.has_collective:
            with torch.no_grad():
                self.launch_for(tensors)(tensors)

    def launch_for(self, tensors: Sequence[Tensor]) -> Callable[[Sequence[Tensor]], Any]:
        """Runs the graph on tensors that are laid out as these are."""
        run, orders = self.run, self.orders
        sizes = [tensors[index].shape[axis] for index, axis in self.symbolic]
        packed = all(type(x) in _PLAIN and x.is_contiguous() for x in tensors)

        def launch(tensors: Sequence[Tensor]) -> Any:
            readable = map(in_memory, tensors)
            return run([*(readable if packed else map(_packed, readable, orders)), *sizes])

        def without_autocast(tensors: Sequence[Tensor]) -> Any:
            with torch.autocast(tensors[0].device.type, enabled=False):
                return launch(tensors)

        return without_autocast if torch.is_autocast_enabled(tensors[0].device.type) else launch


def in_memory(x: Tensor) -> Tensor:
    """`x` as generated code reads it. torch keeps some signs, and some zeros, only as a flag."""
    if x.is_neg():
        return x.resolve_neg()
    return x if x.data_ptr() else torch.zeros(x.shape, dtype=x.dtype, device=x.device)


def _without_repeats(graph: Any) -> Any:
    """Terms of a sum repeat work, such as a softmax, and Inductor would keep both copies."""
    from torch._functorch.compile_utils import fx_graph_cse

    if any(
        getattr(getattr(n.target, "_schema", None), "is_mutable", False) for n in graph.graph.nodes
    ):
        return graph
    return torch.fx.GraphModule(graph, fx_graph_cse(graph.graph))


def _generate_code(graph: Any, inputs: list[Any], parallel: bool) -> Any:
    from torch._functorch import config
    from torch._inductor.compile_fx import compile_fx, compile_fx_inner

    from dualloss.torch_runtime import repair

    if not repair.IS_SOUND and inputs[0].is_cpu:
        raise RuntimeError("this Inductor has a fault that cannot be repaired")
    bare: list[Any] = []

    def compile_inner(functional: Any, examples: Any, **options: Any) -> Any:
        signature = len(examples), len(functional.graph.output_node().args[0])
        compiled: Any = compile_fx_inner(functional, examples, **options)
        # A graph with no ops comes back as a bare function.
        function = getattr(compiled, "current_callable", None)
        generated = getattr(function, "__globals__", {})
        allocate = generated.get("empty_strided_cpu")
        if parallel and allocate is not None:
            generated["empty_strided_cpu"] = lambda *layout: with_huge_pages(allocate(*layout))
        if function is not None and signature == (len(inputs), n_outputs):
            bare.append(function)
        return compiled

    n_outputs = len(graph.graph.output_node().args[0])
    patches: dict[str, Any] = (
        {"cpp.min_chunk_size": _PARALLEL_ELEMENTS // 4} if parallel else {"cpp.threads": 1}
    )
    patches["size_asserts"] = False  # `accepts` has checked them
    # On a GPU these choose by timing, and padding also draws random numbers.
    patches |= {"deterministic": True, "shape_padding": False}
    # A hit in the outer cache would skip `compile_inner`; Inductor's own cache still serves.
    with config.patch(enable_autograd_cache=False):
        wrapped: Any = compile_fx(
            graph, inputs, inner_compile=compile_inner, config_patches=patches
        )
    # The wrappers take longer than a small graph, and have no work unless they hide an argument.
    return bare[0] if bare else lambda inputs: wrapped(*inputs)


def _sizes(tensors: Sequence[Tensor]) -> list[Any]:
    return [size for tensor in tensors for size in tensor.shape]


def _is_parallel(tensors: Sequence[Tensor]) -> bool:
    return not tensors[0].is_cpu or max(x.numel() for x in tensors) >= _PARALLEL_ELEMENTS


def _axis_order(tensor: Tensor) -> tuple[int, ...] | None:
    """The axes from the slowest in memory to the fastest; None for the usual order."""
    if tensor.is_contiguous() or 0 in tensor.stride():
        return None
    order = sorted(range(tensor.ndim), key=lambda axis: -tensor.stride()[axis])
    return None if order == sorted(order) else tuple(order)


def _packed(tensor: Tensor, order: tuple[int, ...] | None) -> Tensor:
    """A plain tensor with its axes in `order` and no gaps; a copy only if it has gaps."""
    if type(tensor) not in _PLAIN:
        tensor = Tensor.as_subclass(tensor, Tensor)
    if order is None:
        return tensor.contiguous()
    return tensor.permute(order).contiguous().permute([order.index(i) for i in range(len(order))])


def _fake(mode: Any, tensor: Tensor, order: tuple[int, ...] | None, varies: list[bool]) -> Tensor:
    from torch._dynamo.source import ConstantSource
    from torch.fx.experimental.symbolic_shapes import DimDynamic

    shapes = mode.shape_env

    def symbolic(size: int) -> Any:
        source = ConstantSource(f"size{len(shapes.var_to_range)}")
        symbol = shapes.create_symbol(size, source, DimDynamic.DYNAMIC)
        return shapes.create_symintnode(symbol, hint=size, source=source)

    shape = [symbolic(n) if vary else n for n, vary in zip(tensor.shape, varies, strict=True)]
    with mode:
        return torch.empty_permuted(
            shape, order or tuple(range(tensor.ndim)), dtype=tensor.dtype, device=tensor.device
        )
