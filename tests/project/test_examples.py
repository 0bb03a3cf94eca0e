"""Each example runs, and what it reports shows that it learned."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    def run(script, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out

    return run


def figures(pattern, output):
    return [float(figure) for figure in re.findall(pattern + r" (\d+\.\d+)", output)]


@pytest.mark.parametrize("framework", ["torch", "flax"])
def test_antispoofing(run, tmp_path, framework):
    rng = np.random.default_rng(0)
    for folder, rate, taps in (("real", 8000, 1), ("fake", 16000, 9)):
        (tmp_path / folder).mkdir()
        for index in range(12):
            audio = np.convolve(rng.normal(0, 900, (rate // 4)), np.ones(taps))
            wavfile.write(tmp_path / folder / f"{index}.WAV", rate, audio.astype(np.int16))
    output = run("antispoofing/train.py", "real", "fake", "--framework", framework)
    assert figures("EER", output) == [0]
    assert (tmp_path / "out/det.png").exists()


def test_segmentation(run):
    before, after = figures("training", run("segmentation.py"))
    assert after > max(before, 0.7)


def test_ordinal(run):
    errors = figures("grades", run("ordinal.py"))
    assert len(errors) == 4
    assert max(errors) < 1.5  # always guessing the middle grade is off by 2


def test_reconstruction(run):
    noisy, restored = figures("PSNR", run("reconstruction.py"))
    assert restored > noisy + 4


def test_language_model(run):
    baseline, model = figures("perplexity", run("language_model.py"))
    assert model < 0.8 * baseline


def test_sharded_jax():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, EXAMPLES / "sharded_jax.py"]
    output = subprocess.check_output(command, env=environment, text=True, timeout=300)
    assert figures("accuracy", output)[0] > 0.8


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_sharded_torch():
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", *loopback, "--nproc-per-node=2"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    command = [*torchrun, EXAMPLES / "sharded_torch.py"]
    output = subprocess.check_output(command, env=environment, text=True, timeout=300)
    assert figures("accuracy", output)[0] > 0.8
