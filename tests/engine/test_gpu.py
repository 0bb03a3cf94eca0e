"""What only a real GPU can show."""

import pytest
import torch

import dualloss as dl
from dualloss import tuning
from tests.support.helpers import assert_close

pytestmark = pytest.mark.gpu
HEAD = {"embedding_dim": 64, "n_classes": 5003}


def training_step(spec, batch=300):
    loss = dl.torch.Loss(spec, device="cuda")
    x = torch.randn(
        batch, spec.embedding_dim, device="cuda", dtype=torch.bfloat16, requires_grad=True
    )
    y = torch.randint(50, (batch,), device="cuda")

    def step():
        value = loss(x, y)
        return value.detach(), *torch.autograd.grad(value, [x, loss.weight])

    return step, loss, x, y


@pytest.mark.parametrize("fuse", ["never", "always"])
@pytest.mark.parametrize(
    "spec", [dl.ArcFace(**HEAD), dl.CrossEntropy(**HEAD, class_weights=[2] * 5003)]
)
def test_no_host_sync_the_same_bits_and_cuda_graphs(spec, fuse):
    step, _, x, _ = training_step(spec)
    with tuning.override(fuse=fuse):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            first = step()
        torch.cuda.synchronize()
        torch.cuda.set_sync_debug_mode("error")
        try:
            second = step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert all(map(torch.equal, first, second))
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            replayed = step()
        x.data.normal_()
        graph.replay()
        for pair in zip(replayed, step(), strict=True):
            assert_close(*pair)


@pytest.mark.parametrize("kept_bytes", [0, 2**33])
def test_more_logits_than_a_32_bit_index_reaches(kept_bytes):
    spec = dl.AMSoftmax(embedding_dim=32, n_classes=2**19 + 7, reduction="sum")
    step, loss, x, y = training_step(spec, batch=4100)
    with tuning.override(kept_bytes=kept_bytes):
        gradient = step()[1]
    last = x[-4:].detach().double().requires_grad_()
    spec(last, y[-4:], params={"weight": loss.weight.detach().bfloat16().double()}).backward()
    assert_close(gradient[-4:], last.grad, 1e-2)
