PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
WORKERS ?= 2

BIN := $(VENV)/bin
INSTALL := -m pip install --quiet --disable-pip-version-check

.PHONY: help setup example test test-vision lint docs api check-install stress bench

help:
	@echo "make example        set up, and run the optimiser example"
	@echo "make test           set up, and run the quick tests"
	@echo "make test ALL=1     also those that are slow or need an outside program"
	@echo "make test-vision    have a real vision model, which it installs, read an image"
	@echo "make lint           check style, types and the direction of imports"
	@echo "make docs           build the API reference in build/api"
	@echo "make bench          compare with other frameworks, which it installs in $(PEERS)"
	@echo "make stress         run a million iterations, and other hard cases"
	@echo "make api            accept a change to the public API"
	@echo "make check-install  install from a wheel and from git, on each supported Python"
	@echo "make setup          only install Loopwright in $(VENV)"

setup: $(VENV)/.installed

example: $(VENV)/.installed
	$(BIN)/python examples/optimiser/main.py

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses=$(WORKERS) --dist=worksteal $(if $(ALL),,-m 'not slow') $(ARGS)

test-vision: $(VENV)/.installed-dev
	$(BIN)/python -m pytest tests/vision/check_reading.py $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict loopwright
	$(BIN)/mypy --strict --platform win32 --cache-dir .mypy_cache/win32 loopwright

docs: $(VENV)/.installed-dev
	rm -rf build/api
	$(BIN)/python -m scripts.api_reference build/api

api: $(VENV)/.installed-dev
	$(BIN)/python -m scripts.public_api > $(VENV)/public_api.txt
	mv $(VENV)/public_api.txt tests/project/

check-install: $(VENV)/.installed-dev
	$(BIN)/python scripts/install/check.py $(ARGS)

stress: $(VENV)/.installed-dev
	$(BIN)/python -m pytest benchmarks/stress $(ARGS)

bench: $(VENV)/.installed-dev $(PEERS)/.installed-peers
	LOOPWRIGHT_BENCH_PEERS="$(PEERS)" $(BIN)/python -m pytest benchmarks --ignore=benchmarks/stress --benchmark-columns=min,median,max,rounds $(ARGS)

$(VENV)/bin/pip $(PEERS)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	  echo "Loopwright needs Python 3.11 or newer, and $(PYTHON) is $$($(PYTHON) --version 2>&1 | grep '^Python' || echo missing)."; \
	  echo "Name a newer one, as in: make $(MAKECMDGOALS) PYTHON=python3.12"; \
	  exit 1; } >&2
	$(PYTHON) -m venv $(@:/bin/pip=)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/pip
	$(BIN)/python $(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(VENV)/bin/pip
	$(BIN)/python $(INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/.installed

$(PEERS)/.installed-peers: benchmarks/peers.txt | $(PEERS)/bin/pip
	$(PEERS)/bin/python $(INSTALL) --requirement $<
	@touch $@
