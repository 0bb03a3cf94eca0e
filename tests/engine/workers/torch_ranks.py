"""One rank of the torch checks: `python -m tests.engine.workers.torch_ranks RANK SIZE FOLDER`."""

import copy
import datetime
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import dualloss as dl
from dualloss import tuning
from tests.engine.workers.problems import BY_BATCH, BY_CLASS, batch_for
from tests.support.helpers import assert_close

RANK, SIZE, FOLDER = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])


class Model(torch.nn.Module):
    def __init__(self, spec, width):
        super().__init__()
        torch.manual_seed(0)
        self.trunk, self.loss = torch.nn.Linear(width, width), dl.torch.Loss(spec)

    def forward(self, x, y, **options):
        return self.loss(self.trunk(x), self.trunk(y) if y.is_floating_point() else y, **options)


def problem(spec):
    """A model, the whole batch, and a twin that has taken one step on it alone."""
    x, y, mask = map(torch.tensor, batch_for(spec))
    model = Model(spec, x.shape[1])
    alone = copy.deepcopy(model)
    alone.value = alone(x, y, mask=mask)
    alone.value.backward()
    return model, (x, y, mask), alone


def own(batch, rank=RANK, size=SIZE):
    """Uneven parts. The last holds nothing that counts, and with four ranks one is empty."""
    return [x.tensor_split([9] if size == 2 else [5, 5, 9])[rank] for x in batch]


def assert_as_alone(model, value, alone):
    assert_close(value, alone.value)
    for ours, expected in zip(model.parameters(), alone.parameters(), strict=True):
        grad = ours.grad.full_tensor() if hasattr(ours.grad, "full_tensor") else ours.grad
        assert_close(grad, expected.grad)
    for ours, expected in zip(model.buffers(), alone.buffers(), strict=True):
        assert_close(ours, expected)


def data_parallel(spec, wrap):
    model, batch, alone = problem(spec)
    x, y, mask = own(batch)
    wrapped = wrap(model)
    value = wrapped(x, y, mask=mask, over=dist.group.WORLD)
    value.backward()
    assert_as_alone(model, value, alone)
    return model, alone


def some_ranks_compiled(spec, inductor=False):
    """Ranks may compile at different steps, and must still make the same collectives."""
    model, batch, alone = problem(spec)
    (x, y, mask), ddp = own(batch), DistributedDataParallel(model)
    with tuning.override(fuse="auto" if RANK % 2 else "always", strict=True, inductor=inductor):
        value = ddp(x, y, mask=mask, over=dist.group.WORLD)
        (value * 2 * (RANK % 2)).backward()  # the ranks' factors average to 1
    if RANK == 0 and spec.takes_logits():
        assert value.grad_fn.plan.launch is not None
    assert_as_alone(model, value, alone)


def accumulation():
    spec = BY_BATCH[0]
    model, batch, alone = problem(spec)
    ddp, (x, y, mask) = DistributedDataParallel(model), own(batch)
    options = {
        "over": dist.group.WORLD,
        "normalizer": spec.count(y, mask=mask, over=dist.group.WORLD),
    }
    with ddp.no_sync():
        first = ddp(x[:2], y[:2], mask=mask[:2], **options)
        first.backward()
    second = ddp(x[2:], y[2:], mask=mask[2:], **options)
    second.backward()
    assert_as_alone(model, first + second, alone)


def sharded_classes(spec, mesh, batch_axis, replicated=False):
    model, batch, alone = problem(spec)
    dl.shard_classes(model.loss, mesh, "classes")
    trunk, over = model.trunk, batch_axis and mesh.get_group(batch_axis)
    if over:
        batch = own(batch, over.rank(), over.size())
        trunk = DistributedDataParallel(trunk, process_group=over)
    x = trunk(batch[0])
    x = DTensor.from_local(x, mesh) if replicated else x
    value = model.loss(x, batch[1], mask=batch[2], over=over)
    value.backward()
    assert_as_alone(model, value, alone)
    x = torch.ones(3 + RANK, 8).add(RANK).cumsum(0).cumsum(1).sin()
    assert_close(model.loss.get_score(x), alone.loss.get_score(x))


def overlapping_groups(line, grid):
    """The classes' ranks hold different parts of the batch, though the two groups differ."""
    for mesh, over in ((grid, dist.group.WORLD), (line, grid.get_group("batch"))):
        model, batch, alone = problem(BY_CLASS[1])
        dl.shard_classes(model.loss, mesh, "classes")
        x, y, mask = own(batch, over.rank(), over.size())
        trunk = DistributedDataParallel(model.trunk, process_group=over)
        value = model.loss(trunk(x), y, mask=mask, over=over)
        value.backward()
        assert_as_alone(model, value, alone)


