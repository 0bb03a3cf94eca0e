PYTHON ?= python3
BIN := .venv/bin
PYTEST := -m pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal
REPORT ?= out/gpu.md
# The newest JAX needs a newer Python than the oldest that we support.
NEWEST_PYTHON ?= $(or $(lastword $(wildcard $(shell pyenv root 2>/dev/null)/versions/3.1[2-9].*)),>=3.12)

.PHONY: setup demo test test-no-device test-newest test-full gpu lint benchmark

setup: .venv/ready

# DeepFense pins old versions and ships a top-level `tests`, so it gets a folder of its own.
.venv/ready: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable '.[all]'
	$(BIN)/pip install --quiet --upgrade --no-deps --target .venv/peers deepfense==0.2.2
	touch $@

demo: setup
	$(BIN)/python examples/digits.py

test: setup
	$(BIN)/python $(PYTEST) -m 'not no_device'

test-no-device: setup
	$(BIN)/python $(PYTEST) -m no_device

test-full: setup
	XLA_FLAGS= $(BIN)/python $(PYTEST) --full

# The demo and the tests that lean on the frameworks' internals, on the newest releases that install.
test-newest: setup
	$(BIN)/uv venv --quiet --allow-existing --python '$(NEWEST_PYTHON)' .venv/newest
	$(BIN)/uv pip install --quiet --system-certs --python .venv/newest --upgrade --editable '.[all]' \
		hypothesis optax pytest pytest-xdist scikit-learn
	.venv/newest/bin/python -W 'error:WeightedSum cannot be compiled' -W 'error:dualloss cannot' examples/digits.py
	.venv/newest/bin/python $(PYTEST) tests/torch_runtime tests/backends/test_generated_code.py \
		tests/spec/test_inputs.py tests/primitives/test_half_precision.py \
		tests/interfaces/test_modules.py tests/interfaces/test_settings.py
	.venv/newest/bin/python $(PYTEST) tests/engine/test_torch_modes.py -k compil

# It uses the Python at hand, which must have CUDA builds of torch and JAX.
gpu:
	$(PYTHON) -m benchmarks.gpu_report $(REPORT)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: setup
	$(BIN)/python -m benchmarks
