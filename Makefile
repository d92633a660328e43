PYTHON ?= python3
BIN := .venv/bin

# Each is a pytest marker. `make test` leaves its tests out, and `make test-NAME` runs them.
SUITES := browser clients cluster npm

.PHONY: demo test $(SUITES:%=test-%) lint bench

demo: .venv/.product
	$(BIN)/turnlog demo

test: .venv/.dev
	$(BIN)/pytest -q -n 4 -m 'not ($(subst $() , or ,$(SUITES)))'

$(SUITES:%=test-%): test-%: .venv/.dev
	$(BIN)/pytest -q -m $*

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
