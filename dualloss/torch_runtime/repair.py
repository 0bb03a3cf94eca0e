"""Importing this repairs a fault of Inductor's CPU backend that gives wrong numbers in silence.

Before torch 2.14, when it fuses loops over rows, it may shrink a temporary to one row and then
process 16 rows at a time. Here it declines that one fusion. The repair holds for the whole process,
since a formula can land in the user's own graph, whose backward pass compiles later.
"""

import warnings
from typing import Any

import torch


def _repair() -> None:
    from torch._inductor.codegen import cpp
    from torch._inductor.virtualized import V

    fused_loops: Any = cpp.OuterLoopFusedSchedulerNode
    can_fuse = fused_loops.check_outer_fusion_loop_level_attr

    def can_fuse_safely(node: Any, kernels: list[Any], depth: int) -> bool:
        try:
            steps = [loop.steps for x in kernels for loop in x.loop_nest.loops[:depth]]
            unsafe = any(step != 1 for step in steps) and V.local_buffer_context.local_buffers
        except AttributeError:
            unsafe = True
        return not unsafe and bool(can_fuse(node, kernels, depth))

    fused_loops.check_outer_fusion_loop_level_attr = can_fuse_safely


IS_SOUND = True
if torch.__version__ < "2.14":
    try:
        _repair()
    except (ImportError, AttributeError) as error:
        IS_SOUND = False
        warnings.warn(
            f"dualloss cannot repair Inductor in torch {torch.__version__} ({error}). On a CPU, "
            "torch.compile may give wrong gradients; torch 2.14 does not",
            stacklevel=2,
        )
