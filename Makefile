# Each target sets up .venv first. It takes only the Python that .python-version names, and Java 25 for Kafka.

PYTHON ?= $(shell command -v python$$(cat .python-version))
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --disable-pip-version-check --quiet

# Tests start hundreds of processes, and without .pyc files each would compile the whole package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test quick lint docs install kernels

help:
	@echo "make demo      run the whole pipeline on a local Kafka, with simulated traffic"
	@echo "make test      run the tests"
	@echo "make quick     run the tests that need no broker or browser"
	@echo "make lint      check style, types and the direction of imports"
	@echo "make docs      write docs/reference.md from the code"
	@echo "make install   only install, as $(BIN)/pctr"
	@echo 'demo and test take options, as in: make demo ARGS="--seconds 60"'

demo: .venv/.installed
	@$(BIN)/pctr demo $(ARGS)

test: kernels
	$(BIN)/pytest --numprocesses=auto $(ARGS)

quick: kernels
	$(BIN)/pytest --numprocesses=auto -m "not live" $(ARGS)

# Once, rather than in each process that a test starts.
kernels: .venv/.installed-dev
	$(BIN)/pctr compile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed
	$(BIN)/python -m tools.reference

install: .venv/.installed

# pip comes last, so a half-made environment is made again.
$(BIN)/pip:
	$(if $(PYTHON),,$(error pctr needs Python $(shell cat .python-version). Install it, or name it with PYTHON=/path/to/python))
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing pctr into .venv. The first time takes a minute or two."
	$(PIP) --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	@echo "Installing pctr and its test tools into .venv. The first time takes a minute or two."
	$(PIP) --editable '.[dev]'
	@touch .venv/.installed $@
