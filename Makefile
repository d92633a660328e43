PYTHON ?= python3
NEWEST_PYTHON ?= python3.15
BIN := .venv/bin

# Each is a pytest marker. `make test` leaves its tests out, and `make test-NAME` runs them.
SUITES := browser clients cluster machine npm processes

.PHONY: demo test $(SUITES:%=test-%) test-lowest test-newest lint bench

demo: .venv/.product
	$(BIN)/turnlog demo

test: .venv/.dev
	$(BIN)/pytest -q -n 4 -m 'not ($(subst $() , or ,$(SUITES)))'

$(SUITES:%=test-%): test-%: .venv/.dev
	$(BIN)/pytest -q -m $*

test-lowest: .venv/.dev
	UV=$(BIN)/uv .ci/compat lowest $(BIN)/python

test-newest: .venv/.dev
	UV=$(BIN)/uv .ci/compat highest $(NEWEST_PYTHON)

bench: .venv/.dev
	$(BIN)/python bench/peers/run.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/.product
