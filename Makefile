PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: install demo test test-slow lint benchmarks

install: .venv/installed

demo: .venv/installed
	$(BIN)/sparsect demo

test: .venv/dev
	$(BIN)/pytest

test-slow: .venv/dev
	$(BIN)/pytest -m slow

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmarks: .venv/dev
	$(PIP) --editable ".[benchmarks]"
	$(BIN)/python benchmarks/projector.py

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/dev: .venv/installed
	$(PIP) --editable ".[dev]"
	touch $@
