"""Memory stays far below that of the logits."""

import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_step_with_two_gigabytes_of_logits(framework):
    arguments = ["ArcFace", "--framework", framework, "--size", "4096", "16", "131071"]
    table = subprocess.check_output(
        [sys.executable, "-m", "benchmarks.memory", *arguments], text=True
    )
    assert float(table.split("|")[3]) < 500
