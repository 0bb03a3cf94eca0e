import os
from importlib.metadata import version

# torch and JAX share one GPU, and JAX would claim most of its memory at once.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# The tests compile thousands of small programs and run each once, on every core at a time. XLA's
# older emitters compile them twice as fast; `make test-full` and GPU runs keep XLA's defaults.
if version("jaxlib").startswith("0.10.") and os.environ.get("DUALLOSS_REQUIRE_GPU") != "1":
    quick = "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"
    os.environ.setdefault("XLA_FLAGS", f"{quick} --xla_cpu_parallel_codegen_split_count=1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest
from hypothesis import HealthCheck, settings

from dualloss.testing.routes import ROUTES

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run Inductor for every loss")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") is None:
        return
    missing = [name for name in ("torch eager", "jax") if "gpu" not in ROUTES[name].devices()]
    if missing and os.environ.get("DUALLOSS_REQUIRE_GPU") == "1":
        pytest.fail(f"DUALLOSS_REQUIRE_GPU=1, but there is no GPU for {missing}")
    if missing:
        pytest.skip("no GPU")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["torch eager", "torch fused", "jax", "jax blocked"])
def backend(request):
    return request.param
