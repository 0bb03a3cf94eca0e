"""The Triton kernels: run on a GPU or under the interpreter, and compiled for real cards."""

import os
import subprocess
import sys

import pytest
import torch

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.compiler import ASTSource  # noqa: E402

from dualloss.kernels import exp_product, passes  # noqa: E402
from dualloss.primitives.shared.tiled import Operands, Tiled  # noqa: E402

TYPES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "int32": "i32"}
SHARED_MEMORY = 99 * 1024


def test_under_the_interpreter():
    """Triton chooses the interpreter when it is imported, so this takes a process of its own."""
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not gpu", "tests/primitives/triton"]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert "skipped" not in result.stdout


def compiled(kernel, types, constants, capability, **options):
    names = kernel.arg_names
    signature = dict(zip(names, [*types, *["constexpr"] * len(constants)], strict=True))
    aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(types) if kind[0] == "*"}
    source = ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(
    ("dtype", "dim", "unit"),
    [("bfloat16", 512, True), ("float16", 768, False), ("float32", 37, False)],
)
def test_every_launch_compiles(capability, dtype, dim, unit):
    binaries = []

    def compile_launch(programs, inputs, outputs, odds, options):
        results = [torch.ones(shape, dtype=getattr(torch, kind)) for shape, kind in outputs]
        types = [
            "i32" if isinstance(x, int) else "*" + TYPES[str(x.dtype).removeprefix("torch.")]
            for x in (*inputs, results[0], *results)
        ]
        hardware = {key: options.pop(key) for key in ("num_warps", "num_stages")}
        binaries.append(compiled(exp_product.exp_product, types, options, capability, **hardware))
        return results

    matrix, vector = torch.ones(3, dim, dtype=getattr(torch, dtype)), torch.ones(3)
    scale, bias = (vector, None) if unit else (None, vector)
    operands = Operands(matrix, matrix, vector, scale, bias, vector.int(), vector.int())
    Tiled(operands, compile_launch, tf32=False).logsumexp_and_odds()
    assert len(binaries) == 3
    assert (
        "st.global.v4" in binaries[1].asm["ptx"]
    )  # the exponentials are stored 16 bytes at a time
    for binary in binaries:
        assert binary.asm["cubin"]
        assert binary.metadata.shared <= SHARED_MEMORY
        assert ("mma" in binary.asm["ptx"]) == (dtype != "float32")  # float32 must not be TF32


@pytest.mark.parametrize("capability", [80, 90])
def test_the_passes_compile(capability):
    rows = {"DIM": 500, "HEIGHT": 8, "WIDTH": 512}
    for kernel, types, constants in [
        (passes.round_rows, ["*fp32", "*bf16", "*fp32", "i32"], rows),
        (passes.remove_radial, ["*fp32", "*bf16", "*fp32", "i32"], rows),
        (passes.scale_unless_one, ["*bf16", "*fp32", "i64"], {"BLOCK": 4096}),
    ]:
        assert compiled(kernel, types, constants, capability).asm["cubin"]
