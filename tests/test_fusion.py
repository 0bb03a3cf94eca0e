"""When torch compiles, and what it compiles."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import dualloss as dl
from dualloss import tuning
from dualloss.engine import torch_plans
from dualloss.ops import torch_cache, torch_cpu, torch_kernel
from tests.catalogue import HEAD
from tests.helpers import assert_close


@pytest.fixture
def compiled(monkeypatch):
    """The kernels compiled during a test."""
    kernels = []

    class Counted(torch_kernel.Kernel):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            kernels.append(self)

    monkeypatch.delenv("DUALLOSS_FUSE", raising=False)
    monkeypatch.setattr(torch_cache, "Kernel", Counted)
    torch_cache._kernels.cache_clear()
    torch_plans._plans.clear()
    with tuning.override(inductor=False):
        yield kernels


def step(spec, x, y, **options):
    loss = spec(x.requires_grad_(), y, **options)
    return loss, torch.autograd.grad(loss.sum(), x)[0]


def assert_as_eager(spec, x, y, **options):
    actual = step(spec, x, y, **options)
    with tuning.override(fuse="never"):
        expected = step(spec, x, y, **options)
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair)


def test_a_short_script_never_compiles_and_a_long_one_does(compiled):
    x, y = torch.randn(256, 1024), torch.rand(256, 1024)
    for _ in range(20):
        step(dl.SigmoidFocal(), x, y)
    assert not compiled
    for _ in range(200):
        step(dl.SigmoidFocal(), x, y)
    assert len(compiled) == 1


def test_the_environment_overrides(compiled, monkeypatch):
    monkeypatch.setattr(torch_cache, "_SECONDS_BEFORE_COMPILING", 0)
    monkeypatch.setenv("DUALLOSS_FUSE", "never")
    step(dl.MSE(), torch.ones(2), torch.ones(2))
    assert not compiled
    monkeypatch.setenv("DUALLOSS_FUSE", "sometimes")
    with pytest.raises(ValueError, match="DUALLOSS_FUSE"):
        step(dl.MSE(), torch.ones(2), torch.ones(2))


@pytest.mark.parametrize(("inductor", "blocks"), [(True, None), (False, 2)])
def test_changing_sizes_and_scheduled_fields_settle(compiled, inductor, blocks):
    spec = dl.AMSoftmax(**HEAD)
    params = spec.init(torch.Generator())
    with tuning.override(fuse="always", inductor=inductor, block_columns=blocks):
        for n in range(10, 40):
            x, y = torch.randn(n, n + 1, 8), torch.randint(5, (n, n + 1))
            assert_as_eager(spec, x, y, params=params, margin=n / 100)
    assert len(compiled) == 2


def test_a_kernel_for_varying_sizes_still_checks_shapes(compiled):
    with tuning.override(fuse="always"):
        for n in (4, 5, 6):
            step(dl.CrossEntropy(), torch.randn(2, n, 3), torch.zeros(2, n, dtype=torch.long))
        with pytest.raises(ValueError, match="set class_axis"):
            step(dl.CrossEntropy(), torch.randn(2, 3, 3), torch.zeros(2, 3, dtype=torch.long))
        with pytest.raises(ValueError, match="does not fit"):
            step(dl.CrossEntropy(), torch.randn(2, 7, 3), torch.zeros(2, 8, dtype=torch.long))


def test_generated_code_takes_any_layout_and_large_buffers(compiled, monkeypatch):
    advised = []
    monkeypatch.setattr(torch_kernel, "with_huge_pages", lambda x: advised.append(x.shape) or x)
    x, y = torch.randn(2, 3, 128, 260), torch.rand(2, 3, 128, 130)
    with tuning.override(fuse="always", inductor=True):
        assert_as_eager(dl.MSE(), x[..., ::2], y)
        assert_as_eager(dl.MSE(), x[..., :130], y[:1].expand(2, -1, -1, -1))
        assert_as_eager(dl.MSE(), x[..., :130].contiguous(memory_format=torch.channels_last), y)
    assert len(compiled) == 2
    assert y.shape in advised


def test_huge_pages_and_the_fast_product_change_no_value():
    a, b = torch.randn(2**11, 2**10), torch.randn(7, 2**10)
    assert torch.equal(torch_cpu.with_huge_pages(torch.empty_like(a)).copy_(a), a)
    assert_close(torch_cpu.dot_rows(a, b), a.double() @ b.double().T)
    assert_close(torch_cpu.dot_rows(a.T[:5], a.T[5:9]), (a.T @ a)[:5, 5:9])


def test_the_switch_may_fall_between_a_checkpoints_two_runs(compiled, monkeypatch):
    x, y = torch.randn(4, requires_grad=True), torch.rand(4)
    loss = checkpoint(lambda x: dl.BCE()(x.sin(), y).square(), x, use_reentrant=False)
    monkeypatch.setattr(torch_cache, "_SECONDS_BEFORE_COMPILING", 0)
    loss.backward()
    assert compiled
    plain = torch.nn.functional.binary_cross_entropy_with_logits(x.sin(), y).square()
    assert_close(x.grad, torch.autograd.grad(plain, x)[0])


def test_without_a_compiler_the_loss_runs_eagerly(compiled, monkeypatch):
    monkeypatch.setattr(torch_cache, "_SECONDS_BEFORE_COMPILING", 0)
    no_compiler = {"cpp.cxx": ("no-such-compiler",), "force_disable_caches": True}
    import torch._inductor.config

    with tuning.override(inductor=True), torch._inductor.config.patch(no_compiler):
        with pytest.warns(UserWarning, match="runs eagerly"):
            assert_as_eager(dl.Huber(delta=0.123), torch.randn(5), torch.randn(5))
        assert_as_eager(dl.Huber(delta=0.123), torch.randn(5), torch.randn(5))
    assert not compiled


def test_a_tensor_that_a_formula_closes_over_keeps_its_gradient(compiled, monkeypatch):
    monkeypatch.setattr(torch_cache, "_SECONDS_BEFORE_COMPILING", 0)
    gain = torch.tensor(2.0, requires_grad=True)
    spec = dl.from_function(lambda x, y: gain * (x - y))()
    with pytest.warns(UserWarning, match="runs eagerly"):
        spec(torch.ones(3, requires_grad=True), torch.zeros(3)).backward()
    assert gain.grad == 1


def test_a_subclass_that_carries_metadata_is_fused(compiled):
    from monai.data import MetaTensor

    x = torch.randn(2, 3, 4, requires_grad=True)
    y = torch.rand(2, 3, 4)
    with tuning.override(fuse="always"):
        dl.BCE()(MetaTensor(x * 1), MetaTensor(y)).backward()
    assert compiled
    assert_close(x.grad, (x.sigmoid() - y) / 24)


def test_inputs_are_left_as_they_were(compiled):
    spec = dl.ArcFace(**HEAD)
    x, y = (torch.tensor(a) for a in spec.examples(np.random.default_rng(0)))
    weight = torch.randn(5, 8, dtype=torch.bfloat16, requires_grad=True)
    before = [tensor.detach().clone() for tensor in (x, y, weight)]
    with tuning.override(fuse="always", block_columns=2):
        spec(x.requires_grad_(), y, params={"weight": weight}).backward()
    assert all(map(torch.equal, before, (x, y, weight)))
    assert weight.grad.dtype == torch.bfloat16


def test_what_trains_eagerly_trains_fused(compiled):
    with torch.inference_mode():
        teacher = torch.ones(3)
    for fuse in ("auto", "always"):
        x, target = torch.zeros(3, requires_grad=True), torch.ones(3)
        with tuning.override(fuse=fuse):
            dl.MSE(reduction="sum")(x, teacher).backward()
            values = dl.MSE(reduction="none")(x, target)
        assert x.grad.tolist() == [-2] * 3
        target.zero_()
        with pytest.raises(RuntimeError, match=r"in ?place"):
            values.sum().backward()


def test_threads_may_compile_at_once(compiled):
    def loss(n):
        return step(dl.CrossEntropy(z_loss=n), torch.zeros(2, 2), [0, 1])[0].item()

    with tuning.override(fuse="always"), ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(loss, range(4))), np.log(2) + np.arange(4) * np.log(2) ** 2)


def test_a_graph_with_no_ops_compiles(compiled):
    logits = torch.randn(2, 3)
    with tuning.override(fuse="always", inductor=True):
        assert torch.equal(dl.CrossEntropy().get_logits(logits), logits)
    assert compiled
