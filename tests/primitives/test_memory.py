"""Memory stays far below that of the logits."""

import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("framework", ["torch", "jax"])
@pytest.mark.parametrize(
    ("name", "size"),
    [("ArcFace", "2048 16 131071"), ("NTXent", "16384 16 2")],
    ids=["head", "pairs"],
)
def test_a_step_with_a_gigabyte_of_logits(framework, name, size):
    arguments = [name, "--framework", framework, "--size", *size.split()]
    table = subprocess.check_output(
        [sys.executable, "-m", "benchmarks.memory", *arguments], text=True
    )
    assert float(table.split("|")[3]) < 500
