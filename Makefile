PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-cluster lint types bench

demo: .venv/.product
	$(BIN)/turnlog demo

test: .venv/.dev
	$(BIN)/pytest -q -n 4 -m 'not cluster'

test-cluster: .venv/.dev
	$(BIN)/pytest -q -m cluster

bench: .venv/.dev
	$(BIN)/python bench/peers/run.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) types

# Checkers cannot follow the four top-level folders into one package, so they get a tree of links.
types:
	tree=$$(mktemp -d) && trap 'rm -rf "$$tree"' EXIT && mkdir "$$tree/turnlog" && \
	ln -s "$(CURDIR)"/app/* "$(CURDIR)/actors" "$(CURDIR)/events" "$(CURDIR)/store" "$$tree/turnlog" && \
	MYPYPATH="$$tree" $(BIN)/mypy -p turnlog && PYTHONPATH="$$tree" $(BIN)/lint-imports --no-cache

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/.product
