PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-long test-cluster test-gpu gpu-wheels check stubs install benchmark benchmark-gpu

demo: install
	$(BIN)/spanwise demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -m 'not slow and not long' --numprocesses 2 --dist loadfile

test-slow: install
	$(BIN)/pytest -m 'slow and not long' $(TESTS)

test-long: install
	$(BIN)/pytest -m long $(TESTS)

test-cluster: install
	$(BIN)/pytest tests/cluster

# These two install nothing from a network. On a machine without .venv they use its own Python, with the wheels that
# `make gpu-wheels` has fetched on another.
GPU_PYTHON := $(if $(wildcard .venv/installed),$(BIN)/python,PYTHONPATH=.gpu-packages $(PYTHON))
GPU_PACKAGES := $(if $(wildcard .venv/installed),,$(if $(wildcard .gpu-wheels),.gpu-packages))
GPU_WHEELS := annotated-types captum huggingface-hub lazy-loader peft pydantic pydantic-core tokenizers transformers \
	typing-extensions typing-inspection matplotlib contourpy cycler fonttools kiwisolver pillow pyparsing python-dateutil six

test-gpu: $(GPU_PACKAGES)
	$(GPU_PYTHON) -m pytest --confcutdir tests/gpu tests/gpu $(TESTS)

# make benchmark-gpu PARTS='135m finetuning ridge'
benchmark-gpu: $(GPU_PACKAGES)
	$(GPU_PYTHON) -m benchmarks.gpu $(PARTS)

gpu-wheels: install
	$(BIN)/pip download --quiet --no-deps --only-binary :all: --python-version $(or $(GPU_PYTHON_VERSION),3.12) \
		--constraint constraints.txt --dest .gpu-wheels $(GPU_WHEELS)

.gpu-packages: .gpu-wheels
	$(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target $@ .gpu-wheels/*.whl

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/write_stubs.py --check
	$(BIN)/python scripts/write_reference.py --check

stubs: install
	$(BIN)/python scripts/write_stubs.py
	$(BIN)/python scripts/write_reference.py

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