def heads_on_different_axes(grid):
    model, (x, y, mask), alone = problem(BY_CLASS[2])
    dl.shard_classes(model.loss.ASoftmax, grid, "classes")
    dl.shard_classes(model.loss.EarthMover, grid, "batch")
    value = model(x, y, mask=mask)
    value.backward()
    assert_as_alone(model, value, alone)


def a_whole_batch_is_not_counted_again(mesh):
    x = DTensor.from_local(torch.ones(2), mesh)
    with pytest.raises(ValueError, match="leave over= out"):
        dl.MSE(reduction="sum")(x, x, over=mesh)


class Recorder(TorchDispatchMode):
    """The largest tensor that any collective takes, and the largest that any op makes."""

    exchanged = built = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if any(hasattr(x, "device_mesh") for x in tree_leaves(args)):
            return NotImplemented  # see the ops on its shard
        result = func(*args, **(kwargs or {}))
        if "c10d" in func.namespace:
            self.exchanged = max(
                [self.exchanged, *(x.numel() for x in tree_leaves(args) if torch.is_tensor(x))]
            )
        real = [x for x in tree_leaves(result) if type(x) is torch.Tensor and not x.is_meta]
        self.built = max([self.built, *(x.numel() for x in real)])
        return result


def traffic_and_memory(mesh):
    batch, dim, classes = 64, 16, 40_001
    for cls in (dl.ArcFace, dl.CrossEntropy):
        loss = dl.shard_classes(dl.torch.Loss(cls(embedding_dim=dim, n_classes=classes)), mesh)
        x, y = (
            torch.randn(batch // SIZE, dim, requires_grad=True),
            torch.arange(batch // SIZE) * 999,
        )
        with Recorder() as seen:
            loss(x, y, over=mesh).backward()
        assert 0 < seen.exchanged <= batch * dim
        assert seen.built <= batch * -(-classes // SIZE)
        assert loss.weight.grad.to_local().numel() <= -(-classes // SIZE) * dim
    with Recorder() as seen:
        dl.InfoNCE()(x, x.sin(), over=mesh).backward()
    assert seen.built <= max(batch // SIZE * batch, batch * dim)  # only this rank's rows


def checkpoints(mesh):
    spec, path = BY_CLASS[1], FOLDER / f"{RANK}.safetensors"
    torch.manual_seed(1)
    whole = dl.torch.Loss(spec)
    dl.save_checkpoint(dl.shard_classes(copy.deepcopy(whole), mesh), path)
    assert torch.equal(dl.torch.Loss.from_checkpoint(path).weight, whole.weight)
    other = dl.shard_classes(dl.torch.Loss(spec), mesh)
    dl.load_checkpoint(path, into=other)
    assert torch.equal(other.bias.full_tensor(), whole.bias)


def main():
    timeout = datetime.timedelta(seconds=200)
    dist.init_process_group("gloo", f"file://{FOLDER}/store", timeout, SIZE, RANK)
    line = init_device_mesh("cpu", (SIZE,), mesh_dim_names=("classes",))
    for blocks in (None, 2):
        with tuning.override(block_columns=blocks):
            for spec in BY_BATCH:
                data_parallel(spec, DistributedDataParallel)
            for spec in BY_CLASS:
                sharded_classes(spec, line, None)
                sharded_classes(spec, line, None, replicated=True)
                sharded_classes(spec, line, "classes")
    for spec in BY_BATCH:
        model, alone = data_parallel(spec, lambda model: fully_shard(model, mesh=line))
        if spec.takes_logits() and spec.parameter_layout:
            x = torch.ones(2, 8).add(RANK).cumsum(1).sin()
            assert_close(model.loss.get_score(x), alone.loss.get_score(x))
    if SIZE == 4:
        grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("batch", "classes"))
        sharded_classes(BY_CLASS[1], grid, "batch")
        overlapping_groups(line, grid)
        heads_on_different_axes(grid)
    for spec in [*BY_BATCH[:4], BY_BATCH[5]]:
        some_ranks_compiled(spec, inductor=SIZE == 2 and spec is BY_BATCH[3])
    accumulation()
    a_whole_batch_is_not_counted_again(line)
    traffic_and_memory(line)
    checkpoints(line)
    dist.barrier()
    dist.destroy_process_group()
    print("checks passed")


if __name__ == "__main__":
    main()
