"""What a framework's release takes away may cost speed, but no result and no exception."""

import importlib
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest
import torch
import torch.nn.functional as F

import dualloss as dl
from dualloss import tuning
from dualloss.backends.jax import linear as jax_linear
from dualloss.engine.jax import checks as jax_checks
from dualloss.engine.torch import plans as torch_plans
from dualloss.torch_runtime import cache as torch_cache
from dualloss.torch_runtime import cpu as torch_cpu
from dualloss.torch_runtime import graph as torch_graph
from dualloss.torch_runtime import internals as torch_internals
from dualloss.torch_runtime import launch as torch_triton
from tests.support.helpers import assert_close, normal

ABSENT = object()


def assert_torch_works():
    """A large head, CTC, an unreduced loss, `vmap` and a bad label, against torch's own."""
    x, weight, y = normal(6, 4).requires_grad_(), normal(5, 4, seed=1), torch.arange(6) % 5
    head = dl.CrossEntropy(embedding_dim=4, n_classes=5, use_bias=False)
    transcript = torch.tensor([[1, 2]]), [6], [2]
    with tuning.override(block_columns=2):
        for ours, theirs in [
            (head(x, y, params={"weight": weight}), F.cross_entropy(x @ weight.T, y)),
            (dl.CTC()(x[:, None], *transcript), F.ctc_loss(x[:, None].log_softmax(2), *transcript)),
            (dl.MSE(reduction="none")(x, x.detach() - 1), (x - x.detach() + 1) ** 2),
            (torch.vmap(dl.CrossEntropy())(x, y % 4), F.cross_entropy(x, y % 4, reduction="none")),
        ]:
            assert_close(ours, theirs)
            assert_close(*(torch.autograd.grad(each.sum(), x)[0] for each in (ours, theirs)))
        with pytest.raises(ValueError, match="targets must be class indices"):
            head(x, y + 1, params={"weight": weight})


@pytest.fixture
def probed(monkeypatch):
    """Tries torch's names again while one is gone or changed. torch itself may still need it."""

    def probe(owner, name, value=ABSENT):
        with pytest.MonkeyPatch.context() as patch:
            if value is ABSENT:
                patch.delattr(owner, name)
            else:
                patch.setattr(owner, name, value)
            importlib.reload(torch_internals)
        monkeypatch.setattr(torch_cpu, "_HAS_ONEDNN", torch_internals.HAS_ONEDNN_LINEAR)

    yield probe
    importlib.reload(torch_internals)


@pytest.mark.parametrize("replacement", [ABSENT, lambda new, arguments, now: None])
@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (torch._C, "_are_functorch_transforms_active"),
        (torch._C, "_len_torch_dispatch_stack"),
        (torch._C._functorch, "is_legacy_batchedtensor"),
        (torch._C._autograd, "_top_saved_tensors_default_hooks"),
        (torch.autograd.forward_ad, "_current_level"),
    ],
)
def test_a_mode_that_cannot_be_read(probed, owner, name, replacement):
    with pytest.warns(UserWarning, match="large heads build their logits"):
        probed(owner, name, replacement)
    assert_torch_works()


@pytest.mark.parametrize(
    ("owner", "name", "flag"),
    [
        (torch.ops.aten, "_ctc_loss", "HAS_CTC"),
        (torch.ops.aten, "_ctc_loss_backward", "HAS_CTC"),
        (torch.ops.mkldnn, "_linear_pointwise", "HAS_ONEDNN_LINEAR"),
        (torch.ops.aten, "_assert_async", "HAS_ASSERTION"),
    ],
)
def test_an_op_with_other_arguments(probed, owner, name, flag):
    assert getattr(torch_internals, flag)
    probed(owner, name, torch.ops.aten.relu)
    assert not getattr(torch_internals, flag)
    assert_torch_works()


def test_without_version_counters(monkeypatch):
    monkeypatch.setattr(torch_internals, "HAS_VERSIONS", False)
    assert_torch_works()


def test_a_device_that_cannot_assert(monkeypatch):
    def as_mps_in_2_11(ok, message):
        raise NotImplementedError

    monkeypatch.setattr(torch, "_assert_async", as_mps_in_2_11)
    torch_internals.assert_on_device(torch.tensor(True), "unseen")
    with pytest.raises(ValueError, match="the cause"):
        torch_internals.assert_on_device(torch.tensor(False), "the cause")


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setenv("DUALLOSS_FUSE", "always")
    forget_graphs()
    yield
    forget_graphs()


def forget_graphs():
    torch_cache._graphs.cache_clear()
    torch_plans._plans.clear()


@pytest.mark.parametrize(
    "name",
    [
        "torch._guards.TracingContext",
        "torch._subclasses.FakeTensorMode",
        "torch._dynamo.source.ConstantSource",
        "torch._functorch.compile_utils.fx_graph_cse",
        "torch._inductor.compile_fx.compile_fx_inner",
        "torch.fx.experimental.symbolic_shapes.ShapeEnv.produce_guards_expression",
    ],
)
def test_a_compiler_that_lost_a_name(always, monkeypatch, name):
    importlib.import_module("torch._inductor.compile_fx")
    monkeypatch.delattr(name)
    inductor = name.endswith("compile_fx_inner")
    with pytest.warns(UserWarning, match="runs eagerly"), tuning.override(inductor=inductor):
        assert dl.MSE()(torch.tensor([3.0]), torch.ones(1)) == 4


@pytest.mark.parametrize("method", ["accepts", "launch_for"])
def test_a_kernel_that_compiles_and_then_fails(always, monkeypatch, method):
    monkeypatch.delattr(torch_graph.Graph, method)
    with pytest.warns(UserWarning, match="runs eagerly"), tuning.override(inductor=False):
        assert dl.MSE()(torch.tensor([3.0]), torch.ones(1)) == 4


@pytest.mark.skipif(torch.__version__ >= "2.14", reason="there is nothing to repair")
def test_an_inductor_that_cannot_be_repaired():
    script = """
import os, torch, dualloss, torch._inductor.codegen.cpp as cpp
del cpp.OuterLoopFusedSchedulerNode.check_outer_fusion_loop_level_attr
os.environ["DUALLOSS_FUSE"] = "always"
print(dualloss.MSE()(torch.tensor([3.0]), torch.ones(1)).item())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "4.0\n"
    assert "torch.compile may give wrong gradients" in result.stderr
    assert "runs eagerly" in result.stderr


@pytest.mark.parametrize("fault", ["absent", "failing"])
def test_without_triton_a_head_works_in_blocks_after_one_warning(monkeypatch, fault):
    monkeypatch.setattr(torch_triton, "has_failed", False)
    if fault == "absent":
        monkeypatch.setitem(sys.modules, "dualloss.kernels.passes", None)
    else:
        monkeypatch.setattr("dualloss.primitives.torch.tiles.launch", lambda *_: 1 / 0)
    with (
        pytest.warns(UserWarning, match="cannot use Triton") as warned,
        tuning.override(triton=True),
    ):
        assert_torch_works()
    assert sum("Triton" in str(warning.message) for warning in warned) == 1


def test_jax_without_custom_primitives(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax.extend.core", None)
    doubled = jax_linear.linear_map("doubled", lambda x: 2 * x, None, None)
    assert jax.grad(doubled)(1.0) == 2
    try:
        importlib.reload(jax_checks)
        assert jnp.isnan(jax.jit(dl.BCE(label_smoothing=0.123))(jnp.zeros(1), jnp.full(1, 2.0)))
    finally:
        monkeypatch.undo()
        importlib.reload(jax_checks)
