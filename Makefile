PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-long test-cluster check stubs install benchmark

demo: install
	$(BIN)/spanwise demo

test: install
	$(BIN)/pytest -m 'not slow and not long'

test-slow: install
	$(BIN)/pytest -m 'slow and not long' $(TESTS)

test-long: install
	$(BIN)/pytest -m long $(TESTS)

test-cluster: install
	$(BIN)/pytest tests/cluster

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/write_stubs.py --check

stubs: install
	$(BIN)/python scripts/write_stubs.py

# make benchmark CORPUS=folder/with/reference/and/eval-books
benchmark: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[benchmarks]'
	$(BIN)/python -m benchmarks.exact_index "$(CORPUS)"

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Spanwise needs Python 3.11 or later: set PYTHON to one.")'
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv, which takes a few minutes the first time."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
