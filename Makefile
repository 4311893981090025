PYTHON ?= python3
BIN := .venv/bin
# With an NVIDIA driver, kernels run on the GPU through CuPy; without one, on the CPU.
GPU := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \([0-9]*\).*/\1/p')
CUPY := $(if $(GPU),$(if $(filter 12,$(GPU)),cuda12,cuda13))

.PHONY: demo test test-long lint docs

# Patch and validate a scratch copy of a fixture.
demo: .venv/.demo
	@scratch=$$(mktemp -d) && cp -R fixtures/attention/. "$$scratch" && echo "Working in $$scratch" && \
		cd "$$scratch" && "$(CURDIR)/$(BIN)/kernpatch" apply recipe.yaml

test: .venv/.dev
	$(BIN)/pytest -n auto -m "not slow and not toolchain"

# Long sweeps, and builds against real cargo, CMake, PyTorch, pre-commit and a browser.
test-long: .venv/.dev
	$(BIN)/pytest -n auto -m "slow or toolchain"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The catalogue is generated from the recipes' own explanations.
docs: .venv/.dev
	$(BIN)/python docs/make_catalogue.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/pip install --quiet -e ".[$(or $(CUPY),validate)]"
	@touch $@

.venv/.dev: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/pip install --quiet -e ".[dev,$(or $(CUPY),validate)]"
	@touch $@
