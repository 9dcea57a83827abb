PYTHON ?= python3

.PHONY: demo test lint diagram bench

demo: .venv/.runtime
	@.venv/bin/agentloop demo

test: .venv/.dev
	.venv/bin/pytest -n auto --dist worksteal

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

diagram: .venv/.runtime
	.venv/bin/python docs/draw_machine.py

bench: .venv/.dev
	.venv/bin/python -m benchmarks.run $(OPTIONS)
	@.venv/bin/python -m benchmarks.report --chart .cache/bench.svg
	.venv/bin/python -m benchmarks.wide

.venv/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("agentloop needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --quiet -e .
	@touch $@

.venv/.dev: pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --quiet -e '.[dev]'
	@touch $@ .venv/.runtime
