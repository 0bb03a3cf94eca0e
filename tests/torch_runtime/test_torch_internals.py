"""Each private name of torch's that we use still means what we take it for."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import dualloss
from dualloss.torch_runtime import internals
from tests.support.helpers import assert_close


def answer(question, call):
    """What `question` says of the tensor that `call` passes to a function."""
    answers = []

    class Ask(torch.nn.Module):
        def forward(self, x):
            answers.append(question(x))
            return x.sin().sum()

    call(Ask(), torch.ones(2))
    return answers[0]


def in_forward_mode(function, x):
    with forward_ad.dual_level():
        function(forward_ad.make_dual(x, x))


def counting_flops(function, x):
    with FlopCounterMode(display=False):
        function(x)


QUESTIONS = {
    "eager": internals.is_eager,
    "transform": lambda _: internals.in_func_transform(),
    "plain": lambda _: internals.needs_plain_formula(),
    "hooked": lambda _: internals.saved_tensors_are_hooked(),
}
MODES = {
    "direct": (lambda f, x: f(x), {"eager"}),
    "vmap": (lambda f, x: torch.vmap(f)(x), {"transform", "plain"}),
    "forward mode": (in_forward_mode, {"plain"}),
    "export": (lambda f, x: torch.export.export(f, (x,)), {"plain"}),
    "make_fx": (lambda f, x: make_fx(f, tracing_mode="fake")(x), set()),
    "dispatch mode": (counting_flops, set()),
    "checkpoint": (lambda f, x: checkpoint(f, x, use_reentrant=False), {"eager", "hooked"}),
}


@pytest.mark.parametrize(("call", "expected"), MODES.values(), ids=MODES)
def test_modes(call, expected):
    assert {name for name, question in QUESTIONS.items() if answer(question, call)} == expected


@pytest.mark.parametrize("option", [None, "create_graph", "is_grads_batched"])
def test_plain_backward(option):
    x, seen = torch.ones(2, requires_grad=True), []
    y = x.sin()
    y.register_hook(lambda upstream: seen.append(internals.is_plain_backward(upstream)))
    upstream = torch.eye(2) if option == "is_grads_batched" else torch.ones(2)
    torch.autograd.grad(y, x, upstream, **({option: True} if option else {}))
    assert seen == [option is None]


def test_versions_and_assertions():
    x = torch.ones(2)
    assert internals.version(x) < internals.version(x.add_(1))
    internals.assert_on_device(torch.tensor(True), "unseen")
    with pytest.raises(RuntimeError, match="the cause"):
        internals.assert_on_device(torch.tensor(False), "the cause")


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
def test_onednn_linear():
    x, weight = torch.randn(3, 4), torch.randn(5, 4)
    assert_close(internals.onednn_linear(x, weight), x @ weight.T)


def test_ctc():
    log_p = torch.randn(5, 2, 4).log_softmax(2).requires_grad_()
    others, upstream = (torch.tensor([[1, 1], [3, 0]]), [5, 4], [2, 1], 2), torch.tensor([1.0, 3])
    expected = F.ctc_loss(log_p, *others, reduction="none")
    loss, backward = internals.ctc(log_p.detach(), *others)
    assert_close(loss, expected)
    assert_close(backward(upstream), torch.autograd.grad(expected, log_p, upstream)[0])


def test_no_other_file_uses_private_names():
    private = re.compile(r"\b(torch|jax|flax|triton|safetensors)(\.\w+)*\._[a-zA-Z]")
    files = Path(dualloss.__file__).parent.rglob("*.py")
    users = {path.name for path in files if private.search(path.read_text("utf-8"))}
    assert users == {"internals.py", "graph.py", "isolation.py", "repair.py", "checks.py"}


def test_the_users_own_compile_is_repaired():
    """In a process that has compiled nothing of ours, and with no kernel from an earlier run."""
    script = """
import torch, torch._inductor.config, dualloss
torch._inductor.config.fx_graph_cache = False
torch.manual_seed(0)
x, y = torch.randn(43, 13, requires_grad=True), torch.randint(13, (43,))
spec = dualloss.EarthMover()
compiled = torch.compile(lambda x: spec(x, y), fullgraph=True)
torch.testing.assert_close(*(torch.autograd.grad(loss, x) for loss in (compiled(x), spec(x, y))))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
