"""The GPU and TPU paths, driven with neither. Each check alters its process, so it gets its own."""

import os
import subprocess
import sys

import pytest

ENVIRONMENTS = {
    "torch_inductor": {"TRITON_INTERPRET": "1"},
    "torch_eager": {},
    "jax_lowering": {},
    "jax_tiles": {"JAX_NUM_CPU_DEVICES": "2"},
}


@pytest.mark.no_device
@pytest.mark.skipif(sys.platform != "linux", reason="needs Triton and g++")
@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_without_a_device(name, tmp_path, request):
    # Edited code must not reach a real cache, nor a real GPU be taken for the fake one.
    apart = {
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path),
        "CUDA_VISIBLE_DEVICES": "",
        "JAX_PLATFORMS": "cpu",
    }
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", f"tests/no_device/{name}.py"]
    command += ["--full"] if request.config.getoption("--full") else []
    environment = os.environ | apart | ENVIRONMENTS[name]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
