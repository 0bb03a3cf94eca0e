"""Makes torch accept fake tensors on "cuda" and "mps", backward pass included, with no driver.

`FakeTensorMode` alone is not enough: indexing wants a device guard, and autograd an accelerator.
`install` compiles both with g++ and gives torch an A100's properties. That cannot be undone.
"""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch

SOURCE = """
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/FakeGuardImpl.h>

struct Hooks : at::CUDAHooksInterface {
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return false; }
  void init() const override {}
};

extern "C" void install() {
  c10::impl::DeviceGuardImplRegistrar(c10::kCUDA, new c10::impl::FakeGuardImpl<c10::kCUDA>);
  c10::impl::DeviceGuardImplRegistrar(c10::kMPS, new c10::impl::FakeGuardImpl<c10::kMPS>);
  // torch picks its hooks once, on import, so they are replaced where they lie.
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) Hooks;
}
"""
A100 = SimpleNamespace(
    name="A100",
    major=8,
    minor=0,
    total_memory=40 * 2**30,
    multi_processor_count=108,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    warp_size=32,
)


@functools.cache
def install():
    root = Path(torch.__file__).parent
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-std=c++20", "-shared", "-fPIC", f"-I{root}/include", "-xc++", "-"]
        command += [f"-L{root}/lib", "-lc10", "-ltorch_cpu", "-o", f"{folder}/fake.so"]
        subprocess.run(command, input=SOURCE, text=True, check=True)
        ctypes.CDLL(f"{folder}/fake.so").install()
    torch._C._ensureCUDADeviceGuardSet = lambda: None  # it would replace the guard above
    torch.autograd.set_multithreading_enabled(False)
    torch.version.cuda = torch.version.cuda or "13.0"
    torch.cuda._lazy_init = lambda: None
    torch._C._cuda_getDevice = lambda: 0
    torch.cuda.device_count = lambda: 1
    torch.cuda.get_device_properties = torch.cuda._get_device_properties = lambda device=0: A100
    torch.cuda.is_current_stream_capturing = lambda: False
