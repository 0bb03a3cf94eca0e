"""What Inductor generates, for the fused path or the user's compile, gives the eager result."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode

import dualloss as dl
from dualloss import tuning
from tests.support.helpers import assert_close, normal


@pytest.fixture(params=["fused", "compiled"])
def generated(request):
    torch.compiler.reset()
    with tuning.override(fuse="always"):
        yield torch.compile if request.param == "compiled" else lambda loss: loss


@pytest.fixture
def fused():
    with tuning.override(fuse="always"):
        yield


def test_supcon_on_tight_clusters_under_autocast(generated):
    y = torch.arange(512) % 8
    x = (normal(8, 128)[y] + 0.05 * normal(512, 128, seed=1)).requires_grad_()
    units, own = F.normalize(x.double()), torch.eye(512, dtype=torch.bool)
    log_p = (units @ units.T / 0.1).masked_fill(own, -torch.inf).log_softmax(1)
    (expected,) = torch.autograd.grad(-log_p[(y[:, None] == y) & ~own].mean(), x)
    with torch.autocast("cpu", torch.bfloat16):
        value = generated(dl.torch.Loss(dl.SupCon()))(x, y)
    assert_close(torch.autograd.grad(value, x)[0], expected, 1e-2)


def test_autocast_rounds_a_heads_operands(generated):
    loss = dl.torch.Loss(dl.CrossEntropy(embedding_dim=8, n_classes=5, use_bias=False))
    x, y = 8 * normal(4, 8), torch.arange(4)
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        value = generated(loss)(x, y)
    logits = x.bfloat16().double() @ loss.weight.bfloat16().double().T
    assert_close(value, F.cross_entropy(logits, y))


def test_a_sum_of_many_equal_terms(generated):
    loss = generated(dl.torch.Loss(dl.MAE()))
    assert_close(loss(torch.full((2**24,), 0.1), torch.zeros(2**24)), 0.1)


def test_a_long_sum_along_an_outer_axis(fused):
    p, t = np.full((2**20, 2), 0.1, np.float32), np.ones((2**20, 2), np.float32)
    for convert in (np.asarray, torch.tensor):
        assert_close(dl.Dice(class_axis=-1)(convert(p), convert(t)), 1 - 0.2 / 1.1)


def test_values_that_torch_keeps_as_a_flag(fused):
    spec, x = dl.MSE(reduction="none"), torch.zeros(1, requires_grad=True)
    minus_two, zero = torch.tensor([2j]).conj().imag, torch._efficientzerotensor(1)
    for target, upstream, expected in [
        (torch.ones(1), torch.ones(1), [1, -2]),
        (minus_two, minus_two, [4, -8]),
        (zero, torch.ones(1), [0, 0]),
        (torch.ones(1), zero, [1, 0]),
    ]:
        value = spec(x, target)
        assert [value.item(), torch.autograd.grad(value, x, upstream)[0].tolist()[0]] == expected
    assert dl.MSE()(minus_two, torch.ones(1)) == 9
    for upstream, expected in ((minus_two[0], 4), (zero[0], 0)):
        assert torch.autograd.grad(dl.MSE()(x, torch.ones(1)), x, upstream)[0] == expected


def test_siglip_on_a_second_large_batch(fused):
    loss = dl.torch.Loss(dl.SigLIP())
    for size in (3000, 3100):
        a, b = normal(size, 4).requires_grad_(), normal(size, 4, seed=1)
        logits = 10 * F.normalize(a.double()) @ F.normalize(b.double()).T - 10
        expected = -F.logsigmoid((2 * torch.eye(size) - 1) * logits).sum() / size
        value = loss(a, b)
        assert_close(value, expected)
        assert_close(*(torch.autograd.grad(each, a)[0] for each in (value, expected)), 1e-4)


@pytest.mark.parametrize(
    "spec", [dl.NTXent(), dl.SubCenterArcFace(embedding_dim=4, n_classes=9999)]
)
def test_a_large_batch_under_the_users_fake_tensors(spec):
    with FakeTensorMode():
        x = torch.randn(4096, 4, requires_grad=True)
        dl.torch.Loss(spec)(x, torch.arange(4096) % 2).backward()
    assert x.grad.shape == x.shape
