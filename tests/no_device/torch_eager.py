"""Eager steps on fake devices. They fail if they mix devices or read a value on the host.

Fake tensors hold no values, so this shows nothing of the results.
"""

import weakref

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import dualloss as dl
from dualloss import tuning
from dualloss.primitives.product import Product
from dualloss.primitives.torch.blocks import Blocks
from dualloss.torch_runtime import internals as torch_internals
from tests.no_device import fake_devices
from tests.support.catalogue import HEAD, VARIANTS, name_of

LONGEST_MESSAGE = {"cuda": 254, "mps": 249}


class Limits(TorchDispatchMode):
    """Refuses what the device's own kernels would."""

    assertions = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten._assert_async.msg:
            self.assertions += 1
            assert len(args[1].encode()) <= LONGEST_MESSAGE[args[0].device.type]
        result = op(*args, **(kwargs or {}))
        for x in filter(torch.is_tensor, tree_leaves(result)):
            assert (x.device.type, x.dtype) != ("mps", torch.float64), op
        return result


@pytest.fixture(params=["cuda", "mps"])
def place(request):
    fake_devices.install()
    assert torch_internals.KNOWS_MODES
    with FakeTensorMode():
        yield request.param


def step(spec, place, arrays=None, on_host=(), options=(), dtype=torch.float32):
    """One step. Inputs that are `on_host` stay as they come: as numpy's or the CPU's 64 bits."""

    def tensor(index, x):
        if index in on_host:
            return torch.tensor(x) if index % 2 else x
        return torch.tensor(x, dtype=dtype if x.dtype.kind == "f" else None).to(place)

    arrays = arrays or spec.examples(np.random.default_rng(0))
    x, *rest = (tensor(*each) for each in enumerate(arrays))
    loss, ones = dl.torch.Loss(spec, device=place, dtype=dtype), x.new_ones(len(x))
    with Limits() as limits:
        value = loss(x.requires_grad_(), *rest, **dict.fromkeys(options, ones))
        assert value.device == x.device
        if place == "cuda":  # autograd wants streams, which only this fake has
            value.backward(torch.ones_like(value))
            assert x.grad.device == x.device
    return limits


@pytest.mark.parametrize("spec", VARIANTS, ids=name_of)
def test_every_loss(place, spec):
    step(spec, place)
    with tuning.override(block_columns=2):
        step(spec, place, options=["mask", "sample_weight"], dtype=torch.bfloat16)


@pytest.mark.parametrize(
    "spec", [dl.CTC(), dl.BCE(), dl.CrossEntropy(), dl.GaussianNLL()], ids=name_of
)
def test_targets_and_lengths_on_the_host(place, spec):
    step(spec, place, on_host=(1, 2, 3))


def test_sums_with_many_requirements(place):
    dense = (
        dl.Dice(activation="softmax")
        + dl.CrossEntropy(class_axis=1)
        + dl.SoftmaxFocal(class_axis=1)
    )
    assert step(dense, place, (np.zeros((2, 3, 4, 4)), np.zeros((2, 4, 4), int))).assertions == 3
    face = dl.ArcFace(**HEAD) + 0.01 * dl.CenterLoss(**HEAD)
    assert step(face, place, options=["sample_weight"]).assertions == 4
    assert step(type("É" * 200, (dl.BCE,), {})(), place).assertions == 1


def test_counts_and_scheduled_fields(place):
    x, y = torch.zeros(4, 3, device=place), torch.zeros(4, dtype=torch.long, device=place)
    with Limits():
        spec = dl.CrossEntropy(class_weights=[1, 2, 3])
        assert spec(x, y, normalizer=spec.count(y), z_loss=0.1).device == x.device


@pytest.mark.parametrize("keeps", [False, True])
def test_the_blocks_inside_the_primitive(place, keeps):
    rows, ids = torch.zeros(4, 8, device=place), torch.arange(4, device=place)
    weight, slots = torch.zeros(5, 8, device=place).half(), torch.arange(5, device=place)
    product = Product(rows, weight, slots.float(), rows[:, 0], True, "float16", rows, slots)
    with Limits():
        blocks = Blocks(product, ids, 2, Blocks.room(product, 2) if keeps else [])
        gradients = blocks.backward(*blocks.forward(), [True] * 5)
    assert {x.device for x in gradients} == {rows.device}


def test_what_a_cuda_graph_captures_stays_on_the_device_and_alive(monkeypatch):
    fake_devices.install()
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    monkeypatch.delattr("dualloss.primitives.torch.ctc._native")  # it reads lengths on the host
    with FakeTensorMode():
        step(dl.CTC(), "cuda")
        like = torch.zeros(2, device="cuda")
    monkeypatch.setattr(torch_internals, "is_eager", lambda _: True)
    with like.fake_mode:
        table = weakref.ref(dl.ops.constant((1.0, 2.0), like))
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
        for other in range(100):
            dl.ops.constant((float(other),), like)
    assert table() is not None
