"""Imports point downwards, and in no circle. docs/architecture.md draws these layers."""

import ast
import graphlib
from pathlib import Path

import dualloss
from dualloss import ops

ROOT = Path(dualloss.__file__).parent
LAYERS = [
    "tuning extras kernels frameworks",
    "tree",
    "torch_runtime",
    "backends",
    "backends.scalar backends.numpy",
    "backends.torch backends.jax",
    "backends.dispatch",
    "ops",
    "primitives.shared",
    "primitives.torch primitives.jax",
    "primitives.dispatch",
    "primitives",
    "engine.job",
    "engine.variants",
    "engine.numpy engine.torch engine.jax",
    "engine.dispatch",
    "engine",
    "spec",
    "spec.logits",
    "spec.families",
    "spec.__init__",
    "losses config metrics lowered",
    "checkpoint sharding",
    "torch nnx linen",
    "deepfense testing",
    "__init__",
    "cli",
    "__main__",
]
LEVELS = {part: level for level, parts in enumerate(LAYERS) for part in parts.split()}
FILES = {".".join(x.relative_to(ROOT).with_suffix("").parts): x for x in ROOT.rglob("*.py")}
THE_ONE_CIRCLE = ("spec.base", "spec.weighted_sum")  # `Spec.__add__` makes a `WeightedSum`


def part_of(module):
    return max((x for x in LEVELS if f"{module}.".startswith(f"{x}.")), key=len)


def file_of(name):
    inner = name.removeprefix("dualloss").strip(".")
    return next((x for x in (inner, f"{inner}.__init__".strip(".")) if x in FILES), None)


def imports_of(module):
    """Those inside functions and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(FILES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (file_of(x.name) for x in node.names if x.name.startswith("dualloss"))
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            if node.module.startswith("dualloss"):
                yield from (
                    file_of(f"{node.module}.{x.name}") or file_of(node.module) for x in node.names
                )


IMPORTS = {module: set(imports_of(module)) for module in FILES}


def test_a_file_imports_only_from_its_own_part_or_a_lower_layer():
    upward = [
        (module, other)
        for module, others in IMPORTS.items()
        for other in others
        if part_of(other) != part_of(module) and LEVELS[part_of(other)] >= LEVELS[part_of(module)]
    ]
    assert not upward


def test_there_is_no_other_circle():
    graph = {x: {y for y in others if (x, y) != THE_ONE_CIRCLE} for x, others in IMPORTS.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


def test_only_the_dispatch_files_pick_a_framework():
    below_specs = [
        x for x in FILES if x.split(".")[0] in ("backends", "ops", "primitives", "engine")
    ]
    choosers = {x for x in below_specs if "framework_of" in FILES[x].read_text("utf-8")}
    assert choosers == {"backends.dispatch", "primitives.dispatch", "engine.dispatch"}


def test_every_op_is_documented():
    assert not [name for name in ops.__all__ if not getattr(ops, name).__doc__]
