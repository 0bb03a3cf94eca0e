"""Compiling changes nothing else in the process."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import dualloss as dl
from dualloss import tuning


def test_other_threads_keep_their_random_numbers_and_their_compiled_functions():
    doubled = torch.compile(lambda x: 2 * x, backend="eager")
    doubled(torch.ones(1))
    is_done, has_drawn, drawn = threading.Event(), threading.Event(), []

    def meanwhile():
        while not is_done.wait(0.001):
            drawn.append(torch.rand(1))
            assert doubled(drawn[-1]) == 2 * drawn[-1]
            has_drawn.set()

    def product(x, y):
        for _ in range(11):  # so that the other thread surely runs while this one is traced
            has_drawn.clear()
            assert has_drawn.wait(10)
        return x * y

    torch.manual_seed(0)
    with ThreadPoolExecutor(1) as pool, tuning.override(fuse="always", strict=True):
        other = pool.submit(meanwhile)
        try:
            dl.from_function(product)()(torch.ones(3, requires_grad=True), torch.ones(3))
        finally:
            is_done.set()
        other.result()
    torch.manual_seed(0)
    assert len(drawn) > 10
    assert drawn == [torch.rand(1) for _ in drawn]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_after_ctrl_c_the_next_call_works():
    has_interrupted = threading.Event()

    @dl.from_function
    def Interrupted(x, y):
        if not has_interrupted.is_set():
            has_interrupted.set()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.2)
        return x * y

    x = torch.ones(1, requires_grad=True)
    with tuning.override(fuse="always", strict=True, inductor=False):
        with pytest.raises(KeyboardInterrupt):
            Interrupted()(x, torch.full((1,), 3.0))
        value = Interrupted()(x, torch.full((1,), 3.0))
    assert "Fused" in type(value.grad_fn).__name__
    assert torch.autograd.grad(value, x)[0] == 3


def test_a_cold_and_a_warm_cache_give_the_same_numbers(tmp_path):
    script = """
import torch, dualloss
from dualloss.torch_runtime import costs
costs._TO_START_THE_COMPILER, costs._PER_CALL = 0, 1.0
torch.manual_seed(0)
for _ in range(12):
    value = dualloss.BCE()(torch.randn(99, requires_grad=True), torch.rand(99))
    print(type(value.grad_fn).__name__, value.item().hex())
"""
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "DUALLOSS_FUSE": "auto"}
    cold, warm = (
        subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
        for _ in range(2)
    )
    assert cold == warm
    assert 0 < cold.count("Fused") < 12
