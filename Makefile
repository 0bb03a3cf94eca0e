PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-full lint benchmark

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
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal

test-full: setup
	XLA_FLAGS= $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal --full

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: setup
	$(BIN)/python -m benchmarks
