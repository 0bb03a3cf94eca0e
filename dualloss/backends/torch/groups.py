"""A torch process group, with the gradients that DDP's averaging expects.

Every rank returns the whole loss, so backward passes differentiate `size` copies of it, and the
average of the ranks' gradients is the true one. A class shard is averaged by nothing, so its
gradient is the true one as it stands.
"""

import atexit
import functools
import time
import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from dualloss.backends.groups import Group, Rows
from dualloss.torch_runtime.cache import StaysEager
from dualloss.torch_runtime.graph import COLLECTIVE_OPS
from dualloss.torch_runtime.modes import is_fusing


@functools.cache
def _wait_at_exit() -> None:
    """A gloo thread needs the GIL to free a finished collective's tensors, and aborts the process
    if Python is already shutting down. Once a DTensor exists, `destroy_process_group` no longer
    joins those threads, so give them their turn."""
    atexit.register(time.sleep, 0.2)


class ProcessGroup(Group):
    def __init__(self, group: Any) -> None:
        """`group` is a process group or a one-dimensional device mesh."""
        self.group = group.get_group() if hasattr(group, "get_group") else group
        if not isinstance(self.group, dist.ProcessGroup):
            raise TypeError(f"with torch tensors, a group must be a process group, got {group!r}")
        if "gloo" in dist.get_backend_config(self.group):
            _wait_at_exit()
        self.has_one_batch = False
        self.turn: Tensor | None = None
        """In a graph, a zero that each collective hands to the next, to keep them in order."""
        self.ranks = set(dist.get_process_group_ranks(self.group))
        self.size, self.rank = dist.get_world_size(self.group), dist.get_rank(self.group)

    def overlaps(self, other: Group) -> bool:
        """Whether some other rank is in both groups."""
        return isinstance(other, ProcessGroup) and len(self.ranks & other.ranks) > 1

    def rows_that_differ(self, x: Tensor, batch: Group) -> Rows | None:
        # A plain tensor does not say. Taking it for each rank's own is right either way.
        differ = not self.has_one_batch and (batch.size == 1 or self.overlaps(batch))
        return self.rows(x) if differ else None

    def sum(self, x: Tensor) -> Any:
        return _Linear.apply(x, self._all_reduce, self._all_reduce)  # type: ignore[no-untyped-call]

    def sum_of_parts(self, x: Tensor) -> Any:
        return _Linear.apply(x, self._all_reduce, self.mean)  # type: ignore[no-untyped-call]

    def shared(self, x: Tensor) -> Any:
        return _Linear.apply(x, Tensor.detach, self._all_reduce)  # type: ignore[no-untyped-call]

    def averaged(self, x: Tensor) -> Any:
        """`x`, with its gradient averaged over the ranks, as DDP would."""
        return _Linear.apply(x, Tensor.detach, self.mean)  # type: ignore[no-untyped-call]

    def for_averaging(self, x: Tensor) -> Any:
        return _Linear.apply(x, Tensor.detach, lambda g: g * self.size)  # type: ignore[no-untyped-call]

    def max(self, x: Tensor) -> Tensor:
        return self._all_reduce(x, takes_max=True)

    def rows(self, x: Tensor) -> Rows:
        if is_fusing():
            raise StaysEager("the ranks' batch sizes are known only when it runs")
        lengths = torch.zeros(self.size, dtype=torch.long, device=x.device)
        lengths[self.rank] = len(x)
        return _UnevenRows(self, self._all_reduce(lengths).tolist())

    def _all_reduce(self, x: Tensor, takes_max: bool = False) -> Tensor:
        if not is_fusing():
            return _reduced(x, self.group, takes_max)
        _by_name[self.group.group_name] = self.group
        turn = x.new_zeros((), dtype=torch.uint8) if self.turn is None else self.turn
        total, self.turn = _reduced_in_turn(x.detach(), turn, self.group.group_name, takes_max)
        return total  # type: ignore[no-any-return]

    def mean(self, x: Tensor) -> Tensor:
        return self._all_reduce(x).div_(self.size)


def _reduced(x: Tensor, group: Any, takes_max: bool) -> Tensor:
    total = x.detach().clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, dist.ReduceOp.MAX if takes_max else dist.ReduceOp.SUM, group)
    return total


_by_name: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


@torch.library.custom_op("dualloss::all_reduce", mutates_args=())
def _reduced_in_turn(x: Tensor, turn: Tensor, name: str, takes_max: bool) -> tuple[Tensor, Tensor]:
    return _reduced(x, _by_name[name], takes_max), turn.clone()


_reduced_in_turn.register_fake(lambda x, turn, *_: (x.new_empty(x.shape), turn.new_empty(())))
COLLECTIVE_OPS.add(torch.ops.dualloss.all_reduce.default)


class _UnevenRows(Rows):
    def __init__(self, group: ProcessGroup, lengths: list[int]) -> None:
        self.group, self.lengths = group, lengths
        self.start = sum(lengths[: group.rank])

    def gather(self, x: Tensor) -> Any:
        def scatter(upstream: Tensor) -> Tensor:
            return self.own(self.group._all_reduce(upstream))

        return _Linear.apply(x, self._all_gather, scatter)  # type: ignore[no-untyped-call]

    def own(self, x: Tensor) -> Tensor:
        return x[self.start : self.start + self.lengths[self.group.rank]]

    def _all_gather(self, x: Tensor) -> Tensor:
        padded = torch.cat(
            [x, x.new_zeros(max(1, *self.lengths) - len(x), *x.shape[1:])]
        ).contiguous()
        parts = [torch.empty_like(padded) for _ in self.lengths]
        dist.all_gather(parts, padded, self.group.group)
        return torch.cat([part[:length] for part, length in zip(parts, self.lengths, strict=True)])


class _Linear(torch.autograd.Function):
    """A linear map across ranks, given with the map that takes its gradient back."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, there: Any, back: Any) -> Any:
        ctx.maps = back, there
        return there(x)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        return _Linear.apply(upstream, *ctx.maps), None, None  # type: ignore[no-untyped-call]
