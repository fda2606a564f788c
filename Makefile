# Every target sets up what it needs in $(VENV). Only Python 3.11 or later and make are required.

PYTHON ?= python3
VENV ?= .venv
DEMO_DIR ?= runs/demo
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint install

demo: $(VENV)/.installed
	$(BIN)/freqrobust demo --output_dir=$(DEMO_DIR)

test: lint
	@$(call pytest_on_both_backends,not slow)

test-slow: $(VENV)/.installed-tests
	@$(call pytest_on_both_backends,slow)

lint: $(VENV)/.installed-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(VENV)/.installed

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Python 3.11 or later is needed. Name one with: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.py | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	@touch $@

$(VENV)/.installed-tests: setup.py | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[tests]"
	@touch $@ $(VENV)/.installed

# The two runs share the cores. JAX's output is held back so that the two do not interleave.
define pytest_on_both_backends
log=$$(mktemp); \
KERAS_BACKEND=jax $(BIN)/python -m pytest -q -m "$(1)" -p no:cacheprovider >"$$log" 2>&1 & \
jax=$$!; \
trap 'kill $$jax; rm -f "$$log"; exit 130' INT TERM; \
echo "== pytest on TensorFlow (JAX runs beside it) =="; \
KERAS_BACKEND=tensorflow $(BIN)/python -m pytest -q -m "$(1)"; tensorflow_status=$$?; \
echo "== pytest on JAX =="; \
wait $$jax; jax_status=$$?; \
cat "$$log"; rm -f "$$log"; \
echo "== exit status: TensorFlow $$tensorflow_status, JAX $$jax_status =="; \
test $$tensorflow_status -eq 0 && test $$jax_status -eq 0
endef
