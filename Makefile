PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
EXTRAS := .venv/extras
LOWEST := build/lowest
PYTEST := $(BIN)/pytest --numprocesses logical --maxprocesses 8 --dist loadfile

.PHONY: demo test test-all test-lowest lint

demo: $(READY)
	$(BIN)/pottics demo

test: $(READY)
	$(PYTEST) -m "not slow"

test-all: $(EXTRAS)
	$(PYTEST)

# Trains and predicts with the oldest release of each library that pyproject.toml allows.
test-lowest: $(READY)
	$(BIN)/pip install --quiet uv
	rm -rf $(LOWEST)
	$(BIN)/uv venv --quiet --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable ".[s3]"
	cd $(LOWEST) && bin/pottics demo --workers 2
	cd $(LOWEST) && bin/pottics predict demo/demo.pottics demo/scenes/images/test --out masks

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

$(EXTRAS): $(READY)
	$(BIN)/pip install --quiet --editable ".[dinov2,s3,test-all]"
	touch $@
