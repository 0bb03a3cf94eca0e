"""Steps, floors and memory in torch."""

import torch

from benchmarks.harness import Work, host_peak_bytes, median_seconds
from dualloss.torch_runtime.cpu import dot_rows


def place(device):
    return "cuda" if device == "gpu" else "cpu"


def wait(tensor):
    if tensor.is_cuda:
        torch.cuda.synchronize()


def step(loss, *leaves, autocast=False):
    """`loss()` and its gradients for `leaves`."""

    def run():
        if autocast:
            with torch.autocast(leaves[0].device.type, torch.bfloat16):
                value = loss()
        else:
            value = loss()
        gradients = torch.autograd.grad(value, leaves)
        wait(value)
        return value, *gradients

    return run


def bandwidth_floor(read, written):
    """The time to move these tensors once, at the speed of a large copy."""
    source = torch.ones(2**26, device=read[0].device)
    destination = torch.zeros_like(source)
    copy = median_seconds(lambda: wait(destination.copy_(source)))
    return copy * sum(x.nbytes for x in (*read, *written)) / (2 * source.nbytes)


def head_floor(x, weight, dtype):
    """Three products of this size at the best rate seen, or one pass over the weight."""
    a = torch.randn(8192 if x.is_cuda else 2048, 4096, device=x.device).to(dtype)
    rate = len(a) ** 2 * 4096 / median_seconds(lambda: wait(dot_rows(a, a)))
    return max(3 * len(x) * weight.numel() / rate, bandwidth_floor([x, weight], [x, weight]))


def torch_work(name, peer_name, steps, floor, device, tolerance=1e-3):
    def device_peak_bytes(run):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before

    peak = device_peak_bytes if device == "gpu" else host_peak_bytes
    return Work(
        f"torch {name}",
        peer_name,
        steps,
        floor,
        peak,
        lambda x: x.detach().float().cpu().numpy(),
        tolerance,
    )
