"""Many devices give the one-device loss and gradients. Each run needs processes of its own."""

import os
import subprocess
import sys

import pytest


def launch(*arguments, **environment):
    command = [sys.executable, "-m", *arguments]
    return subprocess.Popen(
        command,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(processes):
    try:
        outputs = [process.communicate(timeout=500)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert all(process.returncode == 0 for process in processes), "\n".join(outputs)
    return outputs


@pytest.mark.parametrize("size", [2, 4])
def test_torch_processes(size, tmp_path):
    loopback = {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
    }
    ranks = [
        launch("tests.engine.workers.torch_ranks", str(rank), str(size), str(tmp_path), **loopback)
        for rank in range(size)
    ]
    assert all("checks passed" in output for output in finish(ranks))


def test_jax_devices():
    command = ["pytest", "-q", "--tb=short", "tests/engine/workers/jax_devices.py"]
    finish([launch(*command, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu")])
