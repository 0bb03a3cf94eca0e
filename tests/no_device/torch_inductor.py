"""The parity check on the code that Inductor writes for an A100, under Triton's interpreter.

The fused path runs on CPU tensors, but is traced on fake CUDA ones. The generated module is edited
to allocate on the host, and torch's functions stand in for libdevice's. This does not show that
Triton compiles the code, nor anything of races or of libdevice's rounding.
"""

import re

import numpy as np
import pytest
import torch
import triton.language as tl
from torch._dynamo.device_interface import CudaInterface
from torch._inductor import config, scheduler
from torch._inductor.graph import GraphLowering
from torch._inductor.runtime import triton_helpers
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

import dualloss as dl
from dualloss.cli.describe import family_of
from dualloss.torch_runtime import graph as torch_graph
from tests.no_device import fake_devices
from tests.support.catalogue import CHECKED, name_of

ONE_A_FAMILY = {family_of(type(spec)): spec for spec in reversed(CHECKED)}.values()
TO_HOST = {
    r"from torch._C import \w+ as get_raw_stream": "get_raw_stream = lambda index: 0",
    r"with torch.cuda._DeviceGuard\(0\)": "if True",
    r"torch.cuda.set_device\(0\)": "pass",
    r"guards._empty_strided_cuda": "guards._empty_strided_cpu",
    r"device\(type='cuda', index=0\)": "device('cpu')",
}
sources = []


class Libdevice:
    def __getattr__(self, name):
        def function(*arguments):
            arrays = [x.handle.data if isinstance(x, tl.tensor) else x for x in arguments]
            exact = getattr(torch, {"nearbyint": "round"}.get(name, name))
            result = exact(*[torch.tensor(np.array(x)) for x in arrays]).numpy()
            dtype = tl.int1 if result.dtype == bool else arguments[0].dtype
            shape = list(result.shape) if any(getattr(x, "shape", ()) for x in arguments) else []
            kind = tl.block_type(dtype, shape) if shape else dtype
            return tl.tensor(TensorHandle(result, dtype), kind)

        return function


@pytest.fixture(scope="module", autouse=True)
def on_the_interpreter():
    fake_devices.install()
    fake, codegen = torch_graph._fake, GraphLowering.codegen

    def fake_on_cuda(mode, *others):
        on_cpu = fake(mode, *others)
        with mode:
            return torch.empty_like(on_cpu, device="cuda")

    def codegen_for_host(graph):
        wrapper, kernels = codegen(graph)
        sources.append(wrapper.value)
        for pattern, replacement in TO_HOST.items():
            wrapper.value = re.sub(pattern, replacement, wrapper.value)
        return wrapper, kernels

    torch_graph._fake, GraphLowering.codegen = fake_on_cuda, codegen_for_host
    triton_helpers.libdevice, triton_helpers.set_driver_to_gpu = Libdevice(), lambda: None
    torch.utils._triton.triton_hash_with_backend = lambda: "interpreter"
    scheduler.has_triton = lambda: True
    CudaInterface.is_bf16_supported = staticmethod(lambda including_emulation=False: True)
    config.fx_graph_cache = False
    config.joint_graph_constant_folding = False  # it computes on the device
    multiply_bfloat16()
    np.seterr(all="ignore")


def multiply_bfloat16():
    """The interpreter would multiply the bits of bfloat16 as integers."""

    def wide(x):
        if x.dtype != tl.bfloat16:
            return x
        return TensorHandle((x.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    dot = InterpreterBuilder.create_dot
    InterpreterBuilder.create_dot = lambda self, a, b, *rest: dot(self, wide(a), wide(b), *rest)


def pytest_generate_tests(metafunc):
    specs = CHECKED if metafunc.config.getoption("--full") else ONE_A_FAMILY
    metafunc.parametrize("spec", specs, ids=name_of)


def test_inductors_cuda_code(spec):
    sources.clear()
    dl.testing.check(
        spec, backends=["torch eager", "torch fused"], dtypes=["float32"], devices=["cpu"]
    )
    assert any("@triton.jit" in source for source in sources)
