"""When torch compiles, and what it compiles."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import dualloss as dl
from dualloss import ops, tuning
from dualloss.engine import variants
from dualloss.engine.torch import plans as torch_plans
from dualloss.torch_runtime import cache as torch_cache
from dualloss.torch_runtime import costs
from dualloss.torch_runtime import cpu as torch_cpu
from dualloss.torch_runtime import graph as torch_graph
from tests.support.catalogue import HEAD, name_of
from tests.support.helpers import assert_close


@pytest.fixture
def compiled(monkeypatch):
    """The graphs compiled during a test."""
    graphs = []

    class Counted(torch_graph.Graph):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            graphs.append(self)

    monkeypatch.delenv("DUALLOSS_FUSE", raising=False)
    monkeypatch.setattr(torch_cache, "Graph", Counted)
    torch_cache._graphs.cache_clear()
    torch_plans._plans.clear()
    variants._kind.cache_clear()
    variants._split.cache_clear()
    with tuning.override(inductor=False):
        yield graphs


def step(spec, x, *others, **options):
    loss = spec(x.requires_grad_(), *others, **options)
    return loss, torch.autograd.grad(loss.sum(), x)[0]


def assert_as_eager(spec, *inputs, **options):
    actual = step(spec, *inputs, **options)
    with tuning.override(fuse="never"):
        expected = step(spec, *inputs, **options)
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair)


def test_a_short_script_never_compiles_and_a_long_one_does(compiled, monkeypatch, caplog):
    monkeypatch.setattr(costs, "seconds_to_compile", lambda *_: 0.5)
    caplog.set_level("DEBUG", "dualloss")
    x, y = torch.randn(256, 1024), torch.rand(256, 1024)
    for _ in range(10):
        step(dl.SigmoidFocal(), x, y)
    assert not compiled
    assert "SigmoidFocal runs eagerly, until compiling pays" in caplog.text
    for _ in range(100):
        step(dl.SigmoidFocal(), x, y)
    assert len(compiled) == 1
    assert re.search(r"compiles for \[\(256, 1024\).*: its eager calls have lost", caplog.text)


def test_a_long_compilation_takes_over_at_a_fixed_call(compiled, monkeypatch):
    monkeypatch.setattr(costs, "seconds_to_compile", lambda *_: 20.0)
    monkeypatch.setattr(costs, "seconds_lost", lambda *_: 10.0)
    x = torch.ones(2, requires_grad=True)
    fused = ["Fused" in type(dl.MSE()(x, x * 0).grad_fn).__name__ for _ in range(9)]
    assert fused == [False] * 7 + [True] * 2  # due after 2 calls; then 4 × 20 s at 15 s a call


def test_a_huge_input_compiles_at_once_if_eager_steps_take_more_memory(compiled, caplog):
    caplog.set_level("INFO", "dualloss")
    x = torch.zeros(2**23)
    step(dl.MSE(), x, x.detach())
    assert not compiled
    assert_close(step(dl.SigmoidFocal(), x, x.detach())[0], 0.75 * 0.25 * np.log(2))
    assert len(compiled) == 1
    assert "far more memory" in caplog.text


def test_the_switch_in_python(compiled, monkeypatch):
    def is_fused():
        return (
            "Fused"
            in type(dl.MSE()(torch.ones(2, requires_grad=True), torch.ones(2)).grad_fn).__name__
        )

    monkeypatch.setenv("DUALLOSS_FUSE", "never")
    with dl.fusion("always"):
        assert is_fused()
        dl.fusion("never")
        assert not is_fused()
    monkeypatch.setenv("DUALLOSS_FUSE", "always")
    assert is_fused()
    with pytest.raises(ValueError, match="fusion takes"):
        dl.fusion("sometimes")


@pytest.mark.parametrize(
    ("spec", "targets"),
    [
        (dl.CrossEntropy(), torch.arange(4)),
        (dl.BCE(), torch.rand(4, 4)),
        (dl.MSE(), torch.rand(4, 4)),
    ],
)
def test_an_uncompiled_step_takes_few_ops(spec, targets):
    class Count(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            launched.extend([] if op.is_view else [op])
            return op(*args, **(kwargs or {}))

    launched, x = [], torch.randn(4, 4, requires_grad=True)
    with Count():
        spec(x, targets).backward()
    assert 0 < len(launched) <= 20


def test_the_environment_overrides(compiled, monkeypatch):
    monkeypatch.setattr(costs, "seconds_to_compile", lambda *_: 0)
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


def test_a_graph_for_varying_sizes_still_checks_shapes(compiled):
    with tuning.override(fuse="always"):
        for n in (4, 5, 6):
            step(dl.CrossEntropy(), torch.randn(2, n, 3), torch.zeros(2, n, dtype=torch.long))
        with pytest.raises(ValueError, match="set class_axis"):
            step(dl.CrossEntropy(), torch.randn(2, 3, 3), torch.zeros(2, 3, dtype=torch.long))
        with pytest.raises(ValueError, match="does not fit"):
            step(dl.CrossEntropy(), torch.randn(2, 7, 3), torch.zeros(2, 8, dtype=torch.long))


def test_generated_code_takes_any_layout_and_large_buffers(compiled, monkeypatch):
    advised = []
    monkeypatch.setattr(torch_graph, "with_huge_pages", lambda x: advised.append(x.shape) or x)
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
    monkeypatch.setattr(costs, "seconds_to_compile", lambda *_: 0)
    loss.backward()
    assert compiled
    plain = torch.nn.functional.binary_cross_entropy_with_logits(x.sin(), y).square()
    assert_close(x.grad, torch.autograd.grad(plain, x)[0])


def test_without_a_compiler_the_loss_runs_eagerly(compiled, monkeypatch):
    monkeypatch.setattr(costs, "seconds_to_compile", lambda *_: 0)
    no_compiler = {"cpp.cxx": ("no-such-compiler",), "force_disable_caches": True}
    import torch._inductor.config

    with tuning.override(inductor=True), torch._inductor.config.patch(no_compiler):
        with pytest.warns(UserWarning, match="runs eagerly"):
            assert_as_eager(dl.Huber(delta=0.123), torch.randn(5), torch.randn(5))
        assert_as_eager(dl.Huber(delta=0.123), torch.randn(5), torch.randn(5))
    assert not compiled


def test_a_tensor_that_a_formula_closes_over_keeps_its_gradient(compiled, monkeypatch):
    monkeypatch.setattr(costs, "seconds_to_compile", lambda *_: 0)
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


def _frames(batch, length):
    lengths = [torch.full((batch,), n) for n in (length, length // 4)]
    return torch.randn(length, batch, 6), torch.randint(1, 6, (batch, length // 3)), *lengths


def _tokens(width):
    return lambda batch, n: (torch.randn(batch, n, width), torch.randint(3, (batch, n)))


def _alike(*sizes):
    return lambda batch, n: (torch.rand(batch, *sizes, n), torch.rand(batch, *sizes, n))


def _labelled(batch, length):
    return torch.randn(batch + length, 4), torch.randint(3, (batch + length,))


CHANGING = [
    (dl.BCE(), _alike()),
    (dl.CrossEntropy(class_axis=-1, reduction="none"), _tokens(3)),
    (dl.KLDivergence(class_axis=1, reduction="batchmean"), _alike(3)),
    (dl.CORN(class_axis=-1), _tokens(2)),
    (dl.Dice(activation="softmax", class_axis=-1), _tokens(3)),
    (dl.Lovasz(per_sample=True), _alike(2)),
    (dl.SSIM(window_size=3, channel_axis=1), _alike(2)),
    (dl.MSSSIM(window_size=3, scale_weights=[0.5, 0.5], channel_axis=1), _alike(2)),
    (dl.CTC(), _frames),
    (dl.NTXent(), _labelled),
    (dl.SupCon(), _labelled),
]


@pytest.mark.parametrize(("spec", "draw"), CHANGING, ids=[name_of(spec) for spec, _ in CHANGING])
def test_a_new_batch_size_and_length_at_every_step_settle(compiled, spec, draw):
    torch.manual_seed(0)
    counts = []
    with tuning.override(fuse="always"):
        for number in range(12):
            assert_as_eager(spec, *draw(2 + number * 5 % 12, 20 + number * 7 % 12))
            counts.append(len(compiled))
    assert 0 < counts[3] == counts[-1]


def test_the_blocks_of_a_loop_share_one_graph_each_way(compiled):
    with tuning.override(fuse="always", block_columns=4):
        for temperature in (0.1, 0.1, 0.2):
            assert_as_eager(dl.NTXent(), *_labelled(6, 6), temperature=temperature)
    assert len(compiled) == 2


def test_a_block_that_closes_over_another_number_gets_another_graph(compiled):
    def total(factor):
        return ops.map_blocks(lambda x: factor * x, [torch.ones(4)], [], 1).sum()

    with tuning.override(fuse="always", block_columns=2):
        assert [total(2.0), total(3.0), total(2.0), total(torch.tensor(5.0))] == [8, 12, 8, 20]
    assert len(compiled) == 2


def test_generated_code_keeps_the_digits_of_expm1_and_the_logistic(compiled):
    @dl.from_function
    def Tails(x, y):
        return ops.where(y > 0, ops.expm1(x), ops.log_sigmoid(x))

    x = torch.logspace(-12, 1.5, 64).repeat(4) * torch.tensor([1, -1] * 2).repeat_interleave(64)
    y = (torch.arange(256) < 128).float()
    with tuning.override(fuse="always", inductor=True):
        actual = Tails(reduction="none")(x, y)
    expected = torch.where(y > 0, x.double().expm1(), -(-x.double()).exp().log1p())
    assert (actual / expected - 1).abs().max() < 1e-6


def test_a_remembered_plan_sees_what_changed(compiled):
    x, y, spec = torch.randn(3, 3), torch.tensor([0, 1, 2]), dl.CrossEntropy()
    with tuning.override(fuse="always"):
        for logits in (x, x.T, x.double(), x.clone().requires_grad_(), x[:, :3] * 2):
            loss = spec(logits, y)
            assert (loss.dtype, loss.requires_grad) == (logits.dtype, logits.requires_grad)
            assert_close(loss, torch.nn.functional.cross_entropy(logits, y))
        with torch.no_grad():
            assert not spec(x.clone().requires_grad_(), y).requires_grad
        with pytest.raises(ValueError, match="got 3"):
            spec(x, y + 1)


def test_the_environment_switches_a_compiled_loss_back(compiled, monkeypatch):
    x, names = torch.ones(2, requires_grad=True), []
    for mode in ("always", "never"):
        monkeypatch.setenv("DUALLOSS_FUSE", mode)
        names.append(type(dl.MSE()(x, torch.zeros(2)).grad_fn).__name__)
    assert ["Fused" in name for name in names] == [True, False]


def test_a_second_backward_gives_the_same_bits(compiled):
    x = torch.linspace(-3, 3, 99, requires_grad=True)
    with tuning.override(fuse="always"):
        loss = dl.SigmoidFocal()(x, torch.linspace(0, 1, 99))
    assert torch.equal(*(torch.autograd.grad(loss, x, retain_graph=True)[0] for _ in range(2)))


def test_a_second_plain_call_goes_straight_to_its_plan(monkeypatch):
    x = torch.ones(2)
    dl.MSE()(x, x)
    monkeypatch.delattr("dualloss.engine.dispatch.runner_of")
    assert dl.MSE()(x, 3 * x) == 4
