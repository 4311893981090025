PYTHON ?= python3
BIN := .venv/bin
# With an NVIDIA driver, kernels run on the GPU through CuPy; without one, on the CPU.
# The base install can ask the driver which extra suits the card.
EXTRA = $$($(BIN)/python -c 'from kernpatch.validate.backends.driver import gpu_info as g; print(g().extra if g() else "validate")')

.PHONY: demo test test-long test-lowest lint docs

# Patch and validate a scratch copy of a fixture.
demo: .venv/.demo
	@scratch=$$(mktemp -d) && cp -R fixtures/attention/. "$$scratch" && echo "Working in $$scratch" && \
		cd "$$scratch" && "$(CURDIR)/$(BIN)/kernpatch" apply recipe.yaml

test: .venv/.dev
	$(BIN)/pytest -n auto -m "not slow and not toolchain"

# Long sweeps, and builds against real cargo, CMake, PyTorch, pre-commit and a browser.
test-long: .venv/.dev
	$(BIN)/pytest -n auto -m "slow or toolchain"

# The oldest versions that pyproject.toml allows.
test-lowest: .venv/.dev
	bash .ci/lowest

lint: .venv/.dev
	$(BIN)/ruff check --no-cache .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The catalogue is generated from the recipes' own explanations.
docs: .venv/.dev
	$(BIN)/python docs/make_catalogue.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	$(BIN)/pip install --quiet -e ".[$(EXTRA)]"
	@touch $@

.venv/.dev: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	$(BIN)/pip install --quiet -e ".[dev,$(EXTRA)]"
	@touch $@
