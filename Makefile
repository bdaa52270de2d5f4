PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench-tools

demo: .venv/installed
	$(BIN)/convloom demo

test: .venv/installed-for-tests
	$(BIN)/pytest --numprocesses auto --dist loadfile --durations 10

lint: .venv/installed-for-tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The peers that benchmarks/ compares with.
bench-tools: .venv/installed-for-tests
	$(BIN)/pip install --quiet --editable ".[bench]"

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-for-tests: .venv/installed
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable ".[test,lint]"
	touch $@
