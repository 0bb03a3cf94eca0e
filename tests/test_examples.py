"""Each example runs, and what it reports shows that it learned."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile

EXAMPLES = Path(__file__).parents[1] / "examples"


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
