PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint gpu-check clean

demo: $(VENV)/has-core
	$(BIN)/streamkernl demo

test: $(VENV)/has-test
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

gpu-check: $(VENV)/has-test $(VENV)/has-cuda
	$(BIN)/python -m pip install --quiet 'jax[cuda12]'
	$(BIN)/pytest -q tests/parallel/cuda/checks.py
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(BIN)/python perf/fleet.py --cuda

clean:
	rm -rf $(VENV)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
