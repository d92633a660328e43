PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint types

demo: .venv/.product
	$(BIN)/turnlog demo

test: .venv/.dev
	$(BIN)/pytest -q -n 4

# Checkers cannot follow the four top-level folders into one package, so they get a tree of links.
lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) types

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
