"""What importing does, and that each framework works with the other absent."""

import subprocess
import sys

import pytest

HIDE = """
import sys
class Hidden:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in {hidden}:
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Hidden())
"""


def python(code, hidden=()):
    script = HIDE.format(hidden=hidden) + code
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


def test_importing_needs_no_framework_and_a_star_import_hides_nothing():
    code = (
        "torch = 1\nfrom dualloss import *\nprint(torch, 'numpy' in sys.modules, MSE()([3], [1]))"
    )
    assert python(code, ("torch", "jax", "flax")).stdout == "1 False 4.0\n"


@pytest.mark.parametrize(
    ("hidden", "code", "missing", "command"),
    [
        (("jax", "flax"), "dl.torch.Loss(spec)", "nnx", 'pip install "dualloss[jax]"'),
        (
            ("torch",),
            "dl.nnx.Loss(spec, rngs=__import__('flax.nnx').nnx.Rngs(0))",
            "torch",
            'pip install "dualloss[torch]"',
        ),
    ],
)
def test_one_framework_alone(hidden, code, missing, command):
    script = f"""
import dualloss as dl
spec = dl.ArcFace(embedding_dim=2)
print(bool({code}([[1.0, 2.0]], [0]) >= 0))
dl.{missing}
"""
    result = python(script, hidden)
    assert result.stdout == "True\n", result.stderr
    assert command in result.stderr
